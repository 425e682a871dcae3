"""What the file of any kind of model holds, and the checks that it passes when it is read."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from charlm import limits
from charlm.arrays import Tensors
from charlm.errors import CharlmError
from charlm.storage import container
from charlm.storage.container import FORMAT_VERSION, Contents

RUN_SECTION, RUN_PREFIX, VALID_TENSOR = "run", "run.", "valid_text"  # what a resume file adds to its model
_LARGEST_WEIGHT = 1e12  # below this, no score can overflow


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    """The losses at one validation, in nats for each prediction."""

    step: int
    seconds: float
    train_loss: float | None
    valid_loss: float | None
    valid_bits_per_char: float | None

    def __post_init__(self) -> None:
        figures = (self.seconds, self.train_loss, self.valid_loss, self.valid_bits_per_char)
        if not is_count(self.step) or not all(isinstance(each, float | None) or is_count(each) for each in figures):
            raise ValueError("the learning curve is invalid")


@dataclass(frozen=True, kw_only=True)
class StoredModel:
    """A kind adds its own fields, and overrides `sections`, `own_fields` and `flags`."""

    kind: ClassVar[str]

    tensors: Tensors
    training: Mapping[str, Any]  # the settings and the outcome, for people to read
    curve: tuple[CurvePoint, ...] = ()
    format_version: int = FORMAT_VERSION  # of the file that it came from
    corpus_file: Path | None = None  # the one that it came with

    @property
    def holds_text(self) -> bool:
        """Whether the training text can be read from it, or a guess at it confirmed."""
        return False

    @property
    def works_alone(self) -> bool:
        """Whether it still works without its corpus file, into which `split` moves that text."""
        return True

    @property
    def lacks_corpus(self) -> bool:
        """Whether it was split from a corpus file, and is without it."""
        return False

    def split(self) -> tuple[Self, Tensors]:
        """The model alone, and the tensors of its corpus file."""
        return self, {}

    def joined(self, private: Tensors) -> Self:
        """The reverse of `split`."""
        return self

    def as_start(self) -> Self:
        """The model for --init, without any private data that an older format stored in it."""
        return self

    def shareable(self) -> Self:
        """The model alone, which holds no text."""
        if not self.works_alone:
            raise CharlmError(
                "This model comes from an earlier release, and works only with its corpus inside, which anyone could "
                "read. Add --with-corpus to include it. For a model that can be shared, train on from this one: "
                "charlm train CORPUS --init MODEL"
            )
        return self.split()[0]

    def sections(self) -> dict[str, Any]:
        """The kind's own fields, as JSON values."""
        return {}

    @classmethod
    def own_fields(cls, sections: Mapping[str, Any], tensors: Tensors) -> dict[str, Any]:
        """The kind's own fields and `tensors`, from a file. Any ordinary error here reports the file as damaged."""
        return {"tensors": tensors}

    def flags(self, resuming: bool) -> dict[str, Any]:
        """The options of `train` that this model fixes for --init or --resume."""
        return {}

    def pack(self) -> Contents:
        record = {"training": dict(self.training), "curve": [asdict(point) for point in self.curve]}
        return Contents(self.kind, self.sections() | record, dict(self.tensors))

    @classmethod
    def unpack(cls, path: Path, contents: Contents) -> Self:
        """The model in a model file, or the best one so far in a resume file."""
        if contents.kind != cls.kind:
            raise CharlmError(f"{path} holds a {contents.kind!r}, not a {cls.kind!r}.")
        sections, tensors = contents.sections, contents.tensors
        if RUN_SECTION in sections:
            tensors = {name: each for name, each in tensors.items() if not name.startswith((RUN_PREFIX, VALID_TENSOR))}
        with checking(path):
            return cls(
                **cls.own_fields(sections, tensors),
                training=dict(sections["training"]),
                curve=tuple(CurvePoint(**point) for point in sections["curve"]),
                format_version=contents.version,
            )


def checked_tensors(tensors: Tensors, shapes: Mapping[str, tuple[int, ...]], integers: Collection[str] = ()) -> Tensors:
    """The tensors, if they are just those of `shapes`. All are float32 weights, but for those named in `integers`."""
    if sum(math.prod(shape) for name, shape in shapes.items() if name not in integers) > limits.PARAMETERS:
        raise ValueError(f"it claims more than the limit of {limits.PARAMETERS:,} parameters")
    for name, shape in shapes.items():
        tensor = tensors[name]
        if tensor.shape != shape or not (tensor.dtype.kind in "iu" if name in integers else tensor.dtype == np.float32):
            raise ValueError(f"{name} has the wrong shape or type")
    if strays := sorted(tensors.keys() - shapes.keys()):
        raise ValueError(f"its architecture does not name the tensor {strays[0]!r:.60}")
    if not are_usable(tensors):
        raise ValueError("its weights are too large, or not finite")
    return {name: tensors[name] for name in shapes}


def are_usable(tensors: Tensors) -> bool:
    weights = (tensor for tensor in tensors.values() if tensor.dtype.kind == "f" and tensor.size)
    return all(-_LARGEST_WEIGHT < weight.min() <= weight.max() < _LARGEST_WEIGHT for weight in weights)


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


@contextmanager
def checking(path: Path) -> Iterator[None]:
    """Report any fault in a file's sections as damage to that file."""
    try:
        yield
    except KeyError as error:
        raise container.damaged(path, f"{error} is missing") from None
    except (ValueError, TypeError, AttributeError, IndexError, ArithmeticError, RuntimeError) as error:
        raise container.damaged(path, str(error)) from None
