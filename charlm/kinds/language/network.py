"""The forward pass on NumPy arrays. The state goes in and comes out, so a network never changes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from charlm.arrays import Floats, Ids, Tensors
from charlm.kinds.language.config import Architecture
from charlm.layers import Linear, Stack, Stepper, log_softmax
from charlm.layers.counts_reference import FEATURES, RECENT_LONGEST, TALLIES
from charlm.layers.index import boost
from charlm.layers.inputs import Hints, History, InputLayer, InputStream

_SURE = math.log(0.9)
_IS_FROM_CACHE = (np.arange(FEATURES) % TALLIES >= RECENT_LONGEST).astype(np.float32)


class NetworkState(NamedTuple):
    """What a batch of rows has read so far."""

    recurrent: Floats  # [layers, rows, parts * hidden]
    history: History

    @property
    def labels(self) -> Ids:
        """[rows]: indexes into the model's labels, or zeros."""
        return self.history.labels

    def select(self, rows: Ids) -> "NetworkState":
        return NetworkState(self.recurrent.take(rows, axis=1), self.history.select(rows))

    @staticmethod
    def join(states: "Sequence[NetworkState]") -> "NetworkState":
        """The rows of all, end to end."""
        recurrent, histories = zip(*states, strict=True)
        return NetworkState(np.concatenate(recurrent, axis=1), History.join(histories))


@dataclass(frozen=True, slots=True)
class Outputs:
    """What `LanguageNetwork.log_probs` needs at each step. It is indexed as an array over steps and rows would be."""

    hidden: Floats
    hints: Hints

    def __len__(self) -> int:
        return len(self.hidden)

    def __getitem__(self, where: Any) -> "Outputs":
        return Outputs(self.hidden[where], self.hints.at(where))

    def flat(self) -> "Outputs":
        return Outputs(self.hidden.reshape(-1, self.hidden.shape[-1]), self.hints.flat())


class LanguageNetwork:
    """Every sequence begins by reading EOS in the `start` state."""

    def __init__(self, architecture: Architecture, tensors: Tensors) -> None:
        self.architecture, self.tensors = architecture, tensors
        self.old_tables = architecture.old_tables.load(tensors) if architecture.old_tables else None
        self.inputs = InputLayer(architecture, tensors, self.old_tables)
        layers = [
            {name: tensors[f"layers.{index}.{name}"] for name in architecture.layer_shapes(index)}
            for index in range(architecture.layers)
        ]
        self.stack = Stack(architecture.cell, layers, tensors["embedding"] if self.inputs.is_plain else None)
        if architecture.tied:
            self.head = [
                Linear(tensors["projection_weight"], tensors["projection_bias"], normalize=True),
                Linear(tensors["embedding"], tensors["output_bias"]),
            ]
        else:
            self.head = [Linear(tensors["output_weight"], tensors["output_bias"], normalize=True)]

    def start(self, rows: int = 1, labels: Ids | None = None) -> NetworkState:
        return NetworkState(self.stack.start(rows), self.inputs.start(rows, labels))

    def read(self, ids: Ids, state: NetworkState, threads: int = 1) -> tuple[Outputs, NetworkState]:
        """The outputs after each of `ids` [T, B], and the new state."""
        inputs, hints, history = (
            (ids, Hints(), state.history) if self.inputs.is_plain else self.inputs.read(ids, state.history, threads)
        )
        hidden, recurrent = self.stack.run(inputs, state.recurrent, None, threads)
        return Outputs(hidden, hints), NetworkState(recurrent, history)

    def log_probs(self, outputs: Outputs, threads: int = 1) -> Floats:
        """The next token's log probabilities [N, V], from N rows of what `read` gave."""
        logits = hidden = np.ascontiguousarray(outputs.hidden)
        for layer in self.head:
            logits = layer(logits, threads)
        self.inputs.boost(logits, hidden, outputs.hints, threads)
        return log_softmax(logits, threads)

    def damped(self, log_probs: Floats, outputs: Outputs, damping: float) -> Floats:
        """Logits [N, V] with the share `damping` of the cache's boost removed, except in very confident rows."""
        if not (damping and outputs.hints.followers):
            return log_probs
        gains = self.inputs.gains(np.ascontiguousarray(outputs.hidden)) * _IS_FROM_CACHE * np.float32(-damping)
        gains[log_probs.max(axis=1) > _SURE] = 0
        boost(logits := log_probs.copy(), gains, outputs.hints.followers)
        return logits


class Stream:
    """One row, advanced a token at a time with as little overhead as can be. It starts from a copy of `state`."""

    def __init__(self, network: LanguageNetwork, state: NetworkState) -> None:
        self._stepper = Stepper(network.stack, network.head, state.recurrent)
        self._layer, self._history = network.inputs, state.history
        self._inputs = InputStream(network.inputs, state.history) if network.inputs.can_stream else None
        self._network, self._hidden = network, network.architecture.hidden

    @property
    def state(self) -> NetworkState:
        return NetworkState(self._stepper.state, self._inputs.history if self._inputs else self._history)

    def step(self, token: int) -> Floats:
        """Read a token, and give the log probabilities [V] of the next."""
        if self._inputs:
            return self._stepper.counted_step(*self._inputs.read(token))
        if self._layer.is_plain:
            return self._stepper.step(token)
        return self._step_in_parts(token)[0].ravel()

    def damped_step(self, token: int, damping: float) -> tuple[Floats, Floats]:
        """What `step` gives, and what `LanguageNetwork.damped` makes of it. The model must have a cache."""
        if self._inputs:
            return self._stepper.damped_step(self._inputs.read(token), damping, _SURE)
        log_probs, outputs = self._step_in_parts(token)
        return log_probs.ravel(), self._network.damped(log_probs, outputs, damping).ravel()

    def _step_in_parts(self, token: int) -> tuple[Floats, Outputs]:
        vectors, hints, self._history = self._layer.read(np.array([[token]]), self._history)
        logits = self._stepper.step(vectors[0, 0], softmax=False)[None]
        outputs = Outputs(self._stepper.state[-1, :, : self._hidden], hints.flat())
        self._layer.boost(logits, outputs.hidden, outputs.hints)
        return log_softmax(logits), outputs
