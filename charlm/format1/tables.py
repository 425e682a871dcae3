"""The two tables of format version 1, which its models keep: vectors for frequent n-grams, and the recall table.

No new model has them. docs/format-1.md defines them.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Floats, Ids, Tensors
from charlm.text.tokenizers import EOS

COUNTED = ("ngram_keys", "recall_entries")
MOST_SLOTS = 2**26
HASH_MULTIPLIER, HASH_MODULUS = 5_184_449, 2**40
# An entry is a key's leading bits, then a hit. A hit is a token, then a grade of evidence, which is 0 for a miss.
GRADES, HITS, KEYS_PER_TAG = 2**5, 2**25, 4
LAST_ENTRY = 2**63 - 1  # ends the sorted entries, so that every search lands on one


class Guesses(NamedTuple):
    """The token that the recall table expects at each step, and what is added to its logit."""

    tokens: Ids
    boosts: Floats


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


def check_tables(tensors: Tensors, vocabulary: int) -> None:
    if any(tensors[name].dtype != np.int64 for name in COUNTED if name in tensors):
        raise ValueError("a table has the wrong type")
    if (entries := tensors.get("recall_entries")) is None:
        return
    if entries[-1] != LAST_ENTRY or (entries[1:] <= entries[:-1]).any() or entries[0] < 0:
        raise ValueError("the recall table is out of order")
    if (entries[:-1].astype(np.uint32) % HITS).max(initial=0) >= vocabulary * GRADES:
        raise ValueError("the recall table does not fit the vocabulary")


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
        tags, entries = (
            tags_of(np.stack(list(keys_of(text, ends, self.recall_orders)))),
            self._tensors["recall_entries"],
        )
        hits: Ids = entries.take(entries.searchsorted(tags), mode="clip") - tags
        return hits * ((hits >= 0) & (hits < HITS - 1))

    def add_vectors(self, vectors: Floats, text: NDArray[Any], ends: Ids) -> Guesses | None:
        if self.ngram_orders:
            vectors += self._tensors["ngram_vectors"][self.ngram_rows(text, ends)].sum(axis=0)
        if not self.recall_orders:
            return None
        clues, guess = clues_of(self.hits(text, ends))
        vectors += self._tensors["recall_vectors"][[*clues, guess + clue_rows(self.recall_orders)],].sum(axis=0)
        return Guesses(guess, self._tensors["recall_bias"].take(clues).sum(axis=0))
