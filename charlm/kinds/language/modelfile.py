"""What a model file holds, and the checks that it passes when it is read. docs/model-file.md is the reference."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from charlm import limits
from charlm.arrays import Tensors
from charlm.errors import CharlmError
from charlm.kinds.language.architecture import INDEXES, Architecture
from charlm.layers.counts import recall
from charlm.options import UNITS
from charlm.storage import container
from charlm.storage.container import Contents
from charlm.text import tokenizers
from charlm.text.fingerprints import Fingerprints
from charlm.text.tokenizers import Tokenizer

MODEL_KIND, RESUME_KIND = "language-model", "resume"


@dataclass(frozen=True, kw_only=True)
class CorpusFacts:
    """How the training text was cut, and its size."""

    unit: str
    carry: bool
    sequences: int
    characters: int
    longest: int

    def __post_init__(self) -> None:
        counts = (self.sequences, self.characters, self.longest)
        if self.unit not in UNITS or type(self.carry) is not bool or not all(map(_is_count, counts)):
            raise ValueError("the corpus section is invalid")


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    """The losses at one validation, in nats for each token."""

    step: int
    seconds: float
    train_loss: float | None
    valid_loss: float | None
    valid_bits_per_char: float | None

    def __post_init__(self) -> None:
        figures = (self.seconds, self.train_loss, self.valid_loss, self.valid_bits_per_char)
        if not _is_count(self.step) or not all(isinstance(each, float | None) or _is_count(each) for each in figures):
            raise ValueError("the learning curve is invalid")


@dataclass(frozen=True, kw_only=True)
class ModelParts:
    architecture: Architecture
    tensors: Tensors
    tokenizer: Tokenizer
    corpus: CorpusFacts
    fingerprints: Fingerprints | None
    training: Mapping[str, Any]  # the settings and the outcome, for people to read
    curve: tuple[CurvePoint, ...]


def pack(parts: ModelParts) -> Contents:
    sections = {
        "architecture": asdict(parts.architecture),
        "tokenizer": tokenizers.to_json(parts.tokenizer),
        "corpus": asdict(parts.corpus),
        "training": dict(parts.training),
        "curve": [asdict(point) for point in parts.curve],
    }
    fingerprints = {"fingerprints": parts.fingerprints.bits} if parts.fingerprints else {}
    return Contents(MODEL_KIND, sections, {**parts.tensors, **fingerprints})


def unpack(path: Path, contents: Contents) -> ModelParts:
    if contents.kind not in (MODEL_KIND, RESUME_KIND):
        raise CharlmError(f"{path} holds a {contents.kind!r}, not a language model.")
    with checking(path):
        sections = contents.sections
        architecture = Architecture(**sections["architecture"])
        if architecture.parameters > limits.PARAMETERS:
            raise ValueError(f"it claims more than the limit of {limits.PARAMETERS:,} parameters")
        json.dumps(sections["tokenizer"], ensure_ascii=False).encode()  # JSON can spell half a character
        tokenizer = tokenizers.from_json(sections["tokenizer"])
        if tokenizer.size != architecture.vocabulary:
            raise ValueError("the tokenizer does not fit the weights")
        bits = contents.tensors.get("fingerprints")
        if bits is not None and (bits.dtype != np.uint8 or bits.ndim != 1 or bits.size.bit_count() != 1):
            raise ValueError("the fingerprints have the wrong shape")
        return ModelParts(
            architecture=architecture,
            tensors=checked_weights(architecture, contents.tensors),
            tokenizer=tokenizer,
            corpus=CorpusFacts(**sections["corpus"]),
            fingerprints=None if bits is None else Fingerprints(bits),
            training=dict(sections["training"]),
            curve=tuple(CurvePoint(**point) for point in sections["curve"]),
        )


def read(path: Path) -> ModelParts:
    """The model in a model file, or the best one so far in a resume file."""
    return unpack(path, container.read(path))


def checked_weights(architecture: Architecture, tensors: Tensors) -> Tensors:
    for name, shape in architecture.shapes().items():
        tensor = tensors[name]
        if tensor.shape != shape or tensor.dtype != (np.int64 if name in INDEXES else np.float32):
            raise ValueError(f"{name} has the wrong shape or type")
        if not np.isfinite([tensor.min(), tensor.max()]).all():
            raise ValueError(f"{name} is not finite")
    if architecture.recall_orders:
        recall.check_entries(tensors["recall_entries"], architecture.vocabulary)
    return {name: tensors[name] for name in architecture.shapes()}


def _is_count(value: object) -> bool:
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
