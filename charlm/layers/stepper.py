"""One stream of tokens, for sampling, where calling each kernel in turn would take as long as the arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from charlm.arrays import Floats
from charlm.layers import compiled
from charlm.layers.linear import Linear
from charlm.layers.softmax import log_softmax
from charlm.layers.stack import Stack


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
        """`counted_step(*counted)`, and the same less `damping` times the cache's boost unless one is above `sure`."""
        log_probs, damped = np.empty(self._tokens, np.float32), np.empty(self._tokens, np.float32)
        (vectors, row, counts, end, reach), stack, head = counted, self._packed_stack, self._packed_head
        try:
            compiled.extension.step(
                stack, head, vectors, row, self._state, log_probs, True, counts, end, reach, damped, damping, sure
            )
        except TypeError:  # a stale build of the extension
            log_probs = damped = self.counted_step(*counted)
        return log_probs, damped
