"""One recurrent layer in plain torch, for GPUs, for float64, and for installs with no compiler."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from charlm.layers.cells import Activations, Cell, split

_ACTIVATIONS = Activations(torch.sigmoid, torch.tanh)
_FUSED_KERNELS: dict[str, Callable[..., Any]] = {"gru": torch.gru, "lstm": torch.lstm, "rnn": torch.rnn_tanh}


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
