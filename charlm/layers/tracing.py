"""Reading one text by a cell's equations, and keeping every state and gate on the way."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from charlm.arrays import Floats, Tensors
from charlm.layers.cells import CELLS, split
from charlm.layers.reference import ACTIVATIONS


@dataclass(frozen=True, eq=False)
class LayerTrace:
    """One layer's values after each token, all [tokens, units]. The rows are in the text's order."""

    name: str
    state: Floats  # h, the layer's output
    gates: dict[str, Floats]  # by their letters in `Cell.gates`
    memory: Floats | None  # an LSTM's c


def trace_layer(
    cell_name: str,
    weights: Tensors,
    inputs: Floats,
    state: Floats | None = None,
    backward: bool = False,
    name: str = "",
) -> LayerTrace:
    """Read `inputs` [T, I] from `state` [parts * H], or from zeros."""
    cell, hidden = CELLS[cell_name], weights["hidden_weight"].shape[1]
    projected = inputs @ weights["input_weight"].T + weights["bias"]
    if state is None:
        state = np.zeros(cell.state_parts * hidden, np.float32)
    parts: Sequence[Floats] = split(state, cell.state_parts)

    states = np.empty((cell.state_parts, len(inputs), hidden), np.float32)
    gates = np.empty((len(cell.gates), len(inputs), hidden), np.float32)
    steps = range(len(inputs))
    for step in reversed(steps) if backward else steps:
        parts, gates[:, step] = cell.trace(ACTIVATIONS, weights, projected[step], parts)
        states[:, step] = parts
    memory = states[1] if cell.state_parts > 1 else None
    return LayerTrace(name, states[0], dict(zip(cell.gates, gates, strict=True)), memory)


def trace_stack(
    cell_name: str, layers: Sequence[Tensors], inputs: Floats, state: Floats | None = None, name: str = ""
) -> list[LayerTrace]:
    """Read `inputs` [T, I] through each layer in turn, from `state` [layers, parts * H], or from zeros."""
    traces = []
    for index, weights in enumerate(layers):
        first_state = None if state is None else state[index]
        traces.append(trace_layer(cell_name, weights, inputs, first_state, name=f"{name} layer {index + 1}".strip()))
        inputs = traces[-1].state
    return traces
