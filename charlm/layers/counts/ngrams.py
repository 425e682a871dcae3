"""The index of frequent n-grams, whose vectors are added to a token's own.

An n-gram is the current token and those just before it. It never reaches past an EOS: EOS fills its earlier places.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from charlm.arrays import Ids
from charlm.text.tokenizers import EOS

# Small enough that no product overflows 64 signed bits, so that any runtime can compute the same keys.
HASH_MULTIPLIER = 5_184_449
HASH_MODULUS = 2**40


def keys_of(window: Ids, orders: Sequence[int]) -> Iterator[Ids]:
    """For each order, the key of the n-gram that ends at each step. `window` starts max(orders) - 1 steps early."""
    context = orders[-1] - 1
    steps = len(window) - context
    keys, open_ended = np.zeros_like(window[context:]), np.ones(window[context:].shape, bool)
    inside, window = window != EOS, window.astype(np.int32)
    for back in range(context + 1):
        part = slice(context - back, context - back + steps)
        keys += window[part] * open_ended + 1
        keys *= HASH_MULTIPLIER  # wraps round, which leaves the low bits right
        open_ended &= inside[part]
        if back + 1 in orders:
            yield keys & (HASH_MODULUS - 1)


def keys_after(recent: Sequence[int]) -> list[int]:
    """The keys of orders 0, 1, 2 and so on for one stream, whose last ids are given, newest first."""
    keys, key, token = [0], 0, -1
    for earlier in recent:
        if token != EOS:
            token = earlier
        keys.append(key := (key + token + 1) * HASH_MULTIPLIER % HASH_MODULUS)
    return keys


class NgramIndex:
    """Finds n-grams' rows. Row 0, whose key is -1 and whose vector is zero, stands for every other n-gram."""

    def __init__(self, orders: Sequence[int], keys: Ids, slots: int) -> None:
        self.orders, self.keys = tuple(orders), keys
        self._row_at = np.zeros(slots, np.int32)
        self._row_at[keys[1:] % slots] = np.arange(1, len(keys))
        # Indexing a memoryview is several times quicker than indexing an array.
        self._row_view, self._key_view = self._row_at.data, keys.data

    def rows(self, window: Ids) -> Ids:
        """Rows [orders, T, B] for a `window` of ids that starts max(orders) - 1 steps early."""
        keys = np.stack(list(keys_of(window, self.orders)))
        rows = self._row_at.take(keys % len(self._row_at))
        found: Ids = np.multiply(rows, self.keys.take(rows) == keys, dtype=np.int64)
        return found

    def rows_for(self, keys: Sequence[int]) -> list[int]:
        """The rows other than 0 for one step of one stream, from what `keys_after` gives."""
        slots, wanted = len(self._row_view), (keys[order] for order in self.orders)
        return [row for key in wanted if self._key_view[row := self._row_view[key % slots]] == key]


def recent_part(window: Ids, steps: int, orders: Sequence[int]) -> Ids:
    """Of a window that starts earlier still, the part that these orders need for its last `steps`."""
    return window[len(window) - steps - orders[-1] + 1 :]
