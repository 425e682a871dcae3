"""Linear layers, softmax, drawing a token and sums of embeddings, each in C or else in NumPy."""

import numpy as np

from charlm.arrays import Floats, Ids
from charlm.layers import compiled, reference
from charlm.layers.reference import check


class Linear:
    """`x @ weight.T + bias`. With `normalize`, each row of `x` first gets zero mean and unit variance.

    It keeps its own copy of the weights and never changes, so threads can share it.
    """

    def __init__(self, weight: Floats, bias: Floats, normalize: bool = False) -> None:
        check("weight", weight, np.float32, None, None)
        check("bias", bias, np.float32, len(weight))
        self.outputs, self._normalize = len(weight), normalize
        self.packed = None
        if (path := compiled.scan_path()) == "numpy":
            self._weight, self._bias = weight.copy(), bias.copy()
        else:
            weight, bias = (np.require(array, requirements=["C", "ALIGNED"]) for array in (weight, bias))
            self.packed = compiled.extension.pack_linear(path, weight, bias, normalize, 1)

    def __call__(self, x: Floats, threads: int = 1) -> Floats:
        """Map [rows, inputs] to a new array [rows, outputs]."""
        if self.packed is None:
            return reference.linear(self._weight, self._bias, self._normalize, x)
        x = np.ascontiguousarray(x)
        outputs = np.empty((len(x), self.outputs), np.float32)
        compiled.extension.linear_forward(self.packed, x, outputs, threads)
        return outputs


def log_softmax(logits: Floats, threads: int = 1) -> Floats:
    """Turn contiguous logits [rows, tokens] into log-probabilities in place, and return them."""
    if (path := compiled.scan_path()) == "numpy":
        reference.log_softmax(logits)
    else:
        compiled.extension.log_softmax(path, logits, threads)
    return logits


def draw(logits: Floats, temperature: float, uniform: float) -> int:
    """The index at which the cumulative softmax of `logits / temperature` passes `uniform`.

    Temperature 0 takes the largest. A logit of minus infinity is never drawn.
    """
    if (path := compiled.scan_path()) == "numpy":
        return reference.draw(logits, temperature, uniform)
    return compiled.extension.draw(path, np.ascontiguousarray(logits), temperature, uniform)


def sum_bags(table: Floats, rows: Ids, sizes: Ids, weights: Floats | None = None, threads: int = 1) -> Floats:
    """Sums [N, width] of the table's `rows` [M], in runs of these `sizes` [N]. `weights` [M] multiply the rows."""
    if (path := compiled.scan_path()) == "numpy":
        return reference.sum_bags(table, rows, sizes, weights)
    sums = np.empty((len(sizes), table.shape[1]), np.float32)
    compiled.extension.sum_bags(path, (table, rows, sizes, weights), sums, threads)
    return sums
