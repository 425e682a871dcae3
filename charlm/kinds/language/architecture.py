"""A language model's sizes, and the name and shape of each of its tensors."""

import math
from dataclasses import dataclass

from charlm import limits
from charlm.layers import CELLS
from charlm.layers.inputs import InputShape


@dataclass(frozen=True, kw_only=True)
class Architecture(InputShape):
    cell: str
    layers: int
    tied: bool  # the output layer is a projection, then the embedding itself
    index_optional: bool = False  # it was trained to work without its index too, as every model is since format 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cell not in CELLS or type(self.layers) is not int or not 1 <= self.layers <= limits.LAYERS:
            raise ValueError("the architecture has an unknown cell or a size outside charlm's limits")

    def layer_shapes(self, index: int) -> dict[str, tuple[int, ...]]:
        return CELLS[self.cell].weight_shapes(self.hidden if index else self.embedding, self.hidden)

    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {"output_weight": (self.vocabulary, self.hidden)}
        if self.tied:
            shapes = {"projection_weight": (self.embedding, self.hidden), "projection_bias": (self.embedding,)}
        return shapes | {"output_bias": (self.vocabulary,)}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = super().shapes()
        for index in range(self.layers):
            shapes |= {f"layers.{index}.{name}": shape for name, shape in self.layer_shapes(index).items()}
        return shapes | self.output_shapes()

    @property
    def recurrent_parameters(self) -> int:
        return sum(math.prod(shape) for index in range(self.layers) for shape in self.layer_shapes(index).values())
