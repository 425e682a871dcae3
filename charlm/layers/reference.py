"""The kernels in NumPy: the reference for the compiled ones, and the fallback without them.

Each takes the arguments of its compiled version, and refuses the same ones.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Flags, Floats, Ids
from charlm.layers.cells import Activations, Cell, split

LAYER_NORM_EPSILON = 1e-5
# The sigmoid is written through tanh, which cannot overflow.
ACTIVATIONS = Activations(sigmoid=lambda x: 0.5 * np.tanh(0.5 * x) + 0.5, tanh=np.tanh)


def check(name: str, array: NDArray[Any], dtype: type, *shape: int | None) -> None:
    """Refuse an array of another dtype or shape. An axis given as None may have any length."""
    if array.dtype != dtype:
        raise TypeError(f"{name} must be {np.dtype(dtype).name}")
    if array.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True)):
        raise ValueError(f"{name} has the wrong shape")


def look_up(table: Floats, ids: NDArray[Any]) -> Floats:
    """The table's rows for ids [T, B]."""
    check("ids", ids, np.int64, None, None)
    # Read as unsigned, a negative id is too large as well.
    if ids.size and ids.view(np.uint64).max() >= len(table):
        raise ValueError("an id is outside the table")
    return table.take(ids, axis=0)


def run_stack(
    cell: Cell,
    layers: Sequence[Mapping[str, Floats]],
    table: Floats | None,
    inputs: Floats | Ids,
    state: Floats,
    resets: Flags | None,
) -> tuple[Floats, Floats]:
    """Scan every layer in turn, and return the last one's outputs and the new state."""
    if table is None:
        check("inputs", inputs, np.float32, None, None, layers[0]["input_weight"].shape[1])
        outputs = np.asarray(inputs, np.float32)
    else:
        outputs = look_up(table, inputs)
    steps, rows = inputs.shape[:2]
    hidden = layers[0]["hidden_weight"].shape[1]
    check("state", state, np.float32, len(layers), rows, cell.state_parts * hidden)
    if resets is not None:
        check("resets", resets, np.bool_, steps, rows)

    last_state = np.empty(state.shape, np.float32)
    for index, weights in enumerate(layers):
        projected = linear(weights["input_weight"], weights["bias"], False, outputs.reshape(-1, outputs.shape[2]))
        projected = projected.reshape(steps, rows, len(weights["bias"]))
        outputs = np.empty((steps, rows, hidden), np.float32)
        parts: Sequence[Floats] = split(state[index], cell.state_parts)
        for step in range(steps):
            if resets is not None:
                parts = [np.where(resets[step, :, None], np.float32(0), part) for part in parts]
            parts = cell.step(ACTIVATIONS, weights, projected[step], parts)
            outputs[step] = parts[0]
        last_state[index] = np.concatenate(parts, axis=1)
    return outputs, last_state


def linear(weight: Floats, bias: Floats, normalize: bool, inputs: Floats) -> Floats:
    check("inputs", inputs, np.float32, None, weight.shape[1])
    if normalize:
        centred = inputs - inputs.mean(axis=1, keepdims=True, dtype=np.float64)
        inputs = (centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + LAYER_NORM_EPSILON)).astype(np.float32)
    outputs: Floats = inputs @ weight.T
    outputs += bias
    return outputs


def sum_bags(table: Floats, rows: Ids, sizes: Ids, weights: Floats | None) -> Floats:
    check("table", table, np.float32, None, None)
    check("sizes", sizes, np.int64, None)
    vectors = look_up(table, rows[None])[0]
    if (sizes < 0).any() or sizes.sum() != len(rows):
        raise ValueError("the sizes must add up to the number of rows")
    if weights is not None:
        check("weights", weights, np.float32, len(rows))
        vectors *= weights[:, None]
    sums, filled = np.zeros((len(sizes), table.shape[1]), np.float32), sizes > 0
    sums[filled] = np.add.reduceat(vectors, (sizes.cumsum() - sizes)[filled])
    return sums


def log_softmax(logits: Floats) -> None:
    check("logits", logits, np.float32, None, None)
    if not logits.flags.c_contiguous:
        raise ValueError("logits must be contiguous")
    if logits.size:
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))


def draw(logits: Floats, temperature: float, uniform: float) -> int:
    check("logits", logits, np.float32, None)
    if not (0 <= temperature < math.inf and 0 <= uniform <= 1):
        raise ValueError("temperature must be finite and not negative, and uniform between 0 and 1")
    if not logits.size or not np.isfinite(peak := logits.max()):
        raise ValueError("logits must have a finite maximum and no NaN")
    if temperature == 0:
        return int(logits.argmax())
    with np.errstate(over="ignore"):
        cumulative = np.exp((logits.astype(np.float64) - peak) / temperature).cumsum()
    # Staying below the total keeps uniform = 1 off any impossible entries at the end.
    target = min(uniform * cumulative[-1], math.nextafter(cumulative[-1], 0))
    return int(cumulative.searchsorted(target, side="right"))
