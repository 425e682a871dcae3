"""The options of the core commands, each declared once. The CLI, the Python API and the docs read them here."""

import os
from dataclasses import dataclass
from pathlib import Path

from charlm import limits
from charlm.cells import CELLS
from charlm.errors import OptionError
from charlm.options import Options, duration, option

MODEL_FOLDER, MODEL_SUFFIX = Path("checkpoints"), ".safetensors"
UNITS = ("line", "paragraph")
LARGEST_SEED = 2**64 - 1


def _text_encoding(name: str) -> str:
    "a".encode(name)
    return name


@dataclass(frozen=True, kw_only=True)
class Reading(Options):
    encoding: str = option("utf-8", "The text's encoding, such as cp949.", metavar="NAME", parse=_text_encoding)
    encoding_errors: str = option(
        "strict", "What to do with a byte that does not decode.", choices=("strict", "replace", "ignore")
    )
    column: str | None = option(None, "Read this field of a CSV, TSV or JSON-lines file.", metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class Computing(Options):
    threads: int | None = option(None, "CPU threads. Default: the cores available, up to 8.", least=1, most=1024)

    @property
    def thread_count(self) -> int:
        return self.threads or min(available_cores(), 8)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True, kw_only=True)
class Budget(Options):
    time: float | None = option(
        None, "Time for the whole command: 90s, 5m, 2h.", metavar="DURATION", parse=duration, above=0
    )
    epochs: int | None = option(None, "Passes over the corpus.", least=1)
    steps: int | None = option(None, "Updates, each on --batch-size rows of --bptt tokens.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(budget is not None for budget in (self.time, self.epochs, self.steps)) > 1:
            raise OptionError("Give only one of --time, --epochs and --steps.")


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(Reading):
    valid: Path | None = option(None, "Validation text. Default: a part of the corpus is held out.", metavar="FILE")
    tokenizer: str | None = option(None, "What a token is. Default: char.", choices=("char", "word", "sentencepiece"))
    vocab_size: int | None = option(
        None,
        "Tokens to keep. Default: every character, 10,000 words, or pieces to suit the corpus.",
        least=1,
        most=limits.VOCABULARY,
    )
    pretokenized: bool = option(False, "With --tokenizer word: tokens are the fields between whitespace.")
    unit: str | None = option(None, "What ends in EOS. Default: judged from the empty lines.", choices=UNITS)
    carry: bool | None = option(None, "Let the state flow from one sequence into the next. Default: for paragraphs.")


@dataclass(frozen=True, kw_only=True)
class Recipe(Options):
    """What the planner chooses unless it is given."""

    cell: str | None = option(None, "The recurrent cell.", choices=tuple(CELLS))
    layers: int | None = option(None, "Recurrent layers.", least=1, most=limits.LAYERS)
    hidden: int | None = option(None, "Units in each layer.", least=1, most=limits.HIDDEN)
    embedding: int | None = option(None, "Width of a token's vector.", least=1, most=limits.HIDDEN)
    ngrams: bool | None = option(
        None,
        "Add vectors for frequent n-grams to the input. Default: where they help, unless both sizes are given.",
    )
    recall: bool | None = option(
        None,
        "Keep a table of what follows each phrase of the corpus. "
        "Default: yes, unless the corpus is tiny, both sizes are given, or n-grams or fingerprints are turned off.",
    )
    batch_size: int | None = option(None, "Rows in a step, over all processes.", least=1, most=65536)
    bptt: int | None = option(None, "Tokens in a row: how far gradients flow back.", least=1, most=65536)
    lr: float | None = option(None, "The peak learning rate.", above=0)
    dropout: float | None = option(None, "The share of each layer's inputs and outputs to drop.", least=0, below=1)
    weight_decay: float | None = option(None, "AdamW's weight decay.", least=0)
    clip: float | None = option(None, "The largest gradient norm; 0 for no clipping.", least=0)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Computing, Recipe, CorpusOptions, Budget):
    output: Path | None = option(
        None, "The model file. Default: checkpoints/<corpus>.safetensors.", flags=("-o", "--output"), metavar="MODEL"
    )
    overwrite: bool = option(False, "Replace the output if it exists.")
    seed: int | None = option(None, "The random seed. Default: drawn and recorded.", least=0, most=LARGEST_SEED)
    device: str | None = option(None, "Where to train. Default: cuda if there is a GPU.", choices=("cpu", "cuda"))
    fingerprints: bool = option(True, "Keep hashes of the corpus's sequences, which sample --novel needs.")
    checkpoint_every: float = option(
        "60s", "Time between saves of <output>.resume.", metavar="DURATION", parse=duration, above=0
    )
    resume: bool = option(False, "Go on with an interrupted run.")
    init: Path | None = option(None, "Train on from this model, which is left unchanged.", metavar="MODEL")


@dataclass(frozen=True, kw_only=True)
class SampleOptions(Computing):
    n: int | None = option(
        None, "How many samples. Default: 10 lines, or 1 paragraph, or 1 at temperature 0.", flags=("-n",), least=0
    )
    temperature: float = option(1.0, "Lower is safer; 0 is greedy.", flags=("-t", "--temperature"), least=0)
    top_k: int | None = option(None, "Draw only from this many likeliest tokens.", least=1)
    top_p: float | None = option(None, "Draw only from the likeliest tokens that add up to this.", above=0, most=1)
    prompt: str = option("", "Text that each sample starts with.")
    max_length: int | None = option(
        None,
        "The most new characters in a sample. Default: twice the longest training sequence, from 200 to 10,000.",
        metavar="CHARS",
        least=1,
        most=limits.SEQUENCE_CHARACTERS,
    )
    min_length: int = option(
        0, "The fewest new characters in a sample.", metavar="CHARS", least=0, most=limits.SEQUENCE_CHARACTERS
    )
    suffix: str = option("", "Text that each sample ends with.")
    contains: str = option("", "Text that each sample holds somewhere.")
    regex: str | None = option(None, "A pattern that each whole sample matches, prompt included.", metavar="PATTERN")
    novel: bool = option(False, "Give distinct samples that are not in the corpus.")
    continuous: bool = option(False, "Carry the state from each sample into the next.")
    allow_unk: bool = option(False, "Let <UNK> be drawn.")
    seed: int | None = option(None, "The random seed. Default: a fresh one.", least=0, most=LARGEST_SEED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_length is not None and self.min_length > self.max_length:
            raise OptionError(f"--min-length {self.min_length} is over --max-length {self.max_length}. Change one.")

    @property
    def steered(self) -> bool:
        return bool(self.min_length or self.suffix or self.contains) or self.regex is not None


@dataclass(frozen=True, kw_only=True)
class NextOptions(Computing):
    k: int = option(10, "How many tokens to list; 0 for all.", flags=("-k",), least=0)


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(Computing):
    unit: str = option("line", "Score each line, or each block between empty lines.", choices=UNITS)
    eos: bool = option(True, "Count the end of the text as a token.")
    tokens: bool = option(False, "Also give each token's log probability.")


@dataclass(frozen=True, kw_only=True)
class PerplexityOptions(Computing, Reading):
    unit: str | None = option(None, "What ends in EOS. Default: the model's unit.", choices=UNITS)
    carry: bool | None = option(None, "Run the state unbroken through the file. Default: as the model was trained.")
