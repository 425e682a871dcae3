"""The compiled kernels as torch autograd functions, for float32 on a CPU."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from charlm.layers import Cell, compiled
from charlm.training.threads import kernel_threads

IGNORED = -100


def can_compile(*tensors: Tensor) -> bool:
    """Whether the compiled kernels are in use and can take these tensors."""
    return compiled.scan_path() != "numpy" and all(
        tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() for tensor in tensors
    )


def compiled_scan(
    cell: Cell, weights: Mapping[str, Tensor], inputs: Tensor, state: Tensor, resets: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Outputs [T, B, H] and the last state [B, parts * H]."""
    ordered = cell.in_kernel_order(weights)
    if not torch.is_grad_enabled():
        return _scan_forward(cell, False, resets, inputs, state, *ordered)[:2]
    outputs, last_state = _Scan.apply(cell, resets, inputs, state, *ordered)  # type: ignore[no-untyped-call]
    return outputs, last_state


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, on the compiled matrix product where that can run."""
    if x.ndim < 2 or weight.ndim != 2 or not can_compile(x, weight, *([] if bias is None else [bias])):
        return functional.linear(x, weight, bias)
    outputs: Tensor = _Linear.apply(x.flatten(0, -2), weight, bias)  # type: ignore[no-untyped-call]
    return outputs if x.ndim == 2 else outputs.unflatten(0, x.shape[:-1])


def layer_norm(x: Tensor, mask: Tensor | None = None) -> Tensor:
    """Zero mean and unit variance along the last axis, then times a dropout `mask`, which gets no gradient."""
    if can_compile(x) and (mask is None or can_compile(mask)):
        outputs: Tensor = _LayerNorm.apply(x, None if mask is None else mask.expand_as(x))  # type: ignore[no-untyped-call]
        return outputs
    outputs = functional.layer_norm(x, x.shape[-1:])
    return outputs if mask is None else outputs * mask


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """The mean loss of `logits` [N, V] on `targets` [N]. Rows whose target is `IGNORED` do not count."""
    if not can_compile(logits):
        return functional.cross_entropy(logits, targets, ignore_index=IGNORED, label_smoothing=smoothing)
    loss: Tensor = _CrossEntropy.apply(logits, targets, smoothing)  # type: ignore[no-untyped-call]
    return loss


def as_arrays(*tensors: Tensor | None) -> tuple[Any, ...]:
    """NumPy arrays that share the memory of those tensors that are contiguous. None may be recording gradients."""
    return tuple([None if tensor is None else tensor.contiguous().numpy() for tensor in tensors])


def _like(*tensors: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple([None if tensor is None else tensor.new_empty(tensor.shape) for tensor in tensors])


def _scan_forward(
    cell: Cell,
    keep_tape: bool,
    resets: Tensor | None,
    inputs: Tensor,
    state: Tensor,
    *weights: Tensor | None,
) -> tuple[Tensor, Tensor, Any]:
    threads = kernel_threads()
    layer = compiled.extension.pack_layer(compiled.scan_path(), cell.name, as_arrays(*weights), threads)
    outputs = state.new_empty(*inputs.shape[:2], state.shape[-1] // cell.state_parts)
    last_state = state.new_empty(state.shape)
    arguments: Any = (layer, *as_arrays(inputs, None, resets, state, outputs, last_state), threads, keep_tape)
    return outputs, last_state, compiled.extension.scan_forward(*arguments)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cell: Cell, *arguments: Any) -> tuple[Tensor, Tensor]:
        ctx.cell = cell
        ctx.save_for_backward(*arguments)
        outputs, last_state, ctx.tape = _scan_forward(cell, True, *arguments)
        return outputs, last_state

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, d_last_state: Tensor) -> tuple[Tensor | None, ...]:
        _, inputs, state, *weights = arguments = ctx.saved_tensors
        # The backward scan overwrites its tape, so a second pass through a retained graph has to record another.
        tape, ctx.tape = ctx.tape or _scan_forward(ctx.cell, True, *arguments)[2], None
        gradients, d_weights = _like(inputs, state), _like(*weights)
        arrays: tuple[Any, Any, Any, Any] = as_arrays(d_outputs, d_last_state, *gradients)
        compiled.extension.scan_backward(tape, as_arrays(*weights), *arrays, as_arrays(*d_weights), kernel_threads())
        return None, None, *gradients, *d_weights


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        outputs, threads = x.new_empty(len(x), len(weight)), kernel_threads()
        x_array, weight_array, bias_array = as_arrays(x, weight, bias)
        layer = compiled.extension.pack_linear(compiled.scan_path(), weight_array, bias_array, False, threads)
        compiled.extension.linear_forward(layer, x_array, outputs.numpy(), threads)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        gradients = (*_like(x, weight), weight.new_empty(len(weight)))
        arguments: Any = (compiled.scan_path(), *as_arrays(weight, x, d_outputs, *gradients), kernel_threads())
        compiled.extension.linear_backward(*arguments)
        return tuple(value if needed else None for value, needed in zip(gradients, ctx.needs_input_grad, strict=True))


def _normalize(x: Tensor, mask: Tensor | None, d_outputs: Tensor | None) -> Tensor:
    out = x.new_empty(x.shape)
    rows: Any = [None if each is None else each.reshape(-1, x.shape[-1]) for each in as_arrays(x, mask, d_outputs, out)]
    arguments: Any = (compiled.scan_path(), *rows, kernel_threads())
    compiled.extension.layer_norm(*arguments)
    return out


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, mask)
        return _normalize(x, mask, None)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor, None]:
        x, mask = ctx.saved_tensors
        return _normalize(x, mask, d_outputs), None


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        ctx.gradient = logits.new_empty(logits.shape)
        arguments: Any = (compiled.scan_path(), *as_arrays(logits, targets, ctx.gradient), smoothing, kernel_threads())
        return torch.from_numpy(np.array(compiled.extension.cross_entropy(*arguments), np.float32))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor, None, None]:
        return ctx.gradient if d_loss.item() == 1 else ctx.gradient * d_loss, None, None
