"""The input layer: a token's embedding, plus its label's, plus features from the n-gram index and the cache.

Those counts also bias the output: the network predicts how far to trust them, and `boost` adds that to its logits.
`training/nn/inputs.py` is the trainable version.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from charlm import limits
from charlm.arrays import Floats, Ids, Tensors
from charlm.layers import index
from charlm.layers.counts_reference import (
    FEATURES,
    MATCH_LIMIT,
    MIXED_TALLIES,
    MOST_NEIGHBOURS,
    SUMMARY,
    Followers,
    Settings,
    Text,
)
from charlm.layers.index import Index, as_bytes, id_type
from charlm.layers.ops import Linear
from charlm.text.tokenizers import EOS

INDEX = ("counted_text", "counted_order")
_MOST_RECENT = 2**14


@dataclass(frozen=True, kw_only=True)
class InputShape:
    vocabulary: int
    embedding: int
    hidden: int  # the size of the recurrent output, from which the gains are predicted
    labels: int = 0
    counted_tokens: int = 0  # in the n-gram index
    # See `counts_reference.Settings`.
    neighbours: int = 0
    recent: int = 0
    recent_least: int = 0
    sharpness: float = 1.0
    mixed_width: int = 0
    kneser_ney: bool = False
    carried: bool = False  # a context reaches past the start of its sequence

    def __post_init__(self) -> None:
        ranges = [
            (self.vocabulary, 2, limits.VOCABULARY + 2),
            (self.embedding, 1, limits.HIDDEN),
            (self.hidden, 1, limits.HIDDEN),
            (self.labels, 0, limits.LABELS),
            (self.counted_tokens, 0, limits.COUNTED_TOKENS),
            (self.neighbours, 0, MOST_NEIGHBOURS),
            (self.recent, 0, _MOST_RECENT),
            (self.recent_least, 0, MATCH_LIMIT),
            (self.mixed_width, 0, self.embedding),
        ]
        sizes_fit = all(type(size) is int and low <= size <= high for size, low, high in ranges)
        if not (sizes_fit and 0 < self.sharpness < 100 and type(self.carried) is type(self.kneser_ney) is bool):
            raise ValueError("the architecture has a size outside charlm's limits")

    @property
    def has_counts(self) -> bool:
        """Also true of a model that has lost its index, for it keeps the weights that read one."""
        return bool(self.counted_tokens or self.neighbours or self.recent)

    @property
    def settings(self) -> Settings:
        return Settings(*(getattr(self, name) for name in Settings._fields))

    @property
    def context(self) -> int:
        """How many of the latest ids a step may look at, its own included."""
        return max(MATCH_LIMIT, self.recent) if self.has_counts else 0

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor. All are float32 weights, except those of `INDEX`."""
        shapes: dict[str, tuple[int, ...]] = {"embedding": (self.vocabulary, self.embedding)}
        if self.labels:
            shapes["label_vectors"] = (self.labels, self.embedding)
        if self.counted_tokens:
            shapes |= {"counted_text": (MATCH_LIMIT + self.counted_tokens,), "counted_order": (self.counted_tokens,)}
        if self.has_counts:
            shapes["count_weight"] = (self.embedding, len(MIXED_TALLIES) * self.mixed_width + SUMMARY)
            shapes |= {"gain_weight": (FEATURES, self.hidden), "gain_bias": (FEATURES,)}
        return shapes

    def index_of(self, tensors: Tensors) -> Index | None:
        if self.counted_tokens:
            return Index(tensors["counted_text"], tensors["counted_order"], self.settings)
        nothing = np.full(MATCH_LIMIT, EOS, id_type(self.vocabulary)), np.empty(0, np.int32)
        return Index(*nothing, self.settings) if self.has_counts else None


class History(NamedTuple):
    """The input layer's state for a batch of rows."""

    ids: Text  # [rows, any]: the latest, oldest first
    reach: Ids  # [rows]: how many of them belong to the current sequence, its opening EOS included
    labels: Ids  # [rows]
    hidden: Ids | None = None  # [rows, 2]: the range of the index that is masked for each row

    def select(self, rows: Ids) -> "History":
        hidden = None if self.hidden is None else self.hidden[rows]
        return History(self.ids.take(rows, axis=0), self.reach.take(rows), self.labels.take(rows), hidden)

    @staticmethod
    def join(histories: "Sequence[History]") -> "History":
        ids, reach, labels, _ = zip(*histories, strict=True)
        width = max(each.shape[1] for each in ids)
        padded, row = np.zeros((sum(map(len, ids)), width), ids[0].dtype), 0
        for each in ids:
            padded[row : row + len(each), width - each.shape[1] :] = each
            row += len(each)
        return History(padded, np.concatenate(reach), np.concatenate(labels))


class Guesses(NamedTuple):
    """One predicted token for each step, and what is added to its logit."""

    tokens: Ids
    boosts: Floats


class ContextLookup(Protocol):
    """Further input vectors, looked up by the last `MATCH_LIMIT` tokens. Only the tables of format 1 are one."""

    def add_vectors(self, vectors: Floats, text: Text, ends: Ids) -> Guesses | None:
        """Add to `vectors` [T, B, E] those of the contexts that end at `ends` [T, B] in `text`."""


