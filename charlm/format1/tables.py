"""The shapes, checks and lookups of the two tables: vectors for frequent n-grams, and the recall table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Floats, Ids, Tensors
from charlm.layers.counts_reference import MATCH_LIMIT
from charlm.layers.inputs import Guesses
from charlm.text.fingerprints import Fingerprints
from charlm.text.tokenizers import EOS

_MOST_SLOTS = 2**26
HASH_MULTIPLIER, HASH_MODULUS = 5_184_449, 2**40
# A recall entry packs a tag (a key's leading bits) and a hit. A hit packs a token and a confidence grade, 0 for a miss.
GRADES, HITS, KEYS_PER_TAG = 2**5, 2**25, 4
LAST_ENTRY = 2**63 - 1  # ends the sorted entries, so that every search lands on one


@dataclass(frozen=True, kw_only=True)
class TableShape:
    integer_tensors: ClassVar[tuple[str, ...]] = ("ngram_keys", "recall_entries")

    vocabulary: int
    embedding: int
    ngram_orders: Sequence[int] = ()
    ngram_rows: int = 0
    ngram_slots: int = 0
    recall_orders: Sequence[int] = ()
    recall_entries: int = 0

    def __post_init__(self) -> None:
        ranges = [
            (self.ngram_rows, bool(self.ngram_orders), _MOST_SLOTS),
            (self.ngram_slots, self.ngram_rows, _MOST_SLOTS),
            (self.recall_entries, bool(self.recall_orders), _MOST_SLOTS),
        ]
        for orders in (self.ngram_orders, self.recall_orders):
            ranges += [(order, previous + 1, MATCH_LIMIT) for previous, order in pairwise((0, *orders))]
        if not all(type(size) is int and low <= size <= high for size, low, high in ranges):
            raise ValueError("the architecture has a size outside charlm's limits")

    @property
    def lookback(self) -> int:
        """How many earlier ids a step looks up, besides its own."""
        return max((*self.ngram_orders, *self.recall_orders)) - 1

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        if self.ngram_orders:
            shapes |= {"ngram_keys": (self.ngram_rows,), "ngram_vectors": (self.ngram_rows, self.embedding)}
        if self.recall_orders:
            clues = clue_rows(self.recall_orders)
            shapes |= {"recall_entries": (self.recall_entries,), "recall_bias": (clues,)}
            shapes["recall_vectors"] = (clues + self.vocabulary, self.embedding)
        return shapes

    def check(self, tensors: Tensors) -> None:
        if any(tensors[name].dtype != np.int64 for name in self.integer_tensors if name in tensors):
            raise ValueError("a table has the wrong type")
        if (entries := tensors.get("recall_entries")) is None:
            return
        if entries[-1] != LAST_ENTRY or (entries[1:] <= entries[:-1]).any() or entries[0] < 0:
            raise ValueError("the recall table is out of order")
        if (entries[:-1].astype(np.uint32) % HITS).max(initial=0) >= self.vocabulary * GRADES:
            raise ValueError("the recall table does not fit the vocabulary")

    def load(self, tensors: Tensors) -> "Tables":
        return Tables(self.ngram_orders, self.ngram_slots, self.recall_orders, tensors)

    def grown_weights(self, parent: Tensors) -> dict[str, NDArray[Any]]:
        """The weights of `parent` that a larger vocabulary changes. A new token's vector starts at zero."""
        if not self.recall_orders:
            return {}
        missing = self.shapes()["recall_vectors"][0] - len(parent["recall_vectors"])
        return {"recall_vectors": np.pad(parent["recall_vectors"], [(0, missing), (0, 0)])}

    def has_counted(self, fingerprints: Fingerprints | None, texts: Iterable[str]) -> bool:
        """Whether the recall table was built from the corpus of `texts`, to judge by its model's fingerprints."""
        return bool(self.recall_orders and fingerprints and fingerprints.holds(texts).mean() > 0.5)


