"""The recall table: for each context of the training text, the token that most often came next, and how reliably.

A small network needs hours to learn a corpus's stock phrases by heart, and seconds to learn when to trust this table.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from charlm.arrays import Ids
from charlm.layers.counts.ngrams import keys_of

# An entry is a key's leading bits, then a hit. A hit is a token, then a grade of evidence, which is 0 for a miss.
GRADES, HITS, KEYS_PER_TAG = 2**5, 2**25, 4
LAST_ENTRY = 2**63 - 1  # ends the sorted entries, so that every search lands on one


class Clues(NamedTuple):
    """What the network is told at each step."""

    rows: Ids  # [orders, ...]: each order's grade, and whether its token is the guess
    guess: Ids  # [...]: the token of the longest context found, or else EOS


def clue_rows(orders: Sequence[int]) -> int:
    return 2 * GRADES * len(orders)


def tags_of(keys: Ids) -> Ids:
    """The least entry that each key could have."""
    return keys // KEYS_PER_TAG * HITS


class RecallTable:
    def __init__(self, orders: Sequence[int], entries: Ids) -> None:
        self.orders, self.entries = tuple(orders), entries

    def hits(self, window: Ids) -> Ids:
        """Hits [orders, T, B] for a `window` of ids that starts max(orders) - 1 steps early."""
        tags = tags_of(np.stack(list(keys_of(window, self.orders))))
        hits = self.entries.take(self.entries.searchsorted(tags), mode="clip") - tags
        return hits * ((hits >= 0) & (hits < HITS - 1))

    def clues_for(self, keys: Sequence[int]) -> tuple[list[int], int]:
        """`clues_of` for one step of one stream, from each order's key."""
        tags = [key // KEYS_PER_TAG * HITS for key in keys]
        found = self.entries.take(self.entries.searchsorted(tags), mode="clip").tolist()
        hits = [entry - tag if 0 <= entry - tag < HITS - 1 else 0 for entry, tag in zip(found, tags, strict=True)]
        guess = next(filter(None, reversed(hits)), 0) // GRADES
        return [(2 * order + (hit // GRADES == guess)) * GRADES + hit % GRADES for order, hit in enumerate(hits)], guess


def clues_of(hits: Ids) -> Clues:
    tokens, grades = np.divmod(hits, GRADES)
    guess = tokens[0]
    for token, grade in zip(tokens[1:], grades[1:], strict=True):
        guess = np.where(grade, token, guess)
    orders = np.arange(len(hits)).reshape(-1, *[1] * guess.ndim)
    return Clues((2 * orders + (tokens == guess)) * GRADES + grades, guess.astype(np.int64))


def check_entries(entries: Ids, vocabulary: int) -> None:
    if entries[-1] != LAST_ENTRY or (entries[1:] <= entries[:-1]).any() or entries[0] < 0:
        raise ValueError("the recall table is out of order")
    if (entries[:-1].astype(np.uint32) % HITS).max(initial=0) >= vocabulary * GRADES:
        raise ValueError("the recall table does not fit the vocabulary")
