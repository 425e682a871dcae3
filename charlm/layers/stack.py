"""A stack of recurrent layers, over a batch of sequences or one token at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from charlm.arrays import Flags, Floats, Ids
from charlm.layers import compiled, reference
from charlm.layers.cells import CELLS
from charlm.layers.ops import Linear, log_softmax
from charlm.layers.reference import check

# The input product of every entry is computed beforehand only for a table whose products fit in this many floats.
MAX_PRODUCT_FLOATS = 1 << 21


class Stack:
    """Layers of one cell, each with the weights of `Cell.weight_shapes`. With an embedding `table` it takes ids.

    It keeps its own copy of the weights and never changes, so threads can share it.
    """

    def __init__(self, cell: str, layers: Sequence[Mapping[str, Floats]], table: Floats | None = None) -> None:
        self._cell, self._depth = CELLS[cell], len(layers)
        self._hidden = layers[0]["hidden_weight"].shape[-1]
        inputs = layers[0]["input_weight"].shape[-1]
        for index, weights in enumerate(layers):
            for name, shape in self._cell.weight_shapes(self._hidden if index else inputs, self._hidden).items():
                check(name, weights[name], np.float32, *shape)
        if table is not None:
            check("table", table, np.float32, None, inputs)

        path, first = compiled.scan_path(), layers[0]
        self._products = self._table = None
        if table is not None and path != "numpy" and len(table) * len(first["bias"]) <= MAX_PRODUCT_FLOATS:
            self._products = Linear(first["input_weight"], first["bias"])(table.copy())
            layers = [{name: first[name] for name in first.keys() - {"input_weight", "bias"}}, *layers[1:]]
        elif table is not None:
            self._table = table.copy()

        self._layers, self.packed = [], []
        for weights in layers:
            copies = {name: weight.copy() for name, weight in weights.items()}
            if path == "numpy":
                self._layers.append(copies)
            else:
                self.packed.append(compiled.extension.pack_layer(path, cell, self._cell.in_kernel_order(copies), 1))

    @property
    def first_inputs(self) -> Floats | None:
        """For each id, what the first layer takes: its vector or its input product. None for a stack of vectors."""
        return self._table if self._products is None else self._products

    def start(self, rows: int) -> Floats:
        """The zero state, [layers, rows, parts * hidden]."""
        return np.zeros((self._depth, rows, self._cell.state_parts * self._hidden), np.float32)

    def run(
        self, inputs: Floats | Ids, state: Floats, resets: Flags | None = None, threads: int = 1
    ) -> tuple[Floats, Floats]:
        """Map vectors [T, B, I], or ids [T, B], to new arrays of outputs [T, B, H] and of the last state.

        Where `resets` [T, B] is true the state is zeroed before that step.
        """
        if not self.packed:
            return reference.run_stack(self._cell, self._layers, self._table, inputs, state, resets)
        if state.ndim != 3 or len(state) != self._depth:
            raise ValueError("state has the wrong shape")
        vectors: Any = np.ascontiguousarray(inputs)
        ids = None
        if self._products is not None:
            vectors, ids = self._products, vectors
        elif self._table is not None:
            vectors = reference.look_up(self._table, inputs)
        if resets is not None:
            resets = np.ascontiguousarray(resets)

        state, last_state = np.ascontiguousarray(state), np.empty(state.shape, np.float32)
        for index, layer in enumerate(self.packed):
            outputs = np.empty((*inputs.shape[:2], self._hidden), np.float32)
            compiled.extension.scan_forward(
                layer, vectors, ids, resets, state[index], outputs, last_state[index], threads, False
            )
            vectors, ids = outputs, None
        return outputs, last_state


class Stepper:
    """Takes one row through a stack, a head of linear layers and `log_softmax`, in one compiled call for each token.

    It starts from a copy of `state` [layers, 1, parts * hidden]. Each step changes it, so threads cannot share one.
    """

    def __init__(self, stack: Stack, head: Sequence[Linear], state: Floats) -> None:
        self._stack, self._head, self._state = stack, head, state.copy()
        self._packed_stack = tuple(stack.packed)
        self._packed_head = tuple(layer.packed for layer in head if layer.packed is not None)
        self._table = stack.first_inputs
        self._tokens = head[-1].outputs

    @property
    def state(self) -> Floats:
        """A copy of the state after the last step."""
        return self._state.copy()

    def step(self, token: int | Floats, softmax: bool = True) -> Floats:
        """Read an id, or a vector [I] if the stack has no table, and give a new array of log-probabilities [V].

        Without `softmax` it gives the head's outputs as they are.
        """
        if not self._packed_stack:
            outputs, self._state = self._stack.run(np.asarray(token)[None, None], self._state)
            logits = outputs[0]
            for layer in self._head:
                logits = layer(logits)
            return (log_softmax(logits) if softmax else logits).ravel()
        inputs, index = (np.ascontiguousarray(token)[None], 0) if self._table is None else (self._table, int(token))
        log_probs = np.empty(self._tokens, np.float32)
        compiled.extension.step(self._packed_stack, self._packed_head, inputs, index, self._state, log_probs, softmax)
        return log_probs

    def counted_step(self, vectors: Floats, row: int, counts: tuple[Any, ...], end: int, reach: int) -> Floats:
        """`step` on `vectors[row]`, with the counts of an `InputStream`. It needs the compiled kernels."""
        log_probs, stack, head = np.empty(self._tokens, np.float32), self._packed_stack, self._packed_head
        compiled.extension.step(stack, head, vectors, row, self._state, log_probs, True, counts, end, reach)
        return log_probs

    def damped_step(self, counted: tuple[Any, ...], damping: float, sure: float) -> tuple[Floats, Floats]:
        """`counted_step(*counted)`, and a copy less `damping` times the cache's boost, unless one is over `sure`."""
        log_probs, damped = np.empty(self._tokens, np.float32), np.empty(self._tokens, np.float32)
        (vectors, row, counts, end, reach), stack, head = counted, self._packed_stack, self._packed_head
        compiled.extension.step(
            stack, head, vectors, row, self._state, log_probs, True, counts, end, reach, damped, damping, sure
        )
        return log_probs, damped
