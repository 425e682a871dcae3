from collections.abc import Mapping, Sequence

import numpy as np

from charlm.cells import reference
from charlm.cells.equations import CELLS
from charlm.cells.reference import Flags, Floats, Ids


class Stack:
    def __init__(self, cell: str, layers: Sequence[Mapping[str, Floats]], table: Floats | None = None) -> None:
        self._cell, self._layers, self._table = CELLS[cell], layers, table

    def start(self, rows: int) -> Floats:
        hidden = self._layers[0]["hidden_weight"].shape[1]
        return np.zeros((len(self._layers), rows, self._cell.state_parts * hidden), np.float32)

    def run(
        self, inputs: Floats | Ids, state: Floats, resets: Flags | None = None, threads: int = 1
    ) -> tuple[Floats, Floats]:
        return reference.run_stack(self._cell, self._layers, self._table, inputs, state, resets)
