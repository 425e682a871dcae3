"""Prefill: the network's state after a text, from which scoring and sampling continue.

A position has one row for each label that it allows. Each row is weighted by that label's share of the corpus times
the probability of the text so far, so the rows together are the exact mixture. A model without labels has one row.
"""

from collections.abc import Sequence

import numpy as np

from charlm.arrays import Doubles, Floats
from charlm.kinds.language.likelihood import Predicted, carried_log_probs, predict_after, state_after
from charlm.kinds.language.network import LanguageNetwork, NetworkState, Stream
from charlm.text.tokenizers import Tokens

_BATCH_LOGITS = 2**22


class Position:
    """The state after reading `token` in the state `before`. It is computed lazily, and only once."""

    __slots__ = ("__weakref__", "before", "log_weights", "predicted", "token")

    def __init__(self, before: NetworkState, token: int, log_weights: Doubles) -> None:
        self.before, self.token, self.log_weights = before, token, log_weights
        self.predicted: Predicted | None = None

    @property
    def log_prob(self) -> float:
        """The log probability of the text so far."""
        return float(np.logaddexp.reduce(self.log_weights))

    def predict(self, network: LanguageNetwork) -> Predicted:
        if self.predicted is None and len(self.log_weights) == 1:
            stream = Stream(network, self.before)
            log_probs = stream.step(self.token)
            self.predicted = Predicted(stream.state, log_probs[None])
        elif self.predicted is None:
            self.predicted = predict_after(network, np.full(len(self.log_weights), self.token), self.before)
        return self.predicted

    def mixed(self, log_probs: Floats) -> Doubles:
        """Combine each label's log probabilities [rows, ...] into those of the mixture over labels."""
        joint = self.log_weights + log_probs.T
        mixture: Doubles = np.logaddexp.reduce(joint, axis=-1) - self.log_prob
        return mixture

    def after(self, network: LanguageNetwork, token: int) -> "Position":
        state, log_probs = self.predict(network)
        return Position(state, token, self.log_weights + log_probs[:, token])

    def scored(self, network: LanguageNetwork, ids: Tokens, threads: int = 1) -> "Position":
        """The position after any number of tokens."""
        if not len(ids):
            return self
        first = self.after(network, int(ids[0]))
        log_probs, state = carried_log_probs(network, ids[1:], first.before, threads, first.token)
        return Position(state, int(ids[-1]), first.log_weights + log_probs.sum(axis=0, dtype=np.float64))

    def given(self, network: LanguageNetwork, ids: Tokens, threads: int = 1) -> "Position":
        """As `scored`, for text whose probability matters only to weigh the labels."""
        if len(self.log_weights) > 1 or not len(ids):
            return self.scored(network, ids, threads)
        state = state_after(network, ids[:-1], self.predict(network).state, threads)
        return Position(state, int(ids[-1]), self.log_weights)


def predict_all(network: LanguageNetwork, positions: Sequence[Position], threads: int) -> None:
    """Compute in batches the predictions that these positions still lack. They are distinct, and of one model."""
    waiting = [position for position in positions if position.predicted is None]
    if len(waiting) < 2:
        return
    most_rows = max(len(position.log_weights) for position in waiting)
    size = max(1, _BATCH_LOGITS // network.architecture.vocabulary // most_rows)
    for first in range(0, len(waiting), size):
        batch = waiting[first : first + size]
        rows = [len(position.log_weights) for position in batch]
        tokens = np.repeat([position.token for position in batch], rows)
        predicted = predict_after(network, tokens, NetworkState.join([position.before for position in batch]), threads)
        for position, end, count in zip(batch, np.cumsum(rows).tolist(), rows, strict=True):
            position.predicted = predicted.select(np.arange(end - count, end))
