"""The options of `train`."""

import re
from dataclasses import Field, dataclass, fields
from pathlib import Path
from typing import Any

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
        None,
        f"The time limit for the whole command: 90s, 5m, 2h. Default: {_DEFAULT_SECONDS:g}s.",
        metavar="DURATION",
        parse=duration,
        above=0,
    )
    epochs: int | None = option(None, "Train for this many passes over the corpus, in place of --time.", least=1)
    steps: int | None = option(None, "Train for this many optimizer steps, in place of --time.", least=0)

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
    valid: Path | None = option(None, "The validation set. Default: a part of the corpus is held out.", metavar="FILE")
    tokenizer: str | None = option(
        None, "Split text into characters, words or subword pieces. Default: char.", choices=tuple(tokenizers.KINDS)
    )
    vocab_size: int | None = option(
        None,
        "The vocabulary size. Default: every character, 10,000 words, or pieces to suit the corpus.",
        least=1,
        most=limits.VOCABULARY,
    )
    pretokenized: bool = option(
        False, "With --tokenizer word: the text is already tokenized, so split it only at whitespace."
    )
    unit: str | None = option(
        None,
        "Whether one sequence is a line, or a block between empty lines. Default: judged from the corpus.",
        choices=UNITS,
    )
    carry: bool | None = option(
        None, "Carry the hidden state from each sequence into the next. Default: only for paragraphs."
    )
    unwrap: bool = option(False, "Join the hard-wrapped lines of each paragraph. The model remembers this.")
    strip: str | None = option(
        None,
        "Delete every match of this pattern, from the corpus and from all text that the model scores.",
        metavar="REGEX",
        parse=_pattern,
    )
    weight_column: str | None = option(None, "The field that says how many times each record counts.", metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class Hyperparameters(Options):
    """The planner chooses each of these that the user leaves out."""

    cell: str | None = option(None, "The recurrent cell.", choices=tuple(CELLS))
    layers: int | None = option(None, "Recurrent layers.", least=1, most=limits.LAYERS)
    hidden: int | None = option(None, "Hidden units in each layer.", least=1, most=limits.HIDDEN)
    embedding: int | None = option(None, "The size of a token's embedding.", least=1, most=limits.HIDDEN)
    ngrams: bool | None = option(
        None,
        "Use the cache: counts of what followed each n-gram earlier in the same input. "
        "Default: yes, unless the corpus is tiny.",
    )
    recall: bool | None = option(
        None,
        "Use the n-gram index: counts of what followed each n-gram in the training corpus, kept in the corpus file. "
        "Default: yes, unless the corpus is tiny, or --no-ngrams or --no-fingerprints is given.",
    )
    batch_size: int | None = option(None, "Sequences in a batch, summed over all processes.", least=1, most=65536)
    bptt: int | None = option(
        None,
        "How many tokens gradients flow back through (truncated backpropagation through time).",
        least=1,
        most=65536,
    )
    lr: float | None = option(None, "The peak learning rate.", above=0)
    dropout: float | None = option(None, "The dropout rate on each layer's inputs and outputs.", least=0, below=1)
    weight_decay: float | None = option(None, "AdamW's weight decay.", least=0)
    clip: float | None = option(None, "The largest gradient norm; 0 for no clipping.", least=0)


@dataclass(frozen=True, kw_only=True)
class DataReading(TaggedReading, PairReading, LabelledReading):
    """How the examples of any kind are found in their files."""


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ThreadOptions, Hyperparameters, CorpusOptions, DataReading, Budget):
    task: str | None = option(
        None, "The kind of model: language-model (the default), classifier, tagger or translator.", metavar="KIND"
    )
    bidirectional: bool | None = option(
        None, "Read the input in both directions, as a BiLSTM does. Default: yes, for every kind but a language model."
    )
    balance: bool = option(False, "Make a classifier weigh its labels equally, however many texts each has.")
    attention: bool | None = option(None, "Give a translator's decoder attention over its source. Default: yes.")
    output: Path | None = option(
        None,
        "The model file. The command's default is checkpoints/<corpus>.safetensors.",
        flags=("-o", "--output"),
        metavar="MODEL",
    )
    overwrite: bool = option(False, "Replace the output if it exists.")
    seed: int | None = option(None, "The random seed. Default: drawn and recorded.", least=0, most=LARGEST_SEED)
    device: str | None = option(None, "Where to train. Default: cuda if there is a GPU.", choices=("cpu", "cuda"))
    fingerprints: bool = option(
        True, "Store hashes of the training sequences, so that sampling with --novel can avoid them."
    )
    with_corpus: bool = option(False, "Write one file that holds the corpus too. Anyone who has it can read the text.")
    checkpoint_every: float = option(
        "60s", "Time between checkpoints, which go to <output>.resume.", metavar="DURATION", parse=duration, above=0
    )
    drop_labels: bool = option(False, "With --init: give up the model's labels that the corpus lacks.")
    resume: bool = option(False, "Continue an interrupted run from its checkpoint.")
    base: str = option(
        "auto", "The pretrained model to start from. auto takes one where it helps.", choices=("auto", "none", *BASES)
    )
    init: Path | None = option(None, "Fine-tune this model. Its file is left unchanged.", metavar="MODEL")

    @classmethod
    def sections(cls) -> dict[str, list[Field[Any]]]:
        rest = {declared.name: declared for declared in fields(cls)}
        listed = {heading: [rest.pop(name) for name in names.split()] for heading, names in _SECTIONS.items()}
        return listed | {"Options": list(rest.values())}


# The headings of `train --help`. An option that is not listed comes last.
_SECTIONS = {
    "Most used": "task time output column tokenizer",
    "Reading the corpus": "valid encoding encoding_errors skip_bad raw unit unwrap strip weight_column",
    "Labels, tags and translations": "label_column label_by_file label_separator balance tag_names target_column "
    "target_file feature_column",
    "Vocabulary": "vocab_size pretokenized",
    "Architecture": "cell layers hidden embedding bidirectional attention carry ngrams recall",
    "Optimization": "epochs steps batch_size bptt lr dropout weight_decay clip seed",
    "Fine-tuning": "base init drop_labels",
    "Saving and resuming": "overwrite with_corpus fingerprints checkpoint_every resume",
}

# Only some kinds of model take these.
KIND_FLAGS = (
    *(declared.name for declared in fields(DataReading) if not hasattr(Reading, declared.name)),
    *("bidirectional", "attention", "tokenizer", "vocab_size", "pretokenized", "unit", "carry", "unwrap"),
    *("strip", "weight_column", "drop_labels", "balance", "base", "ngrams", "recall", "bptt"),
)
