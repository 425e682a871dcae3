"""The resume file: the best model so far, and everything that the next step depends on."""

import json
import sys
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from charlm.arrays import Tensors
from charlm.errors import CharlmError, OptionError
from charlm.kinds.language import modelfile
from charlm.kinds.language.architecture import Architecture
from charlm.kinds.language.learning.batches import Cursor
from charlm.kinds.language.modelfile import RESUME_KIND, ModelParts
from charlm.options import Computing
from charlm.storage import container
from charlm.storage.container import Contents
from charlm.text.files import Reading
from charlm.training.budget import Spent
from charlm.training.divergence import Watchdog
from charlm.training.plan import Plan

_PREFIX = "run."
_LARGEST = sys.float_info.max


@dataclass
class Position:
    """Where a run stands, apart from its tensors."""

    step: int = 0
    cursor: Cursor = field(default_factory=Cursor)
    watchdog: Watchdog = field(default_factory=Watchdog)
    spent: Spent = field(default_factory=Spent)
    validations: int = 0  # of the plan's, done so far
    best_loss: float | None = None
    loss_sum: float = 0.0  # of the steps since the last validation
    loss_steps: int = 0


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a run was started on."""

    digest: str
    reading: dict[str, Any]
    valid: list[str] | None  # the text of --valid
    overwrite: bool
    threads: int | None  # as asked

    def __post_init__(self) -> None:
        try:
            Reading(**self.reading)
            Computing(threads=self.threads)
        except OptionError as error:
            raise ValueError(str(error).rstrip(".")) from None
        if not isinstance(self.valid, list | None) or not all(text.encode() for text in self.valid or ()):
            raise ValueError("the validation text is invalid")


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    best: ModelParts
    plan: Plan
    origin: Origin
    position: Position
    tensors: Tensors  # a `Trainer.snapshot`; empty before the first step
    source: Path = Path()  # the file that it was read from


def write(path: Path, checkpoint: Checkpoint) -> None:
    _, sections, tensors = modelfile.pack(checkpoint.best)
    run = {name: asdict(getattr(checkpoint, name)) for name in ("plan", "origin", "position")}
    tensors |= {_PREFIX + name: tensor for name, tensor in checkpoint.tensors.items()}
    tensors["valid_text"] = np.frombuffer(json.dumps(run["origin"].pop("valid"), ensure_ascii=False).encode(), np.uint8)
    container.write(path, Contents(RESUME_KIND, sections | {"run": run}, tensors))


def read(path: Path) -> Checkpoint:
    contents = container.read(path)
    best = modelfile.unpack(path, contents)
    if contents.kind != RESUME_KIND:
        raise CharlmError(f"{path} is a finished model, not a resume file. --init trains on from a model.")
    with modelfile.checking(path):
        run = contents.sections["run"]
        plan = _typed(Plan, run["plan"] | {"architecture": Architecture(**run["plan"]["architecture"])})
        if plan.architecture != best.architecture:
            raise ValueError("its plan does not fit its weights")
        if (plan.steps, plan.seconds) == (None, None) or not isinstance(best.training["asked"], dict):
            raise ValueError("its plan has no budget")
        tensors = {name.removeprefix(_PREFIX): t for name, t in contents.tensors.items() if name.startswith(_PREFIX)}
        if {tensor.dtype for tensor in tensors.values()} != {np.dtype(np.float32)}:
            raise ValueError("the optimiser's tensors are missing, or have the wrong type")
        kinds = {"cursor": Cursor, "watchdog": Watchdog, "spent": Spent}
        parts = {name: _typed(kind, run["position"][name]) for name, kind in kinds.items()}
        return Checkpoint(
            best=best,
            plan=plan,
            origin=Origin(**run["origin"], valid=json.loads(contents.tensors["valid_text"].tobytes())),
            position=_typed(Position, run["position"] | parts),
            tensors=tensors,
            source=path,
        )


def _typed(kind: Any, values: dict[str, Any]) -> Any:
    """Build a dataclass of counts and rates, refusing a field that is missing, mistyped or out of range."""
    for declared in fields(kind):
        value = values[declared.name]
        fits = isinstance(value, declared.type) or (isinstance(value, int) and isinstance(0.0, declared.type))  # type: ignore[arg-type]
        fits &= isinstance(value, bool) == (declared.type is bool)
        if not fits or (isinstance(value, int | float) and not 0 <= value < _LARGEST):
            raise ValueError(f"{declared.name} is invalid")
    return kind(**values)
