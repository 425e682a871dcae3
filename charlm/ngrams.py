"""The index of frequent n-grams, whose vectors are added to a token's own.

An n-gram is the current token and those just before it. It never reaches past an EOS: EOS fills its earlier places.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from charlm.cells.reference import Ids
from charlm.tokenizers import EOS

# Small enough that no product overflows 64 signed bits, so that any runtime can compute the same keys.
HASH_MULTIPLIER = 5_184_449
HASH_MODULUS = 2**40


def keys_of(window: Ids, orders: Sequence[int]) -> Iterator[Ids]:
    """For each order, the key of the n-gram that ends at each step. `window` starts max(orders) - 1 steps early."""
    context = orders[-1] - 1
    steps = len(window) - context
    keys, open_ended = np.zeros_like(window[context:]), np.True_
    for back in range(context + 1):
        tokens = window[context - back :][:steps] * open_ended
        open_ended = tokens != EOS
        keys = ((keys + tokens + 1) * HASH_MULTIPLIER) & (HASH_MODULUS - 1)
        if back + 1 in orders:
            yield keys


class NgramIndex:
    """Finds n-grams' rows. Row 0, whose key is -1 and whose vector is zero, stands for every other n-gram."""

    def __init__(self, orders: Sequence[int], keys: Ids, slots: int) -> None:
        self.orders, self.keys, self.context = tuple(orders), keys, orders[-1] - 1
        self._row_at = np.zeros(slots, np.int32)
        self._row_at[keys[1:] % slots] = np.arange(1, len(keys))
        # Indexing a memoryview is several times quicker than indexing an array.
        self._row_view, self._key_view = self._row_at.data, keys.data

    def rows(self, window: Ids) -> Ids:
        """Rows [orders, T, B] for a `window` [context + T, B] of ids."""
        keys = np.stack(list(keys_of(window, self.orders)))
        rows = self._row_at.take(keys % len(self._row_at))
        found: Ids = np.multiply(rows, self.keys.take(rows) == keys, dtype=np.int64)
        return found

    def rows_after(self, recent: Sequence[int]) -> list[int]:
        """The rows other than 0 for one stream, whose last context + 1 ids are given, newest first."""
        rows, key, token, slots = [], 0, -1, len(self._row_view)
        for order, earlier in enumerate(recent, 1):
            if token != EOS:
                token = earlier
            key = (key + token + 1) * HASH_MULTIPLIER % HASH_MODULUS
            if order in self.orders and self._key_view[row := self._row_view[key % slots]] == key:
                rows.append(row)
        return rows
