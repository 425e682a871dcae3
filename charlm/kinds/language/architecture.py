"""A network's sizes, and the name and shape of each of its tensors."""

import math
from dataclasses import dataclass
from itertools import pairwise

from charlm import limits
from charlm.layers import CELLS
from charlm.layers.counts.recall import clue_rows

INDEXES = ("ngram_keys", "recall_entries")  # int64 tensors that are counted from the corpus, not learnt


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
    recall_orders: tuple[int, ...] = ()
    recall_entries: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "ngram_orders", tuple(self.ngram_orders))
        object.__setattr__(self, "recall_orders", tuple(self.recall_orders))
        ranges = [
            (self.layers, 1, limits.LAYERS),
            (self.hidden, 1, limits.HIDDEN),
            (self.embedding, 1, limits.HIDDEN),
            (self.vocabulary, 2, limits.VOCABULARY + 2),
            (self.ngram_rows, bool(self.ngram_orders), limits.NGRAM_SLOTS),
            (self.ngram_slots, self.ngram_rows, limits.NGRAM_SLOTS),
            (self.recall_entries, bool(self.recall_orders), limits.NGRAM_SLOTS),
        ]
        for orders in (self.ngram_orders, self.recall_orders):
            ranges += [(order, previous + 1, limits.NGRAM_ORDER) for previous, order in pairwise((0, *orders))]
        if self.cell not in CELLS or not all(type(size) is int and low <= size <= high for size, low, high in ranges):
            raise ValueError("the architecture has an unknown cell or a size outside charlm's limits")

    def layer_shapes(self, index: int) -> dict[str, tuple[int, ...]]:
        return CELLS[self.cell].weight_shapes(self.hidden if index else self.embedding, self.hidden)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor. All are float32, but for `INDEXES`."""
        shapes: dict[str, tuple[int, ...]] = {"embedding": (self.vocabulary, self.embedding)}
        if self.ngram_orders:
            shapes |= {"ngram_keys": (self.ngram_rows,), "ngram_vectors": (self.ngram_rows, self.embedding)}
        if self.recall_orders:
            clues = clue_rows(self.recall_orders)
            shapes |= {"recall_entries": (self.recall_entries,), "recall_bias": (clues,)}
            shapes["recall_vectors"] = (clues + self.vocabulary, self.embedding)
        for index in range(self.layers):
            shapes |= {f"layers.{index}.{name}": shape for name, shape in self.layer_shapes(index).items()}
        if self.tied:
            shapes |= {"projection_weight": (self.embedding, self.hidden), "projection_bias": (self.embedding,)}
        else:
            shapes["output_weight"] = (self.vocabulary, self.hidden)
        return shapes | {"output_bias": (self.vocabulary,)}

    @property
    def context(self) -> int:
        """How many earlier ids a step looks up, besides its own."""
        return max((1, *self.ngram_orders, *self.recall_orders)) - 1

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for name, shape in self.shapes().items() if name not in INDEXES)

    @property
    def recurrent_parameters(self) -> int:
        return sum(math.prod(shape) for name, shape in self.shapes().items() if name.startswith("layers."))
