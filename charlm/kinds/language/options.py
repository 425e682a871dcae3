"""The options of a language model's commands."""

from dataclasses import dataclass

from charlm import limits
from charlm.errors import OptionError
from charlm.options import LARGEST_SEED, UNITS, Computing, option
from charlm.text.files import Reading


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
