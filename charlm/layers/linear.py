"""The affine layer for inference."""

import numpy as np

from charlm.arrays import Floats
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
