"""The weights that a recurrent layer starts from."""

import numpy as np

from charlm.arrays import Floats
from charlm.layers.cells import CELLS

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
