"""Recurrent layers in torch: their first weights, a stack of them, and the bidirectional encoder."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from charlm.arrays import Floats, Ids
from charlm.layers.cells import CELLS, Activations, Cell, split
from charlm.layers.encoder import directions, routes
from charlm.training.nn.compiled_scan import can_compile, compiled_scan, look_up

_ACTIVATIONS = Activations(torch.sigmoid, torch.tanh)
_FUSED_KERNELS: dict[str, Callable[..., Any]] = {"gru": torch.gru, "lstm": torch.lstm, "rnn": torch.rnn_tanh}
_SLOW_SHARE = 0.25
_LONGEST_SPAN = 30  # tokens

# The gates that decide what a unit keeps: 1 where a larger bias keeps more, and -1 where it keeps less.
_KEEPING_GATES = {
    "gru": {"z": 1},
    "gru-original": {"z": -1},
    "gru-simple": {"z": -1},
    "lstm": {"f": 1, "i": -1},
    "lstm-peephole": {"f": 1, "i": -1},
}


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
        ids: Tensor | None = None,
        weight_masks: Sequence[Tensor] | None = None,
        between_masks: Sequence[Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Map `inputs` [T, B, I] to outputs [T, B, H] and the last state. No random number is drawn.

        Where `resets` [T, B] is true the state is zeroed before that step. `weight_masks` multiply each layer's
        hidden weight, and `between_masks` the vectors between layers. With `ids` [T, B], `inputs` is a table [V, I]
        of embeddings, and a small one saves work: each entry's input product is computed only once.
        """
        last_states = []
        for index, (layer, first_state) in enumerate(zip(self.layers, state, strict=True)):
            weights: dict[str, Tensor] = dict(layer.named_parameters())
            if weight_masks is not None:
                weights["hidden_weight"] = weights["hidden_weight"] * weight_masks[index]
            if between_masks is not None and index:
                inputs = inputs * between_masks[index - 1]
            if can_compile(inputs, first_state, *weights.values()):
                inputs, last_state = compiled_scan(self.cell, weights, inputs, first_state, resets, ids)
            else:
                vectors = inputs if ids is None else look_up(inputs, ids)
                inputs, last_state = torch_scan(self.cell, weights, vectors, first_state, resets)
            last_states.append(last_state)
            ids = None
        return inputs, torch.stack(last_states) if index else last_state[None]


