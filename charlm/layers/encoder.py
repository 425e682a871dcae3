"""The encoder for inference: recurrent layers that read each sequence in one direction, or in both."""

import heapq
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from charlm.arrays import Flags, Floats, Ids
from charlm.layers.cells import CELLS
from charlm.layers.stack import Stack
from charlm.layers.tracing import LayerTrace, trace_layer

_ENOUGH_ROWS = 64


def directions(bidirectional: bool) -> tuple[str, ...]:
    """The directions' names, in the order of their outputs."""
    return ("rightward", "leftward") if bidirectional else ("rightward",)


def encoder_shapes(cell: str, inputs: int, hidden: int, layers: int, bidirectional: bool) -> dict[str, tuple[int, ...]]:
    """The name and shape of each weight. A layer reads both directions of the layer below it."""
    width = len(directions(bidirectional)) * hidden
    return {
        f"layers.{index}.{direction}.{name}": shape
        for index in range(layers)
        for direction in directions(bidirectional)
        for name, shape in CELLS[cell].weight_shapes(width if index else inputs, hidden).items()
    }


class Route(NamedTuple):
    """How N positions go into the scan's grid of steps and rows, and come out again."""

    positions: Ids  # [T, B], the position read at each place of the grid; any, after a row's last sequence
    places: Ids  # [N], each position's place in the flattened grid
    resets: Flags  # [T, B], true where a sequence starts


def routes(lengths: Ids, bidirectional: bool) -> list[Route]:
    """Pack sequences that lie end to end into rows, with little padding: one route for each direction."""
    rows, first_steps = _pack(lengths)
    shape = int((first_steps + lengths).max()), int(rows.max()) + 1
    resets = np.zeros(shape, np.bool_)
    resets[first_steps[lengths > 0], rows[lengths > 0]] = True
    everyone = np.arange(lengths.sum())
    from_start = everyone - np.repeat(lengths.cumsum() - lengths, lengths)
    from_end = np.repeat(lengths - 1, lengths) - from_start
    first_places = np.repeat(first_steps * shape[1] + rows, lengths)
    found = []
    for steps in (from_start, from_end) if bidirectional else (from_start,):
        places = first_places + steps * shape[1]
        positions = np.zeros(resets.size, np.int64)
        positions[places] = everyone
        found.append(Route(positions.reshape(shape), places, resets))
    return found


def _pack(lengths: Ids) -> tuple[Ids, Ids]:
    """Each sequence's row and first step. From the longest down, each joins the emptiest row if it fits there."""
    room = max(int(lengths.max()), int(lengths.sum()) // _ENOUGH_ROWS)
    order = np.argsort(-lengths, kind="stable")
    filled = [(0, 0)]  # a heap of each row's steps and number
    spots = []
    for length in lengths[order].tolist():
        if filled[0][0] + length > room:
            heapq.heappush(filled, (0, len(filled)))
        steps, row = filled[0]
        heapq.heapreplace(filled, (steps + length, row))
        spots.append((row, steps))
    rows, first_steps = np.array(spots, np.int64)[np.argsort(order)].T
    return rows, first_steps


class Encoder:
    """Takes the weights that `encoder_shapes` names, each after `prefix`. It never changes, so threads can share it."""

    def __init__(
        self, cell: str, layers: int, bidirectional: bool, weights: Mapping[str, Floats], prefix: str = "encoder."
    ) -> None:
        def own(path: str) -> dict[str, Floats]:
            return {name: weights[path + name] for name in CELLS[cell].weight_shapes(1, 1)}

        names = directions(bidirectional)
        self._cell, self._bidirectional = cell, bidirectional
        self._weights = [{name: own(f"{prefix}layers.{index}.{name}.") for name in names} for index in range(layers)]
        self._layers = [[Stack(cell, [each]) for each in layer.values()] for layer in self._weights]
        self.width: int = len(names) * weights[f"{prefix}layers.0.rightward.hidden_weight"].shape[1]

    def __call__(self, inputs: Floats, lengths: Ids, threads: int = 1) -> Floats:
        """Map sequences that lie end to end, [N, I], to [N, directions * H]. A length may be zero."""
        if not len(inputs):
            return np.zeros((0, self.width), np.float32)
        both_routes = routes(lengths, self._bidirectional)
        for stacks in self._layers:
            outputs = []
            for stack, (positions, places, resets) in zip(stacks, both_routes, strict=True):
                grid, _ = stack.run(inputs[positions], stack.start(positions.shape[1]), resets, threads)
                outputs.append(grid.reshape(positions.size, -1)[places])
            inputs = np.concatenate(outputs, axis=1)
        return inputs

    def trace(self, inputs: Floats) -> list[LayerTrace]:
        """What each layer did in each direction, on one sequence [T, I]."""
        traces: list[LayerTrace] = []
        for number, layer in enumerate(self._weights, 1):
            traces += [
                trace_layer(self._cell, weights, inputs, backward=name == "leftward", name=f"layer {number}, {name}")
                for name, weights in layer.items()
            ]
            inputs = np.concatenate([trace.state for trace in traces[-len(layer) :]], axis=1)
        return traces
