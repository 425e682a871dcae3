"""The options of `train`."""

import re
from dataclasses import dataclass, fields
from pathlib import Path

from charlm import limits
from charlm.errors import OptionError
from charlm.layers import CELLS
from charlm.options import LARGEST_SEED, UNITS, Options, ThreadOptions, duration, option
from charlm.text import tokenizers
from charlm.text.files import Reading
from charlm.text.labelled import LabelledReading
from charlm.text.pairs import PairReading
from charlm.text.tagged import TaggedReading

BASES = ("english", "korean")
_DEFAULT_SECONDS = 280.0  # so that a run with no flag ends within five minutes
MODEL_FOLDER, MODEL_SUFFIX = Path("checkpoints"), ".safetensors"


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

    @property
    def seconds(self) -> float | None:
        """The time that the run may take, unless it is counted in epochs or steps."""
        return None if self.epochs or self.steps is not None else self.time or _DEFAULT_SECONDS


def _pattern(text: str) -> str:
    try:
        re.compile(text.encode().decode())
    except (re.error, AttributeError) as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return text


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(Reading):
    valid: Path | None = option(None, "Validation text. Default: a part of the corpus is held out.", metavar="FILE")
    tokenizer: str | None = option(None, "What a token is. Default: char.", choices=tuple(tokenizers.KINDS))
    vocab_size: int | None = option(
        None,
        "Tokens to keep. Default: every character, 10,000 words, or pieces to suit the corpus.",
        least=1,
        most=limits.VOCABULARY,
    )
    pretokenized: bool = option(False, "With --tokenizer word: tokens are the fields between whitespace.")
    unit: str | None = option(None, "What ends in EOS. Default: judged from the empty lines.", choices=UNITS)
    carry: bool | None = option(None, "Let the state flow from one sequence into the next. Default: for paragraphs.")
    unwrap: bool = option(False, "Join the hard-wrapped lines of each paragraph. The model remembers this.")
    strip: str | None = option(
        None, "Leave out every match, here and in all that the model scores.", metavar="REGEX", parse=_pattern
    )
    weight_column: str | None = option(None, "The field that says how many times each record counts.", metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class Hyperparameters(Options):
    """What the planner chooses unless it is given."""

    cell: str | None = option(None, "The recurrent cell.", choices=tuple(CELLS))
    layers: int | None = option(None, "Recurrent layers.", least=1, most=limits.LAYERS)
    hidden: int | None = option(None, "Units in each layer.", least=1, most=limits.HIDDEN)
    embedding: int | None = option(None, "Width of a token's vector.", least=1, most=limits.HIDDEN)
    ngrams: bool | None = option(
        None,
        "Use the cache: what followed each n-gram earlier in the same text. Default: yes, unless the corpus is tiny.",
    )
    recall: bool | None = option(
        None,
        "Use the n-gram index: what followed each phrase in the corpus. "
        "Default: yes, unless the corpus is tiny, or --no-ngrams or --no-fingerprints is given.",
    )
    batch_size: int | None = option(None, "Rows in a step, over all processes.", least=1, most=65536)
    bptt: int | None = option(None, "Tokens in a row: how far gradients flow back.", least=1, most=65536)
    lr: float | None = option(None, "The peak learning rate.", above=0)
    dropout: float | None = option(None, "The share of each layer's inputs and outputs to drop.", least=0, below=1)
    weight_decay: float | None = option(None, "AdamW's weight decay.", least=0)
    clip: float | None = option(None, "The largest gradient norm; 0 for no clipping.", least=0)


@dataclass(frozen=True, kw_only=True)
class DataReading(TaggedReading, PairReading, LabelledReading):
    """How the examples of any kind are found in their files."""


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ThreadOptions, Hyperparameters, CorpusOptions, DataReading, Budget):
    task: str | None = option(
        None, "What to learn: language-model (the default), classifier, tagger or translator.", metavar="KIND"
    )
    bidirectional: bool | None = option(
        None, "Read the input in both directions. Default: yes, for every kind but a language model."
    )
    attention: bool | None = option(None, "Let a translator's decoder look back at its source. Default: yes.")
    output: Path | None = option(
        None, "The model file. Default: checkpoints/<corpus>.safetensors.", flags=("-o", "--output"), metavar="MODEL"
    )
    overwrite: bool = option(False, "Replace the output if it exists.")
    seed: int | None = option(None, "The random seed. Default: drawn and recorded.", least=0, most=LARGEST_SEED)
    device: str | None = option(None, "Where to train. Default: cuda if there is a GPU.", choices=("cpu", "cuda"))
    fingerprints: bool = option(True, "Keep hashes of the corpus's sequences, which sample --novel needs.")
    with_corpus: bool = option(False, "Write one file that holds the corpus too. Anyone who has it can read the text.")
    checkpoint_every: float = option(
        "60s", "Time between saves of <output>.resume.", metavar="DURATION", parse=duration, above=0
    )
    resume: bool = option(False, "Go on with an interrupted run.")
    drop_labels: bool = option(False, "With --init: give up the model's labels that the corpus lacks.")
    base: str = option(
        "auto", "The pretrained model to start from. auto takes one where it helps.", choices=("auto", "none", *BASES)
    )
    init: Path | None = option(None, "Train on from this model, which is left unchanged.", metavar="MODEL")


# Only some kinds of model take these.
KIND_FLAGS = (
    *(declared.name for declared in fields(DataReading) if not hasattr(Reading, declared.name)),
    *("bidirectional", "attention", "tokenizer", "vocab_size", "pretokenized", "unit", "carry", "unwrap"),
    *("strip", "weight_column", "drop_labels", "base", "ngrams", "recall", "bptt"),
)