def torch_scan(
    cell: Cell, weights: Mapping[str, Tensor], inputs: Tensor, state: Tensor, resets: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Outputs [T, B, H] and the last state [B, parts * H]."""
    if cell.name not in _FUSED_KERNELS:
        return _step_by_step(cell, weights, inputs, state, resets)
    if resets is not None:
        if resets[1:].any():
            return _fused_segments(cell, weights, inputs, state, resets)
        state = state.masked_fill(resets[0, :, None], 0)
    return _fused(cell, weights, inputs, state)


def _step_by_step(
    cell: Cell, weights: Mapping[str, Tensor], inputs: Tensor, state: Tensor, resets: Tensor | None
) -> tuple[Tensor, Tensor]:
    parts: Sequence[Tensor] = split(state, cell.state_parts)
    outputs = []
    for step, projected in enumerate(functional.linear(inputs, weights["input_weight"], weights["bias"])):
        if resets is not None:
            parts = [part.masked_fill(resets[step, :, None], 0) for part in parts]
        parts = cell.step(_ACTIVATIONS, weights, projected, parts)
        outputs.append(parts[0])
    return torch.stack(outputs), torch.cat(list(parts), dim=1)


def _fused(
    cell: Cell, weights: Mapping[str, Tensor], inputs: Tensor, state: Tensor, batch_sizes: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Call torch's kernel, on a packed sequence if `batch_sizes` is given."""
    hidden_bias = torch.zeros_like(weights["bias"])
    if (candidate_bias := weights.get("candidate_bias")) is not None:
        hidden_bias = torch.cat([hidden_bias[len(candidate_bias) :], candidate_bias])
    # cuDNN warns unless the four weights are consecutive views of one buffer.
    separate = [weights["input_weight"], weights["hidden_weight"], weights["bias"], hidden_bias]
    pieces = torch.cat([weight.flatten() for weight in separate]).split([weight.numel() for weight in separate])
    views = [piece.view_as(weight) for piece, weight in zip(pieces, separate, strict=True)]

    parts = [part[None].contiguous() for part in split(state, cell.state_parts)]
    first = parts if len(parts) > 1 else parts[0]
    options = {"has_biases": True, "num_layers": 1, "dropout": 0.0, "bidirectional": False}
    kernel = _FUSED_KERNELS[cell.name]
    if batch_sizes is None:
        outputs, *last = kernel(inputs, first, views, train=torch.is_grad_enabled(), batch_first=False, **options)
    else:
        outputs, *last = kernel(inputs, batch_sizes, first, views, train=torch.is_grad_enabled(), **options)
    return outputs, torch.cat(last, dim=2)[0]


def _fused_segments(
    cell: Cell, weights: Mapping[str, Tensor], inputs: Tensor, state: Tensor, resets: Tensor
) -> tuple[Tensor, Tensor]:
    """Torch's kernels cannot reset, so cut the rows at their resets and run the segments as one packed batch."""
    steps, rows = resets.shape
    begins = resets.T.cpu().clone(memory_format=torch.contiguous_format)
    begins[:, 0] = True
    segment = begins.flatten().cumsum(0).view(rows, steps).T - 1
    age = torch.arange(steps)[:, None] - (begins * torch.arange(steps)).cummax(1).values.T
    # A packed batch holds every segment's first step, then every second step, and so on, the longest segment first.
    rank = segment.flatten().bincount().argsort(descending=True, stable=True).argsort()[segment]
    batch_sizes = age.flatten().bincount()
    position = ((batch_sizes.cumsum(0) - batch_sizes)[age] + rank).flatten().to(inputs.device)
    rank = rank.to(inputs.device)

    first = state.new_zeros(int(batch_sizes[0]), state.shape[1])
    first = first.index_copy(0, rank[0], state.masked_fill(resets[0, :, None], 0))
    packed = inputs.flatten(0, 1).index_select(0, position.argsort())
    outputs, last = _fused(cell, weights, packed, first, batch_sizes)
    return outputs.index_select(0, position).view(steps, rows, -1), last.index_select(0, rank[-1])


def initial_layer(cell_name: str, inputs: int, hidden: int, random: np.random.Generator) -> dict[str, Floats]:
    """One layer's weights, by the names of `Cell.weight_shapes`.

    With no bias a unit forgets half of its value at each token, so no gradient reaches far enough back to teach it
    otherwise. Some units therefore start slow, each a running mean over its own span. Slowing all of them would
    cost ordinary text, which is mostly predicted from the last few tokens.
    """
    cell = CELLS[cell_name]
    weights = {}
    for name, shape in cell.weight_shapes(inputs, hidden).items():
        if name.endswith("weight"):
            weights[name] = (2 * random.random(shape, np.float32) - 1) * np.float32(shape[1] ** -0.5)
        else:
            weights[name] = np.zeros(shape, np.float32)

    spans = np.linspace(_LONGEST_SPAN, 1, round(_SLOW_SHARE * hidden))
    bias_by_gate = weights["bias"].reshape(len(cell.gates), hidden)
    for gate, sign in _KEEPING_GATES.get(cell_name, {}).items():
        bias_by_gate[cell.gates.index(gate), : len(spans)] = sign * np.log(spans)
    return weights


class TrainableEncoder(nn.Module):
    """The trainable version of `layers.encoder.Encoder`. Its parameters have the names of `encoder_shapes`."""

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
