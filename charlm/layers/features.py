"""The input layer of the classifier and the tagger: a vector for each known feature, summed at each position."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Floats, Ids
from charlm.text.features import ABSENT, Keys

_COUNTED_KEYS = 2**22
_SUMMED_FLOATS = 2**17  # what stays in a core's cache


def frequent_keys(batches: Iterable[Keys], least: int, most: int) -> tuple[Keys, Ids]:
    """The `most` frequent of the keys that come at least `least` times, in sorted order, and their counts.

    Memory is bounded: when there are too many kinds of key, the rarer half is forgotten.
    """
    keys, counts = np.zeros(0, np.uint64), np.zeros(0, np.int64)
    room = max(_COUNTED_KEYS, 4 * most)
    for batch in batches:
        new_keys, new_counts = np.unique(batch[batch != ABSENT], return_counts=True)
        keys, counts = np.append(keys, new_keys), np.append(counts, new_counts)
        order = np.argsort(keys, kind="stable")
        keys, firsts = np.unique(keys[order], return_index=True)
        counts = np.add.reduceat(counts[order], firsts)
        if len(keys) > room:
            keys, counts = _most_frequent(keys, counts, room // 2)
    return _most_frequent(keys[counts >= least], counts[counts >= least], most)


def _most_frequent(keys: Keys, counts: Ids, most: int) -> tuple[Keys, Ids]:
    kept = np.sort(np.argsort(-counts, kind="stable")[:most])
    return keys[kept], counts[kept]


def feature_ids(known: Keys, keys: Keys) -> NDArray[np.int32]:
    """Each key's place among the sorted `known` keys, counted from 1. It is 0 for a key that is absent or unknown."""
    ids = np.zeros(keys.size, np.int32)
    if len(known):
        # A search for sorted keys stays in the cache, which more than pays for the sort.
        order = np.argsort(keys, axis=None)
        sought = keys.ravel()[order]
        places = np.searchsorted(known, sought).clip(max=len(known) - 1)
        ids[order] = np.where(known[places] == sought, places + 1, 0)
    return ids.reshape(keys.shape)


def summed(table: NDArray[np.floating], ids: NDArray[np.integer]) -> Floats:
    """For each row of `ids`, the sum of those rows of `table`. The table's row 0 must be zero."""
    ids = ids[:, ids.any(axis=0)]
    sums = np.empty((len(ids), table.shape[1]), np.float32)
    rows = max(1, _SUMMED_FLOATS // max(1, ids.shape[1] * table.shape[1]))
    for start in range(0, len(ids), rows):
        table.take(ids[start : start + rows].T, axis=0).sum(axis=0, dtype=np.float32, out=sums[start : start + rows])
    return sums
