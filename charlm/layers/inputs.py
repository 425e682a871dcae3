"""The input layer: a token's vector, its label's, and what the counts say. `training/nn/inputs.py` is its twin.

The counts also speak to the output: the network decides how far to trust them, and `boost` adds that to its logits.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from charlm import limits
from charlm.arrays import Floats, Ids, Tensors
from charlm.format1 import tables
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
COUNTED = (*INDEX, *tables.COUNTED)  # the tensors of integers, which are not learnt
_MOST_RECENT = 2**14


@dataclass(frozen=True, kw_only=True)
class InputShape:
    vocabulary: int
    embedding: int
    hidden: int  # the width that the gains are read from
    labels: int = 0
    counted_tokens: int = 0  # in the index
    # `counts.reference.Settings`
    neighbours: int = 0
    recent: int = 0
    recent_least: int = 0
    sharpness: float = 1.0
    mixed_width: int = 0
    carried: bool = False  # a context reaches past the start of its sequence
    # The tables of format version 1
    ngram_orders: tuple[int, ...] = ()
    ngram_rows: int = 0
    ngram_slots: int = 0
    recall_orders: tuple[int, ...] = ()
    recall_entries: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "ngram_orders", tuple(self.ngram_orders))
        object.__setattr__(self, "recall_orders", tuple(self.recall_orders))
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
            (self.ngram_rows, bool(self.ngram_orders), tables.MOST_SLOTS),
            (self.ngram_slots, self.ngram_rows, tables.MOST_SLOTS),
            (self.recall_entries, bool(self.recall_orders), tables.MOST_SLOTS),
        ]
        for orders in (self.ngram_orders, self.recall_orders):
            ranges += [(order, previous + 1, MATCH_LIMIT) for previous, order in pairwise((0, *orders))]
        sizes_fit = all(type(size) is int and low <= size <= high for size, low, high in ranges)
        if not (sizes_fit and 0 < self.sharpness < 100 and type(self.carried) is bool):
            raise ValueError("the architecture has a size outside charlm's limits")

    @property
    def has_counts(self) -> bool:
        """Also true of a model that has lost its index, for it keeps the weights that read one."""
        return bool(self.counted_tokens or self.neighbours or self.recent)

    @property
    def has_old_tables(self) -> bool:
        return bool(self.ngram_orders or self.recall_orders)

    def without_old_tables(self) -> Self:
        return replace(self, ngram_orders=(), ngram_rows=0, ngram_slots=0, recall_orders=(), recall_entries=0)

    @property
    def matches_recent(self) -> bool:
        """What --ngrams stands for."""
        return bool(self.recent or self.ngram_orders)

    @property
    def holds_phrases(self) -> bool:
        """What --recall stands for."""
        return bool(self.counted_tokens or self.recall_orders)

    @property
    def settings(self) -> Settings:
        return Settings(self.neighbours, self.recent, self.recent_least, self.sharpness, self.mixed_width)

    @property
    def context(self) -> int:
        """How many of the latest ids a step may look at, its own included."""
        return max(MATCH_LIMIT, self.recent) if self.has_counts or self.has_old_tables else 0

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor. All are float32, but for `COUNTED`."""
        shapes: dict[str, tuple[int, ...]] = {"embedding": (self.vocabulary, self.embedding)}
        if self.labels:
            shapes["label_vectors"] = (self.labels, self.embedding)
        if self.counted_tokens:
            shapes |= {"counted_text": (MATCH_LIMIT + self.counted_tokens,), "counted_order": (self.counted_tokens,)}
        if self.has_counts:
            shapes["count_weight"] = (self.embedding, len(MIXED_TALLIES) * self.mixed_width + SUMMARY)
            shapes |= {"gain_weight": (FEATURES, self.hidden), "gain_bias": (FEATURES,)}
        if self.ngram_orders:
            shapes |= {"ngram_keys": (self.ngram_rows,), "ngram_vectors": (self.ngram_rows, self.embedding)}
        if self.recall_orders:
            clues = tables.clue_rows(self.recall_orders)
            shapes |= {"recall_entries": (self.recall_entries,), "recall_bias": (clues,)}
            shapes["recall_vectors"] = (clues + self.vocabulary, self.embedding)
        return shapes

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for name, shape in self.shapes().items() if name not in COUNTED)

    def check_counted(self, tensors: Tensors) -> None:
        if self.counted_tokens:
            index.check_index(tensors["counted_text"], tensors["counted_order"], self.vocabulary)
        tables.check_tables(tensors, self.vocabulary)

    def index_of(self, tensors: Tensors) -> Index | None:
        if self.counted_tokens:
            return Index(tensors["counted_text"], tensors["counted_order"], self.settings)
        nothing = np.full(MATCH_LIMIT, EOS, id_type(self.vocabulary)), np.empty(0, np.int32)
        return Index(*nothing, self.settings) if self.has_counts else None


