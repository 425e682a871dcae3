from charlm.cells import reference
from charlm.cells.reference import Floats


class Linear:
    def __init__(self, weight: Floats, bias: Floats, normalize: bool = False) -> None:
        self._weight, self._bias, self._normalize = weight, bias, normalize

    def __call__(self, x: Floats, threads: int = 1) -> Floats:
        return reference.linear(self._weight, self._bias, self._normalize, x)