def clue_rows(orders: Sequence[int]) -> int:
    return 2 * GRADES * len(orders)


def keys_of(text: NDArray[Any], ends: Ids, orders: Sequence[int]) -> Iterator[Ids]:
    """For each order, the key of the n-gram before each of `ends`. EOS fills its places before an EOS."""
    keys, open_ended = np.zeros(ends.shape, np.int64), np.ones(ends.shape, bool)
    for back in range(1, orders[-1] + 1):
        tokens = text.take(ends - back).astype(np.int64)
        keys = (keys + tokens * open_ended + 1) * HASH_MULTIPLIER % HASH_MODULUS
        open_ended &= tokens != EOS
        if back in orders:
            yield keys


def tags_of(keys: Ids) -> Ids:
    """The least entry that each key could have."""
    return keys // KEYS_PER_TAG * HITS


def clues_of(hits: Ids) -> tuple[Ids, Ids]:
    """From each order's hits: its row of `recall_bias`, and the guess, which is the longest context's token."""
    tokens, grades = np.divmod(hits, GRADES)
    guess = tokens[0]
    for token, grade in zip(tokens[1:], grades[1:], strict=True):
        guess = np.where(grade, token, guess)
    orders = np.arange(len(hits)).reshape(-1, *[1] * guess.ndim)
    return (2 * orders + (tokens == guess)) * GRADES + grades, guess


class Tables:
    def __init__(self, ngram_orders: Sequence[int], slots: int, recall_orders: Sequence[int], tensors: Tensors) -> None:
        self.ngram_orders, self.recall_orders, self._tensors = ngram_orders, recall_orders, tensors
        self._row_at = np.zeros(slots, np.int32)
        if ngram_orders:
            self._row_at[tensors["ngram_keys"][1:] % slots] = np.arange(1, len(tensors["ngram_keys"]))

    def ngram_rows(self, text: NDArray[Any], ends: Ids) -> Ids:
        """[orders, ...]. Row 0, whose vector is zero, stands for every other n-gram."""
        keys = np.stack(list(keys_of(text, ends, self.ngram_orders)))
        rows = self._row_at.take(keys % len(self._row_at))
        found: Ids = np.multiply(rows, self._tensors["ngram_keys"].take(rows) == keys, dtype=np.int64)
        return found

    def hits(self, text: NDArray[Any], ends: Ids) -> Ids:
        """[orders, ...]"""
        tags = tags_of(np.stack(list(keys_of(text, ends, self.recall_orders))))
        entries = self._tensors["recall_entries"]
        hits: Ids = entries.take(entries.searchsorted(tags), mode="clip") - tags
        return hits * ((hits >= 0) & (hits < HITS - 1))

    def match_length(self, ids: tuple[int, ...]) -> int:
        """How many tokens at the end of `ids` are in the corpus. Only the orders' lengths show, and none past EOS."""
        if not self.recall_orders:
            return 0
        ids = ids[len(ids) - ids[::-1].index(EOS) :] if EOS in ids else ids
        hits = self.hits(np.array((EOS,) * MATCH_LIMIT + ids), np.array([MATCH_LIMIT + len(ids)]))
        return min(len(ids), max(order * bool(hit) for order, hit in zip(self.recall_orders, hits, strict=True)))

    def add_vectors(self, vectors: Floats, text: NDArray[Any], ends: Ids) -> Guesses | None:
        if self.ngram_orders:
            vectors += self._tensors["ngram_vectors"][self.ngram_rows(text, ends)].sum(axis=0)
        if not self.recall_orders:
            return None
        clues, guess = clues_of(self.hits(text, ends))
        vectors += self._tensors["recall_vectors"][[*clues, guess + clue_rows(self.recall_orders)],].sum(axis=0)
        return Guesses(guess, self._tensors["recall_bias"].take(clues).sum(axis=0))