class Hints(NamedTuple):
    """What `boost` needs for some steps."""

    followers: Followers | None = None
    guesses: Guesses | None = None

    def at(self, where: Any) -> "Hints":
        """Index the steps and rows."""
        followers = self.followers and self.followers._replace(spans=self.followers.spans[where])
        return Hints(followers, self.guesses and Guesses(*(each[where] for each in self.guesses)))

    def flat(self) -> "Hints":
        followers = self.followers and self.followers._replace(spans=self.followers.spans.reshape(-1, 2))
        guesses = self.guesses and Guesses(self.guesses.tokens.ravel(), self.guesses.boosts.ravel())
        return Hints(followers, guesses)


class InputLayer:
    """It never changes, so threads can share it."""

    def __init__(self, shape: InputShape, tensors: Tensors, lookup: ContextLookup | None = None) -> None:
        self.shape, self.embedding, self.label_vectors = shape, tensors["embedding"], tensors.get("label_vectors")
        self.is_plain = not (shape.context or shape.labels)  # the input is the token's embedding alone
        self.index = shape.index_of(tensors)
        if self.index:
            self.mixer = Linear(tensors["count_weight"], np.zeros(shape.embedding, np.float32))
            self.gains = Linear(tensors["gain_weight"], tensors["gain_bias"], normalize=True)
        self._lookup = lookup
        self._least_history = MATCH_LIMIT if lookup else 0
        self.can_stream = bool(self.index and self.mixer.packed and not lookup)  # by `InputStream`

    def start(self, rows: int, labels: Ids | None = None) -> History:
        ids = np.full((rows, self._least_history), EOS, id_type(self.shape.vocabulary))
        return History(ids, np.zeros(rows, np.int64), np.zeros(rows, np.int64) if labels is None else labels)

    def read(self, ids: Ids, history: History, threads: int = 1) -> tuple[Floats, Hints, History]:
        """The input vectors [T, B, E] for `ids` [T, B], the hints [T, B], and the new history."""
        vectors, followers, guesses = self.embedding.take(ids, axis=0), None, None
        if self.label_vectors is not None:
            vectors += self.label_vectors.take(history.labels, axis=0)
        if not (self.shape.context and ids.size):
            return vectors, Hints(), history
        (steps, rows), known = ids.shape, history.ids.shape[1]
        window = np.empty((rows, known + steps), history.ids.dtype)
        window[:, :known], window[:, known:] = history.ids, ids.T
        counted = np.arange(1, steps + 1)[:, None]
        ends, reach = counted + (known + window.shape[1] * np.arange(rows)), counted + history.reach
        if not self.shape.carried:
            reach = reach_since(ids == EOS, reach)
        if self.index:
            hidden = None if history.hidden is None else np.tile(history.hidden, (steps, 1))
            found, mixed = self.index.tally(
                self.embedding, window.ravel(), ends.ravel(), reach.ravel(), hidden, threads
            )
            followers = found._replace(spans=found.spans.reshape(steps, rows, 2))
            vectors += self.mixer(mixed, threads).reshape(vectors.shape)
        if self._lookup:
            guesses = self._lookup.add_vectors(vectors, window.ravel(), ends)
        last_reach = np.minimum(reach[-1], self.shape.context)
        kept = max(int(last_reach.max()), self._least_history)
        return vectors, Hints(followers, guesses), history._replace(ids=window[:, -kept:].copy(), reach=last_reach)

    def boost(self, logits: Floats, hidden: Floats, hints: Hints, threads: int = 1) -> None:
        """Add the bias from the index and the cache to `logits` [N, V], which came from `hidden` [N, H]."""
        if hints.followers:
            index.boost(logits, self.gains(hidden, threads), hints.followers, threads)
        if hints.guesses:
            logits[np.arange(len(logits)), hints.guesses.tokens] += hints.guesses.boosts


class InputStream:
    """One row's history in a reused buffer, which `Stepper.counted_step` reads a token at a time."""

    def __init__(self, layer: InputLayer, history: History) -> None:
        assert layer.index
        self._context, self._carried, self._labels = layer.shape.context, layer.shape.carried, history.labels
        self._end, self._reach = history.ids.shape[1], int(history.reach[0])
        self._text = np.empty(2 * self._context, history.ids.dtype)
        self._text[: self._end] = history.ids[0]
        self._embedding = layer.embedding
        self._label_vector = None if layer.label_vectors is None else layer.label_vectors.take(history.labels, axis=0)
        self._counts = layer.mixer.packed, layer.gains.packed, layer.index.packed, layer.embedding, as_bytes(self._text)

    @property
    def history(self) -> History:
        ids = self._text[None, self._end - self._reach : self._end].copy()
        return History(ids, np.array([self._reach]), self._labels)

    def read(self, token: int) -> tuple[Floats, int, tuple[Any, ...], int, int]:
        if self._end == len(self._text):
            self._text[: self._context], self._end = self._text[self._context :], self._context
        self._text[self._end] = token
        self._end += 1
        self._reach = min(self._reach + 1, self._context) if token != EOS or self._carried else 1
        if self._label_vector is None:
            return self._embedding, token, self._counts, self._end, self._reach
        return self._label_vector + self._embedding[token], 0, self._counts, self._end, self._reach


def reach_since(openings: np.ndarray, otherwise: Ids) -> Ids:
    """For each step [T, B], the context length since the last True in `openings`, or `otherwise` before any."""
    counted = np.arange(1, len(openings) + 1)[:, None]
    opened = np.maximum.accumulate(openings * counted)
    return np.where(opened, counted - opened + 1, otherwise)
