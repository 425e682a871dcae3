"""The forward pass on NumPy arrays. The state goes in and comes out, so a network never changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from charlm.arrays import Floats, Ids, Tensors
from charlm.kinds.language.architecture import Architecture
from charlm.layers import Linear, Stack, Stepper, log_softmax
from charlm.layers.counts.ngrams import NgramIndex, keys_after, recent_part
from charlm.layers.counts.recall import RecallTable, clue_rows, clues_of
from charlm.text.tokenizers import EOS


class State(NamedTuple):
    """What a batch of rows has read so far."""

    recurrent: Floats  # [layers, rows, parts * hidden]
    history: Ids  # [context, rows]: the last ids, oldest first, for the n-grams and the recall table
    labels: Ids  # [rows]: indexes into the model's labels, or zeros

    def select(self, rows: Ids) -> "State":
        return State(self.recurrent.take(rows, axis=1), self.history.take(rows, axis=1), self.labels.take(rows))

    @staticmethod
    def join(states: "Sequence[State]") -> "State":
        """The rows of all, end to end."""
        recurrent, history, labels = zip(*states, strict=True)
        return State(np.concatenate(recurrent, axis=1), np.concatenate(history, axis=1), np.concatenate(labels))


@dataclass(frozen=True, slots=True)
class Outputs:
    """What `Network.log_probs` needs at each step. It is indexed as an array over steps and rows would be."""

    hidden: Floats
    boosts: Floats | None

    def __len__(self) -> int:
        return len(self.hidden)

    def __getitem__(self, index: Any) -> "Outputs":
        return Outputs(self.hidden[index], None if self.boosts is None else self.boosts[index])

    def flat(self) -> "Outputs":
        boosts = None if self.boosts is None else self.boosts.reshape(-1, 2)
        return Outputs(self.hidden.reshape(-1, self.hidden.shape[-1]), boosts)


class Network:
    """Every sequence begins by reading EOS in the `start` state."""

    def __init__(self, architecture: Architecture, tensors: Tensors) -> None:
        self.architecture, self.tensors = architecture, tensors
        self.ngrams = self.recall = None
        if architecture.ngram_orders:
            self.ngrams = NgramIndex(architecture.ngram_orders, tensors["ngram_keys"], architecture.ngram_slots)
        if architecture.recall_orders:
            self.recall = RecallTable(architecture.recall_orders, tensors["recall_entries"])
        self.looks_back = bool(self.ngrams or self.recall)
        layers = [
            {name: tensors[f"layers.{index}.{name}"] for name in architecture.layer_shapes(index)}
            for index in range(architecture.layers)
        ]
        self._stack = Stack(architecture.cell, layers, None if self.looks_back else tensors["embedding"])
        if architecture.tied:
            self._head = [
                Linear(tensors["projection_weight"], tensors["projection_bias"], normalize=True),
                Linear(tensors["embedding"], tensors["output_bias"]),
            ]
        else:
            self._head = [Linear(tensors["output_weight"], tensors["output_bias"], normalize=True)]

    def start(self, rows: int = 1, labels: Ids | None = None) -> State:
        history = np.full((self.architecture.context, rows), EOS, np.int64)
        return State(self._stack.start(rows), history, np.zeros(rows, np.int64) if labels is None else labels)

    def read(self, ids: Ids, state: State, threads: int = 1) -> tuple[Outputs, State]:
        """The outputs after each of `ids` [T, B], and the new state."""
        inputs, history, boosts = self.embed(ids, state.history) if self.looks_back else (ids, state.history, None)
        hidden, recurrent = self._stack.run(inputs, state.recurrent, None, threads)
        return Outputs(hidden, boosts), State(recurrent, history, state.labels)

    def embed(self, ids: Ids, history: Ids) -> tuple[Floats, Ids, Floats | None]:
        """The stack's input vectors [T, B, E], the new history, and any guesses with their boosts [T, B, 2]."""
        tensors, window, boosts = self.tensors, np.concatenate([history, ids]), None
        vectors = tensors["embedding"].take(ids, axis=0)
        if self.ngrams:
            for rows in self.ngrams.rows(recent_part(window, len(ids), self.ngrams.orders)):
                vectors += tensors["ngram_vectors"].take(rows, axis=0)
        if self.recall:
            clues, guess = clues_of(self.recall.hits(recent_part(window, len(ids), self.recall.orders)))
            for rows in (*clues, guess + clue_rows(self.recall.orders)):
                vectors += tensors["recall_vectors"].take(rows, axis=0)
            boosts = np.stack([guess, tensors["recall_bias"].take(clues).sum(axis=0)], axis=2, dtype=np.float32)
        return vectors, window[len(ids) :], boosts

    def log_probs(self, outputs: Outputs, threads: int = 1) -> Floats:
        """The next token's log probabilities [N, V], from N rows of what `read` gave."""
        logits = np.ascontiguousarray(outputs.hidden)
        for layer in self._head:
            logits = layer(logits, threads)
        if outputs.boosts is not None:
            logits[np.arange(len(logits)), outputs.boosts[:, 0].astype(np.int64)] += outputs.boosts[:, 1]
        return log_softmax(logits, threads)


class Stream:
    """One row, advanced a token at a time with as little overhead as can be. It starts from a copy of `state`."""

    def __init__(self, network: Network, state: State) -> None:
        self._stepper = Stepper(network._stack, network._head, state.recurrent)
        self._network, self._labels = network, state.labels
        self._recent: list[int] = state.history[::-1, 0].tolist()

    @property
    def state(self) -> State:
        return State(self._stepper.state, np.array(self._recent[::-1], np.int64).reshape(-1, 1), self._labels)

    def step(self, token: int) -> Floats:
        """Read a token, and give the log probabilities [V] of the next."""
        network, tensors = self._network, self._network.tensors
        if not network.looks_back:
            return self._stepper.step(token)
        self._recent.insert(0, token)
        keys, vector = keys_after(self._recent), tensors["embedding"][token]
        self._recent.pop()
        for row in network.ngrams.rows_for(keys) if network.ngrams else ():
            vector = vector + tensors["ngram_vectors"][row]
        if not network.recall:
            return self._stepper.step(vector)
        clues, guess = network.recall.clues_for([keys[order] for order in network.recall.orders])
        rows = [*clues, guess + clue_rows(network.recall.orders)]
        log_probs = self._stepper.step(vector + tensors["recall_vectors"].take(rows, axis=0).sum(axis=0))
        log_probs[guess] += tensors["recall_bias"].take(clues).sum()
        return log_softmax(log_probs[None]).ravel()
