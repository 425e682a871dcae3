"""What a run reports as it goes. The library drops these, and the CLI shows them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from charlm.kinds.language.modelfile import CorpusFacts, CurvePoint, ModelParts

if TYPE_CHECKING:
    from charlm.training.plan import Plan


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
    plan: "Plan"
    corpus: CorpusFacts
    tokenizer: str
    tokens: int
    held_out: int  # characters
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
    best: ModelParts


Event: TypeAlias = Note | Preparing | Planned | Stepped | Validated
Report: TypeAlias = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The `Report` of a silent run."""
