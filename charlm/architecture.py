"""A network's sizes, and the name and shape of each of its tensors."""

import math
from dataclasses import dataclass

from charlm import limits
from charlm.cells import CELLS


@dataclass(frozen=True, kw_only=True)
class Architecture:
    cell: str
    layers: int
    hidden: int
    embedding: int
    vocabulary: int
    tied: bool  # the output layer is a projection, then the embedding itself
    ngram_orders: tuple[int, ...] = ()
    ngram_rows: int = 0
    ngram_slots: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "ngram_orders", orders := tuple(self.ngram_orders))
        ranges = [
            (self.layers, 1, limits.LAYERS),
            (self.hidden, 1, limits.HIDDEN),
            (self.embedding, 1, limits.HIDDEN),
            (self.vocabulary, 2, limits.VOCABULARY + 2),
            (self.ngram_rows, bool(orders), limits.NGRAM_SLOTS),
            (self.ngram_slots, self.ngram_rows, limits.NGRAM_SLOTS),
            *((order, previous + 1, limits.NGRAM_ORDER) for previous, order in zip((1, *orders), orders, strict=False)),
        ]
        if self.cell not in CELLS or not all(type(size) is int and low <= size <= high for size, low, high in ranges):
            raise ValueError("the architecture has an unknown cell or a size outside charlm's limits")

    def layer_shapes(self, index: int) -> dict[str, tuple[int, ...]]:
        return CELLS[self.cell].weight_shapes(self.hidden if index else self.embedding, self.hidden)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor. All are float32, but for the int64 `ngram_keys`."""
        shapes: dict[str, tuple[int, ...]] = {"embedding": (self.vocabulary, self.embedding)}
        if self.ngram_orders:
            shapes |= {"ngram_keys": (self.ngram_rows,), "ngram_vectors": (self.ngram_rows, self.embedding)}
        for index in range(self.layers):
            shapes |= {f"layers.{index}.{name}": shape for name, shape in self.layer_shapes(index).items()}
        if self.tied:
            shapes |= {"projection_weight": (self.embedding, self.hidden), "projection_bias": (self.embedding,)}
        else:
            shapes["output_weight"] = (self.vocabulary, self.hidden)
        return shapes | {"output_bias": (self.vocabulary,)}

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for name, shape in self.shapes().items() if name != "ngram_keys")

    @property
    def recurrent_parameters(self) -> int:
        return sum(math.prod(shape) for name, shape in self.shapes().items() if name.startswith("layers."))
