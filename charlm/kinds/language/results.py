"""What the model's methods return. The attributes are the JSON keys, which docs/numbers.md defines."""

import math
from dataclasses import dataclass, field
from typing import Any

SCORE_KEYS = ("log_prob", "unknown_log_prob", "tokens", "characters", "unknown", "perplexity", "bits_per_char")
_LARGEST_EXPONENT = 709.0  # JSON has no infinity


@dataclass(kw_only=True, slots=True)
class Totals:
    log_prob: float = 0.0
    unknown_log_prob: float = 0.0
    tokens: int = 0
    characters: int = 0
    unknown: int = 0
    unknown_texts: tuple[str, ...] = field(default=(), repr=False)  # the first few, for notes

    @property
    def perplexity(self) -> float | None:
        if not self.tokens:
            return None
        return math.exp(min((self.unknown_log_prob - self.log_prob) / self.tokens, _LARGEST_EXPONENT))

    @property
    def bits_per_char(self) -> float | None:
        return -self.log_prob / math.log(2) / self.characters if self.characters else None

    def as_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in SCORE_KEYS}


@dataclass(frozen=True, slots=True)
class Step:
    """One token of a scored text. An unknown token shows its own text, and its `log_prob` includes the spelling."""

    token: str
    log_prob: float
    unknown: bool = False


@dataclass(kw_only=True, slots=True)
class Score(Totals):
    text: str
    steps: list[Step] | None = None

    def as_json(self) -> dict[str, Any]:
        keys = {"text": self.text, **Totals.as_json(self)}
        if self.steps is not None:
            keys["steps"] = [{"token": s.token, "log_prob": s.log_prob, "unknown": s.unknown} for s in self.steps]
        return keys


@dataclass(kw_only=True, slots=True)
class Perplexity(Totals):
    file: str | None = None
    sequences: int = 0

    def as_json(self) -> dict[str, Any]:
        return {"file": self.file, "sequences": self.sequences, **Totals.as_json(self)}


@dataclass(frozen=True, slots=True)
class Sample:
    text: str
    finish: str  # "eos" or "length"
    novel: bool | None
    log_prob: float

    def as_json(self) -> dict[str, Any]:
        return {"text": self.text, "finish": self.finish, "novel": self.novel, "log_prob": self.log_prob}
