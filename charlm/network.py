"""The forward pass on NumPy arrays. The state goes in and comes out, so a network never changes."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from charlm.architecture import Architecture
from charlm.cells import Linear, Stack, Stepper, log_softmax
from charlm.cells.reference import Floats, Ids
from charlm.ngrams import NgramIndex
from charlm.tokenizers import EOS

Tensors: TypeAlias = Mapping[str, NDArray[Any]]


class State(NamedTuple):
    """What a batch of rows has read so far."""

    recurrent: Floats  # [layers, rows, parts * hidden]
    history: Ids  # [context, rows]: the last ids, oldest first, for the n-grams

    def select(self, rows: Ids) -> "State":
        return State(self.recurrent.take(rows, axis=1), self.history.take(rows, axis=1))


class Network:
    """Every sequence begins by reading EOS in the `start` state."""

    def __init__(self, architecture: Architecture, tensors: Tensors) -> None:
        self.architecture, self.tensors = architecture, tensors
        self.ngrams = None
        if architecture.ngram_orders:
            self.ngrams = NgramIndex(architecture.ngram_orders, tensors["ngram_keys"], architecture.ngram_slots)
        layers = [
            {name: tensors[f"layers.{index}.{name}"] for name in architecture.layer_shapes(index)}
            for index in range(architecture.layers)
        ]
        self._stack = Stack(architecture.cell, layers, None if self.ngrams else tensors["embedding"])
        if architecture.tied:
            self._head = [
                Linear(tensors["projection_weight"], tensors["projection_bias"], normalize=True),
                Linear(tensors["embedding"], tensors["output_bias"]),
            ]
        else:
            self._head = [Linear(tensors["output_weight"], tensors["output_bias"], normalize=True)]

    def start(self, rows: int = 1) -> State:
        context = self.ngrams.context if self.ngrams else 0
        return State(self._stack.start(rows), np.full((context, rows), EOS, np.int64))

    def read(self, ids: Ids, state: State, threads: int = 1) -> tuple[Floats, State]:
        """The last layer's outputs [T, B, H] after each of `ids` [T, B], and the new state."""
        inputs, history = self.embed(ids, state.history) if self.ngrams else (ids, state.history)
        outputs, recurrent = self._stack.run(inputs, state.recurrent, None, threads)
        return outputs, State(recurrent, history)

    def embed(self, ids: Ids, history: Ids) -> tuple[Floats, Ids]:
        """The stack's input vectors [T, B, E], and the new history."""
        vectors = self.tensors["embedding"].take(ids, axis=0)
        if self.ngrams:
            window = np.concatenate([history, ids])
            for rows in self.ngrams.rows(window):
                vectors += self.tensors["ngram_vectors"].take(rows, axis=0)
            history = window[len(ids) :]
        return vectors, history

    def log_probs(self, outputs: Floats, threads: int = 1) -> Floats:
        """The next token's log probabilities [N, V], from outputs [N, H]."""
        for layer in self._head:
            outputs = layer(outputs, threads)
        return log_softmax(outputs, threads)


class Stream:
    """One row, advanced a token at a time with as little overhead as can be. It starts from a copy of `state`."""

    def __init__(self, network: Network, state: State) -> None:
        self._stepper = Stepper(network._stack, network._head, state.recurrent)
        self._ngrams, self._tensors = network.ngrams, network.tensors
        self._recent: list[int] = state.history[::-1, 0].tolist()

    @property
    def state(self) -> State:
        return State(self._stepper.state, np.array(self._recent[::-1], np.int64).reshape(-1, 1))

    def step(self, token: int) -> Floats:
        """Read a token, and give the log probabilities [V] of the next."""
        if self._ngrams is None:
            return self._stepper.step(token)
        self._recent.insert(0, token)
        vector = self._tensors["embedding"][token]
        for row in self._ngrams.rows_after(self._recent):
            vector = vector + self._tensors["ngram_vectors"][row]
        self._recent.pop()
        return self._stepper.step(vector)
