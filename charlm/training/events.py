"""What a run reports as it goes. The library drops these, and the CLI shows them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from charlm.storage.stored_model import CurvePoint


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Preparing:
    stage: str
    characters: int
    total: int | None


@dataclass(frozen=True)
class Planned:
    steps: int | None  # the run ends at whichever of these two comes first
    seconds: float | None
    lines: dict[str, str]  # by heading
    device: str
    threads: int
    processes: int


@dataclass(frozen=True)
class Stepped:
    step: int
    progress: float  # from 0 to 1
    seconds_left: float
    tokens_per_second: float
    train_loss: float


@dataclass(frozen=True)
class Validated:
    point: CurvePoint
    preview: Callable[[], list[str]]  # of the best model so far


Event: TypeAlias = Note | Preparing | Planned | Stepped | Validated
Report: TypeAlias = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The `Report` of a silent run."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
