"""Checkpoints. A resume file holds the best model so far, and everything that the next step depends on."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from charlm.arrays import Tensors
from charlm.errors import CharlmError, OptionError
from charlm.storage import container
from charlm.storage.container import Contents
from charlm.storage.stored_model import RUN_PREFIX, RUN_SECTION, VALID_TENSOR, StoredModel, checking
from charlm.training.budget import DivergenceGuard, Spent
from charlm.training.options import DataReading, TrainOptions
from charlm.training.task import Cursor, Plan, TrainableKind

_LARGEST = sys.float_info.max


@dataclass
class RunState:
    """Where a run stands, apart from its tensors."""

    step: int = 0
    cursor: Cursor = field(default_factory=Cursor)
    watchdog: DivergenceGuard = field(default_factory=DivergenceGuard)
    spent: Spent = field(default_factory=Spent)
    validations: int = 0  # of the plan's, done so far
    best_loss: float | None = None  # or error: see `Validation`
    loss_sum: float = 0.0  # of the steps since the last validation
    loss_steps: int = 0


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a run was started on."""

    digest: str = ""
    reading: dict[str, Any] = field(default_factory=dict)
    valid: Any = None  # the examples of --valid, as a JSON value
    overwrite: bool = False  # whether the output held an earlier model, which only a finished run replaces
    flags: dict[str, Any] | None = None  # the options that were given, as JSON values; None in older files
    with_corpus: bool = False
    threads: int | None = None  # as asked

    def __post_init__(self) -> None:
        try:
            DataReading(**self.reading)
            TrainOptions.from_keywords({**(self.flags or {}), "threads": self.threads})
        except OptionError as error:
            raise ValueError(str(error).rstrip(".")) from None
        if not isinstance(self.valid, list | dict | None):
            raise ValueError("the validation text is invalid")
        json.dumps(self.valid, ensure_ascii=False).encode()  # refuses lone surrogates, which JSON allows


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    best: StoredModel
    plan: Plan
    origin: Origin = field(default_factory=Origin)
    position: RunState = field(default_factory=RunState)
    tensors: Tensors = field(default_factory=dict)  # a `Weights.snapshot`; empty before the first step
    source: Path = Path()  # the file that it was read from


def write(path: Path, checkpoint: Checkpoint) -> None:
    kind, sections, tensors, *_ = checkpoint.best.pack()
    run = {name: asdict(getattr(checkpoint, name)) for name in ("plan", "position")}
    run["origin"] = {name: value for name, value in vars(checkpoint.origin).items() if name != "valid"}
    tensors |= {RUN_PREFIX + name: tensor for name, tensor in checkpoint.tensors.items()}
    tensors[VALID_TENSOR] = np.frombuffer(json.dumps(checkpoint.origin.valid, ensure_ascii=False).encode(), np.uint8)
    container.write(path, Contents(kind, sections | {RUN_SECTION: run}, tensors), private=True)


def read(path: Path, find_kind: Callable[[str], TrainableKind]) -> Checkpoint:
    contents = container.read(path)
    kind = find_kind(contents.kind)
    best = kind.dataset_class.stored_class.unpack(path, contents)
    if RUN_SECTION not in contents.sections:
        raise CharlmError(f"{path} is a finished model, not a resume file. --init trains on from a model.")
    with checking(path):
        run = contents.sections[RUN_SECTION]
        plan = _typed(kind.task_class.plan_class, run["plan"])
        if (plan.steps, plan.seconds) == (None, None) or not isinstance(best.training["asked"], dict):
            raise ValueError("its plan has no budget")
        tensors = {
            name.removeprefix(RUN_PREFIX): t for name, t in contents.tensors.items() if name.startswith(RUN_PREFIX)
        }
        if {tensor.dtype for tensor in tensors.values()} != {np.dtype(np.float32)}:
            raise ValueError("the optimiser's tensors are missing, or have the wrong type")
        kinds = {"cursor": Cursor, "watchdog": DivergenceGuard, "spent": Spent}
        parts = {name: _typed(kind, run["position"][name]) for name, kind in kinds.items()}
        return Checkpoint(
            best=best,
            plan=plan,
            origin=Origin(**run["origin"], valid=json.loads(contents.tensors[VALID_TENSOR].tobytes())),
            position=_typed(RunState, run["position"] | parts),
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
