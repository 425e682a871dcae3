"""The input layer of the classifier and the tagger: a vector for each known feature, summed at each position."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Floats, Ids
from charlm.layers import compiled
from charlm.layers.ops import sum_bags
from charlm.text.features import ABSENT, Keys, code_points, word_forms, word_keys

_COUNTED_KEYS = 2**22
_WORD_KEYS = 25


def hashed_words(words: Sequence[str]) -> Keys:
    """`word_keys`, in C where that is built."""
    if compiled.scan_path() == "numpy":
        return word_keys(words)
    forms = list(chain.from_iterable(zip(*word_forms(words), strict=True)))
    keys = np.empty((len(words), _WORD_KEYS), np.uint64)
    compiled.extension.hash_words(*code_points(forms, np.int32), keys.view(np.int64))
    return keys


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


class FeatureIndex:
    """Finds keys among the sorted `known` ones. Keys are spread evenly, so their first bits tell where to look."""

    def __init__(self, known: Keys) -> None:
        bits = (2 * len(known) + 1).bit_length()
        self._shift = np.uint64(64 - bits)
        self._known = np.append(known, np.uint64(2**64 - 1))  # so that every search ends
        sizes = np.bincount((known >> self._shift).view(np.int64), minlength=2**bits)
        self._firsts = (sizes.cumsum() - sizes).astype(np.int32)

    def ids(self, keys: Keys) -> NDArray[np.int32]:
        """Each key's place, counted from 1. It is 0 for a key that is absent or unknown."""
        sought = keys.ravel()
        places = self._firsts.take((sought >> self._shift).view(np.int64))
        behind = np.flatnonzero(self._known.take(places) < sought)
        places[behind] += 1
        behind = behind[self._known.take(places[behind]) < sought[behind]]
        places[behind] = np.searchsorted(self._known, sought[behind])
        found = (self._known.take(places) == sought) & (places < len(self._known) - 1)
        ids: NDArray[np.int32] = (places + 1) * found
        return ids.reshape(keys.shape)


def summed(table: Floats, ids: NDArray[np.integer], threads: int = 1) -> Floats:
    """For each row of `ids`, the sum of those rows of `table`. An id of 0 adds nothing."""
    present = ids > 0
    return sum_bags(table, ids[present].astype(np.int64), present.sum(axis=1), threads=threads)
