"""The compiled kernels as torch autograd functions, for float32 on a CPU.

Each kernel evicts the CPU caches, after which any operation of torch's takes tens of microseconds, on one thread. So
these functions reshape and allocate in NumPy, and hand torch only their results.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from charlm.arrays import Floats
from charlm.layers import Cell, compiled
from charlm.layers.ops import sum_bags

IGNORED = -100
KERNEL_THREADS: ContextVar[int | None] = ContextVar("kernel_threads", default=None)  # see `hardware.using_threads`


def kernel_threads() -> int:
    """The most threads that a compiled kernel may use: those of the run, and outside one as many as torch's."""
    return KERNEL_THREADS.get() or torch.get_num_threads()


def can_compile(*tensors: Tensor) -> bool:
    """Whether the compiled kernels are in use and can take these tensors."""
    return compiled.scan_path() != "numpy" and all(
        tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() for tensor in tensors
    )


def compiled_scan(
    cell: Cell, weights: Mapping[str, Tensor], inputs: Tensor, state: Tensor, resets: Tensor | None, ids: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Outputs [T, B, H] and the last state [B, parts * H]. With `ids`, `inputs` is the table that they index."""
    if ids is not None:
        weights = dict(weights)
        inputs = linear(inputs, weights.pop("input_weight"), weights.pop("bias"))
    arguments = cell, torch.is_grad_enabled(), resets, ids, inputs, state, *cell.in_kernel_order(weights)
    outputs, last_state = _Scan.apply(*arguments)  # type: ignore[no-untyped-call]
    return outputs, last_state


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, on the compiled matrix product where that can run."""
    if weight.ndim != 2 or not can_compile(x, weight, *([] if bias is None else [bias])):
        return functional.linear(x, weight, bias)
    outputs: Tensor = _Linear.apply(x, weight, bias)  # type: ignore[no-untyped-call]
    return outputs


def look_up(table: Tensor, ids: Tensor) -> Tensor:
    """`torch.nn.functional.embedding`."""
    if not can_compile(table):
        return functional.embedding(ids, table)
    vectors: Tensor = _LookUp.apply(table, ids)  # type: ignore[no-untyped-call]
    return vectors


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
    return tuple([None if tensor is None else np.ascontiguousarray(tensor.numpy()) for tensor in tensors])


def as_tensors(*arrays: Any) -> tuple[Any, ...]:
    return tuple([None if array is None else torch.from_numpy(array) for array in arrays])


def linear_forward(x: Floats, weight: Floats, bias: Floats | None) -> Floats:
    outputs, threads = np.empty((*x.shape[:-1], len(weight)), np.float32), kernel_threads()
    layer = compiled.extension.pack_linear(compiled.scan_path(), weight, bias, False, threads)
    compiled.extension.linear_forward(layer, *_as_rows(x, outputs), threads)  # type: ignore[call-arg]
    return outputs


def linear_backward(x: Floats, weight: Floats, d_outputs: Floats, x_learns: bool = True) -> tuple[Any, Floats, Floats]:
    """The gradients of `x`, the weight and the bias."""
    d_x, d_weight = _like(x if x_learns else None, weight)
    d_bias = np.empty(len(weight), np.float32)
    arguments: Any = (weight, *_as_rows(x, d_outputs, d_x), d_weight, d_bias, kernel_threads())
    compiled.extension.linear_backward(compiled.scan_path(), *arguments)
    return d_x, d_weight, d_bias


def _like(*arrays: Any) -> tuple[Any, ...]:
    return tuple([None if array is None else np.empty(array.shape, np.float32) for array in arrays])


def _as_rows(*arrays: Any) -> list[Any]:
    return [None if array is None else array.reshape(-1, array.shape[-1]) for array in arrays]


def _scan_forward(
    cell: Cell, keep_tape: bool, resets: Any, ids: Any, inputs: Floats, state: Floats, *weights: Any
) -> Any:
    threads, steps = kernel_threads(), len(inputs if ids is None else ids)
    layer = compiled.extension.pack_layer(compiled.scan_path(), cell.name, weights, threads)
    outputs = np.empty((steps, len(state), state.shape[-1] // cell.state_parts), np.float32)
    last_state = np.empty_like(state)
    tape = compiled.extension.scan_forward(layer, inputs, ids, resets, state, outputs, last_state, threads, keep_tape)
    return outputs, last_state, tape


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cell: Cell, keep_tape: bool, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        ctx.cell, ctx.arrays = cell, as_arrays(*tensors)
        outputs, last_state, ctx.tape = _scan_forward(cell, keep_tape, *ctx.arrays)
        return as_tensors(outputs, last_state)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, d_last_state: Tensor) -> tuple[Tensor | None, ...]:
        # The backward scan overwrites its tape, so a second pass through a retained graph has to record another.
        tape, ctx.tape = ctx.tape or _scan_forward(ctx.cell, True, *ctx.arrays)[2], None
        gradients = _like(*ctx.arrays[2:])
        arguments: Any = (ctx.arrays[4:], *as_arrays(d_outputs, d_last_state), *gradients[:2], gradients[2:])
        compiled.extension.scan_backward(tape, *arguments, kernel_threads())  # type: ignore[call-arg]
        return None, None, None, None, *as_tensors(*gradients)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *x_weight_bias: Tensor | None) -> Tensor:
        ctx.arrays = as_arrays(*x_weight_bias)
        return torch.from_numpy(linear_forward(*ctx.arrays))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.arrays
        d_x, d_weight, d_bias = linear_backward(x, weight, as_arrays(d_outputs)[0], ctx.needs_input_grad[0])
        return as_tensors(d_x, d_weight, None if bias is None else d_bias)


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> Tensor:
        ctx.entries, ctx.ids = table.shape[0], ids.numpy()
        return torch.from_numpy(table.numpy().take(ctx.ids, axis=0))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_vectors: Tensor) -> tuple[Tensor, None]:
        ids, (rows,) = ctx.ids.ravel(), _as_rows(*as_arrays(d_vectors))
        order, counts = ids.argsort(kind="stable"), np.bincount(ids, minlength=ctx.entries)
        return torch.from_numpy(sum_bags(rows, order, counts, threads=kernel_threads())), None


def _normalize(x: Floats, mask: Floats | None, d_outputs: Floats | None = None) -> Tensor:
    out = np.empty_like(x)
    arguments: Any = (compiled.scan_path(), *_as_rows(x, mask, d_outputs, out), kernel_threads())
    compiled.extension.layer_norm(*arguments)
    return torch.from_numpy(out)


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor | None) -> Tensor:
        ctx.arrays = as_arrays(x, mask)
        return _normalize(*ctx.arrays)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor, None]:
        return _normalize(*ctx.arrays, *as_arrays(d_outputs)), None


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
