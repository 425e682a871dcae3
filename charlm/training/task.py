"""All that training knows of a kind of model: its `Dataset`, which needs no torch, and its `Task`, which does."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from charlm.arrays import Tensors
from charlm.errors import CharlmError
from charlm.storage.stored_model import StoredModel
from charlm.text.files import PathLike, as_path
from charlm.training.events import Report
from charlm.training.options import TrainOptions

if TYPE_CHECKING:
    from torch import Tensor, nn

    from charlm.training.distributed import Ranks


class RandomStream(IntEnum):
    """A run's independent random streams. Every draw follows from the seed, so there is no random state to save."""

    POOL = 1  # the order within one pool of examples
    EPOCH = 2  # the order of the whole corpus
    DROPOUT = 3  # the pools that masks are cut from
    WEIGHTS = 4
    STEP = 5

    def generator(self, seed: int, *place: int) -> np.random.Generator:
        return np.random.default_rng([seed, self.value, *place])


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The settings that the loop reads. A kind adds its own, which must be numbers that are not negative."""

    seed: int
    steps: int | None  # the run ends at whichever of these two comes first
    seconds: float | None
    batch_size: int  # rows, over all processes
    lr: float
    weight_decay: float
    clip: float
    validations: int
    averaging: float = 0.0  # 0: the learning rate decays to zero. 1: it stays, and late weights are averaged


@dataclass
class Cursor:
    """A task's place in its data, which a checkpoint saves: which shuffled pool, and which batch of it."""

    pool: int = 0
    step: int = 0


@dataclass(frozen=True)
class Sources:
    """Files and folders, or else `texts` and their targets, such as `labels`."""

    paths: list[PathLike]
    texts: Iterable[Any] | None = None
    answers: Mapping[str, Iterable[Any]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        corpus: Iterable[PathLike | Iterable[PathLike]],
        texts: Iterable[Any] | None,
        **answers: Iterable[Any] | None,
    ) -> Self:
        """From the arguments of a Python call."""
        groups = [each if isinstance(each, Iterable) and not isinstance(each, str) else [each] for each in corpus]
        paths = [as_path(path) for group in groups for path in group]
        if bool(paths) == (texts is not None):
            raise CharlmError("Give either paths or texts=[...] to train on.")
        given = {name: values for name, values in answers.items() if values is not None}
        for name, values in {"texts": () if texts is None else texts, **given}.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise CharlmError(f"{name} takes a list of strings.")
        if paths and given:
            raise CharlmError(f"{next(iter(given))}= goes with texts=, not with paths.")
        return cls(paths, texts, given)


@dataclass(frozen=True, kw_only=True)
class PriorModel:
    """The model that a run starts from: the model of --init, or the best so far of the run that it resumes."""

    stored: Any
    resuming: bool = False
    valid: Any = None  # when resuming, the `Dataset.kept_valid` of before


class Dataset(ABC):
    """A kind's training data, read, checked and split."""

    stored_class: ClassVar[type[StoredModel]]
    own_flags: ClassVar[tuple[str, ...]]  # those of `options.KIND_FLAGS` that it takes
    answers_keyword: ClassVar[str]  # the keyword that may come with texts=

    digest: str  # of the corpus, which a resumed run and every process must share
    kept_valid: Any  # the examples of --valid as a JSON value, for the resume file; else None

    @classmethod
    @abstractmethod
    def read(cls, sources: Sources, options: TrainOptions, earlier: PriorModel | None, report: Report) -> Self:
        """The split must depend on the corpus alone. `options` already holds what `earlier` settles."""


class Loss(NamedTuple):
    mean: "Tensor"  # over this process's share of the batch
    tokens: int  # read by all processes together


class Validation(NamedTuple):
    """The weights that are kept have the lowest `error`, or without one the lowest `loss`, and are the latest such."""

    loss: float
    bits_per_char: float | None = None
    error: float | None = None  # the error rate, which can keep falling while the loss rises


class Task(ABC):
    """One network and its data. Parameters learn by AdamW, and any `SparseTable` among its modules by Adagrad."""

    plan_class: ClassVar[type[Plan]]
    # The planner: it gives a new run's plan and untrained model. Only the first process calls it.
    initialize: "ClassVar[staticmethod[[Any, TrainOptions, int, Any, Ranks, Report], tuple[Plan, StoredModel]]]"

    network: "nn.Module"
    blind_loss: float  # of a uniform guess: far above it, a run has diverged
    final_cost: float = 1.0  # the time of `finish`, in validations
    rate_shares: Mapping[str, float] = {}  # learning rate factors, by the weights' names in the file

    @abstractmethod
    def __init__(self, dataset: Any, plan: Any, stored: Any, cursor: Cursor, ranks: "Ranks", threads: int) -> None:
        """The task of training `stored`. The loop fills the network's weights in."""

    @abstractmethod
    def loss(self, random: np.random.Generator, progress: float) -> Loss:
        """Of the next batch. Every process has the same `random`. `progress` runs from 0 to 1 over the budget."""

    @abstractmethod
    def validate(self, stored: Any) -> Validation | None:
        """A quick validation of exported weights, or None if there is no validation data."""

    def file_name(self, name: str) -> str:
        """A weight's name in the model file, from its name in `network`."""
        return name

    def export(self, stored: Any, weights: Tensors) -> StoredModel:
        exported: StoredModel = replace(stored, tensors={**stored.tensors, **weights})
        return exported

    def finish(self, stored: Any) -> tuple[StoredModel, dict[str, Any] | None]:
        """The model to write, from the best one, and its validation scores."""
        return stored, None

    def carried(self) -> "dict[str, Tensor]":
        """States [layers, this process's rows, width] carried between steps (BPTT). The loop may write into them."""
        return {}

    def describe(self) -> dict[str, str]:
        """The run's plan for people: a short heading for each line."""
        return {}

    def preview(self, stored: Any, count: int) -> list[str]:
        """Up to `count` lines that show what the model does now."""
        return []

    def summary(self, stored: Any) -> str:
        """What to say of a finished model. The figures of `finish` are in `stored.training["valid"]`."""
        return ""


class TrainableKind(Protocol):
    """An entry in the table of kinds, as training sees it."""

    @property
    def dataset_class(self) -> type[Dataset]: ...

    @property
    def task_class(self) -> type[Task]: ...
