"""What the files of the three kinds have in common."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from charlm import limits
from charlm.arrays import Tensors
from charlm.layers.cells import CELLS
from charlm.layers.encoder import directions, encoder_shapes
from charlm.storage.stored_model import StoredModel, is_count


@dataclass(frozen=True, kw_only=True)
class EncoderArchitecture:
    """The encoder. Each field is a flag of `train`."""

    cell: str
    layers: int
    hidden: int  # in each direction
    embedding: int
    bidirectional: bool

    def __post_init__(self) -> None:
        sizes = (self.layers, limits.LAYERS), (self.hidden, limits.HIDDEN), (self.embedding, limits.HIDDEN)
        fits = all(is_count(size) and 0 < size <= most for size, most in sizes)
        if not fits or self.cell not in CELLS or not isinstance(self.bidirectional, bool):
            raise ValueError("its architecture is invalid")

    @property
    def width(self) -> int:
        """Of the encoder's output."""
        return len(directions(self.bidirectional)) * self.hidden

    @property
    def encoder_parameters(self) -> int:
        return sum(map(math.prod, self.encoder_shapes().values()))

    def encoder_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = encoder_shapes(self.cell, self.embedding, self.hidden, self.layers, self.bidirectional)
        return {f"encoder.{name}": shape for name, shape in shapes.items()}


@dataclass(frozen=True, kw_only=True)
class DatasetFacts:
    examples: int
    held_out: int
    digest: str
    given_valid: bool = False  # by --valid, so that all of the corpus was trained on
    overlap: int = 0  # validation examples that were left out because training has their text
    groups_near_copies: bool = False  # release 2's split did not, and a resumed run must keep its split
    # Coarse filters, in base64, of the texts that earlier runs and then this one trained on. --init holds out others.
    fingerprints: Sequence[str] = ()

    def __post_init__(self) -> None:
        counts_fit = all(map(is_count, (self.examples, self.held_out, self.overlap)))
        if not (counts_fit and isinstance(self.digest, str) and isinstance(self.groups_near_copies, bool)):
            raise ValueError("the record of its corpus is invalid")
        object.__setattr__(self, "fingerprints", list(self.fingerprints))
        if not all(base64.b64decode(each, validate=True) for each in self.fingerprints):
            raise ValueError("its fingerprints are empty")


@dataclass(frozen=True, kw_only=True)
class StoredSupervisedModel(StoredModel):
    """A kind extends `sections` and `own_fields` with its own."""

    architecture: EncoderArchitecture
    corpus: DatasetFacts

    @property
    def parameters(self) -> int:
        return sum(tensor.size for tensor in self.tensors.values() if tensor.dtype.kind == "f")

    def sections(self) -> dict[str, Any]:
        return {"architecture": asdict(self.architecture), "corpus": asdict(self.corpus)}

    @classmethod
    def own_fields(cls, sections: Mapping[str, Any], tensors: Tensors) -> dict[str, Any]:
        return {
            "architecture": EncoderArchitecture(**sections["architecture"]),
            "corpus": DatasetFacts(**sections["corpus"]),
        }

    def flags(self, resuming: bool) -> dict[str, Any]:
        return asdict(self.architecture)
