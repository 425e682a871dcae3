"""The trainable encoder: recurrent layers that read each sequence in one direction, or in both."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from charlm.arrays import Ids
from charlm.layers.encoder import directions, routes
from charlm.training.nn.recurrent import RecurrentStack


class TrainableEncoder(nn.Module):
    """The twin of `layers.encoder.Encoder`. Its parameters have the names of `encoder_shapes`."""

    def __init__(self, cell: str, inputs: int, hidden: int, layers: int, bidirectional: bool) -> None:
        super().__init__()
        names = directions(bidirectional)
        self.width = len(names) * hidden
        self._bidirectional = bidirectional
        self._stacks = [
            [RecurrentStack(cell, self.width if index else inputs, hidden, 1) for _ in names] for index in range(layers)
        ]
        # Each stack has one layer. Registering that, and not the stack, keeps the weights' names short.
        self.layers = nn.ModuleList(
            nn.ModuleDict({name: stack.layers[0] for name, stack in zip(names, stacks, strict=True)})
            for stacks in self._stacks
        )

    def forward(self, inputs: Tensor, lengths: Ids, drop: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Map sequences that lie end to end, [N, I], to [N, directions * H]. `drop` is applied between layers."""
        if not len(inputs):
            return inputs.new_zeros(0, self.width)
        both_routes = [
            [torch.from_numpy(array).to(inputs.device) for array in route]
            for route in routes(lengths, self._bidirectional)
        ]
        for index, stacks in enumerate(self._stacks):
            if index and drop is not None:
                inputs = drop(inputs)
            outputs = []
            for stack, (positions, places, resets) in zip(stacks, both_routes, strict=True):
                grid = inputs.index_select(0, positions.flatten()).view(*positions.shape, -1)
                grid, _ = stack(grid, stack.start(positions.shape[1]), resets)
                outputs.append(grid.flatten(0, 1).index_select(0, places))
            inputs = torch.cat(outputs, dim=1)
        return inputs
