"""The trainable recurrent stack: vectors and a state in, vectors and a state out."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from charlm.layers import CELLS
from charlm.training.nn.compiled_scan import can_compile, compiled_scan
from charlm.training.nn.torch_scan import torch_scan


class RecurrentStack(nn.Module):
    """Layers of one cell. Parameters are named `layers.{index}.{name}`, with the names of `Cell.weight_shapes`."""

    def __init__(self, cell: str, inputs: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.cell = CELLS[cell]
        self.hidden = hidden
        self.layers = nn.ModuleList(self._new_layer(hidden if index else inputs) for index in range(layers))

    def _new_layer(self, inputs: int) -> nn.Module:
        layer = nn.Module()
        bound = self.hidden**-0.5
        for name, shape in self.cell.weight_shapes(inputs, self.hidden).items():
            layer.register_parameter(name, nn.Parameter(torch.empty(shape).uniform_(-bound, bound)))
        return layer

    def start(self, rows: int) -> Tensor:
        """The zero state, [layers, rows, parts * hidden]."""
        return next(self.parameters()).new_zeros(len(self.layers), rows, self.cell.state_parts * self.hidden)

    def forward(
        self,
        inputs: Tensor,
        state: Tensor,
        resets: Tensor | None = None,
        *,
        weight_masks: Sequence[Tensor] | None = None,
        between_masks: Sequence[Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Map `inputs` [T, B, I] to outputs [T, B, H] and the last state. No random number is drawn.

        Where `resets` [T, B] is true the state is zeroed before that step. `weight_masks` multiply each layer's
        hidden weight, and `between_masks` the vectors between layers.
        """
        last_states = []
        for index, (layer, first_state) in enumerate(zip(self.layers, state, strict=True)):
            weights: dict[str, Tensor] = dict(layer.named_parameters())
            if weight_masks is not None:
                weights["hidden_weight"] = weights["hidden_weight"] * weight_masks[index]
            if between_masks is not None and index:
                inputs = inputs * between_masks[index - 1]
            scan = compiled_scan if can_compile(inputs, first_state, *weights.values()) else torch_scan
            inputs, last_state = scan(self.cell, weights, inputs, first_state, resets)
            last_states.append(last_state)
        return inputs, torch.stack(last_states) if index else last_state[None]
