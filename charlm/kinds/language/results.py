"""What the model's methods return. A result's fields are its JSON keys, so a list of them makes a data frame.

docs/numbers.md defines the keys.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import InitVar, asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, cast

SCORE_KEYS = ("log_prob", "unknown_log_prob", "tokens", "characters", "unknown", "perplexity", "bits_per_char")
_LARGEST_EXPONENT = 709.0  # JSON has no infinity


def _perplexity(totals: "Totals") -> float | None:
    if not totals.tokens:
        return None
    return math.exp(min((totals.unknown_log_prob - totals.log_prob) / totals.tokens, _LARGEST_EXPONENT))


def _bits_per_char(totals: "Totals") -> float | None:
    return -totals.log_prob / math.log(2) / totals.characters if totals.characters else None


def _derived(compute: Any) -> Any:
    """A field that is worked out from the others each time that it is read."""
    return field(init=False, default=property(compute))


@dataclass(kw_only=True)
class Totals:
    log_prob: float = 0.0
    unknown_log_prob: float = 0.0
    tokens: int = 0
    characters: int = 0
    unknown: int = 0
    perplexity: float | None = _derived(_perplexity)
    bits_per_char: float | None = _derived(_bits_per_char)

    unknown_texts = cast(tuple[str, ...], ())  # no field: the first few, for notes

    def as_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in SCORE_KEYS}


@dataclass(frozen=True, slots=True)
class Step:
    """One token of a scored text. An unknown token shows its own text, and its `log_prob` includes the spelling."""

    token: str
    log_prob: float
    unknown: bool = False

    def as_json(self) -> dict[str, Any]:
        return {"token": self.token, "log_prob": self.log_prob, "unknown": self.unknown}


@dataclass(kw_only=True)
class _OfText:
    """A base of its own makes `text` the first column."""

    text: str


@dataclass(kw_only=True)
class Score(Totals, _OfText):
    steps = cast(Sequence[Step] | None, None)  # a field only of `SteppedScore`

    def as_json(self, steps: bool = True) -> dict[str, Any]:
        keys = {"text": self.text, **Totals.as_json(self)}
        if steps and self.steps is not None:
            keys["steps"] = [step.as_json() for step in self.steps]
        return keys


@dataclass(kw_only=True)
class SteppedScore(Score):
    steps: Sequence[Step] = ()


@dataclass(kw_only=True)
class _OfFile:
    file: str | None = None
    sequences: int = 0


@dataclass(kw_only=True)
class Perplexity(Totals, _OfFile):
    def as_json(self) -> dict[str, Any]:
        return {"file": self.file, "sequences": self.sequences, **Totals.as_json(self)}


def _longest_copy(sample: "Sample") -> str | None:
    find = vars(sample).get("_find_copy")
    return find(sample.text) if find else None


@dataclass(frozen=True)
class Sample:
    text: str
    finish: str  # "eos" or "length"
    novel: bool | None
    log_prob: float
    continuation: str  # the text after the prompt
    # Finding it takes longer than drawing a name, so it is found when it is first read.
    longest_copy: str | None = field(init=False, default=cast(Any, cached_property(_longest_copy)))
    find_copy: InitVar[Callable[[str], str] | None] = None

    label = cast(str | None, None)  # a field only of `LabelledSample`

    def __post_init__(self, find_copy: Callable[[str], str] | None) -> None:
        object.__setattr__(self, "_find_copy", find_copy)

    def __getstate__(self) -> dict[str, Any]:
        return self.as_json()  # a pickled sample must not take the corpus with it

    def as_json(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}


@dataclass(frozen=True)
class LabelledSample(Sample):
    label: str = ""


@dataclass(frozen=True, slots=True)
class Prediction:
    token: str
    prob: float

    def as_json(self) -> dict[str, Any]:
        return {"token": self.token, "prob": self.prob}


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    prob: float


@dataclass(frozen=True, slots=True)
class Completed:
    text: str
    completions: list[Completion]  # likeliest first

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True, slots=True)
class Edit:
    """`text` takes the place of `source[start:end]`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True, slots=True)
class Corrected:
    source: str
    text: str
    edits: list[Edit]  # in order, and no two touch

    def as_json(self) -> dict[str, Any]:
        return asdict(self)