class History(NamedTuple):
    """What the input layer keeps of a batch of rows."""

    ids: Text  # [rows, any]: the latest, oldest first
    reach: Ids  # [rows]: how many of them belong to the text at hand, from the EOS that opened it
    labels: Ids  # [rows]
    hidden: Ids | None = None  # [rows, 2]: a range of the index that each row must not see

    def select(self, rows: Ids) -> "History":
        hidden = None if self.hidden is None else self.hidden[rows]
        return History(self.ids.take(rows, axis=0), self.reach.take(rows), self.labels.take(rows), hidden)

    @staticmethod
    def join(histories: "Sequence[History]") -> "History":
        ids, reach, labels, _ = zip(*histories, strict=True)
        width = max(each.shape[1] for each in ids)
        padded = [
            each if each.shape[1] == width else np.pad(each, [(0, 0), (width - each.shape[1], 0)]) for each in ids
        ]
        return History(np.concatenate(padded), np.concatenate(reach), np.concatenate(labels))


class Hints(NamedTuple):
    """What `boost` needs for some steps."""

    followers: Followers | None = None
    guesses: tables.Guesses | None = None

    def at(self, where: Any) -> "Hints":
        """Index the steps and rows."""
        followers = self.followers and self.followers._replace(spans=self.followers.spans[where])
        return Hints(followers, self.guesses and tables.Guesses(*(each[where] for each in self.guesses)))

    def flat(self) -> "Hints":
        followers = self.followers and self.followers._replace(spans=self.followers.spans.reshape(-1, 2))
        guesses = self.guesses and tables.Guesses(self.guesses.tokens.ravel(), self.guesses.boosts.ravel())
        return Hints(followers, guesses)


class InputLayer:
    """It never changes, so threads can share it."""

    def __init__(self, shape: InputShape, tensors: Tensors) -> None:
        self.shape, self.embedding, self.label_vectors = shape, tensors["embedding"], tensors.get("label_vectors")
        self.is_plain = not (shape.context or shape.labels)  # so a token's vector is all that there is
        self.index = shape.index_of(tensors)
        if self.index:
            self.mixer = Linear(tensors["count_weight"], np.zeros(shape.embedding, np.float32))
            self.gains = Linear(tensors["gain_weight"], tensors["gain_bias"], normalize=True)
        self.old_tables = None
        if shape.has_old_tables:
            self.old_tables = tables.Tables(shape.ngram_orders, shape.ngram_slots, shape.recall_orders, tensors)
        self._least_history = MATCH_LIMIT if self.old_tables else 0
        self.can_stream = bool(self.index and self.mixer.packed and not self.old_tables)  # by `InputStream`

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
        if self.old_tables:
            guesses = self.old_tables.add_vectors(vectors, window.ravel(), ends)
        last_reach = np.minimum(reach[-1], self.shape.context)
        kept = max(int(last_reach.max()), self._least_history)
        return vectors, Hints(followers, guesses), history._replace(ids=window[:, -kept:].copy(), reach=last_reach)

    def boost(self, logits: Floats, hidden: Floats, hints: Hints, threads: int = 1) -> None:
        """Add what the counts say to `logits` [N, V], which came from `hidden` [N, H]."""
        if hints.followers:
            index.boost(logits, self.gains(hidden, threads), hints.followers, threads)
        if hints.guesses:
            logits[np.arange(len(logits)), hints.guesses.tokens] += hints.guesses.boosts


class InputStream:
    """One row's history, a token at a time without copying it, as `Stepper.counted_step` takes it."""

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
    """For each step [T, B], the steps since the last opening, which counts as one, or `otherwise` before the first."""
    counted = np.arange(1, len(openings) + 1)[:, None]
    opened = np.maximum.accumulate(openings * counted)
    return np.where(opened, counted - opened + 1, otherwise)
