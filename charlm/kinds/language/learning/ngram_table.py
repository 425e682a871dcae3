"""Choosing the n-grams that get a vector, and learning those vectors."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Ids
from charlm.layers.counts.ngrams import keys_of
from charlm.text.tokenizers import EOS

_COUNTED_TOKENS = 2**22
_COUNTED_STRETCHES = 256
_SLOTS_PER_ROW = 16


def frequent_ngrams(
    tokens: NDArray[np.unsignedinteger], orders: Sequence[int], least_count: int, most_rows: int
) -> tuple[Ids, int]:
    """The keys for an `NgramIndex`, most frequent first, and its number of slots."""
    stretches = np.array_split(tokens, _COUNTED_STRETCHES)
    sample = [stretch[: _COUNTED_TOKENS // _COUNTED_STRETCHES] for stretch in stretches]
    window = np.concatenate([np.full(orders[-1], EOS), *sample]).astype(np.int64)
    tallies = []
    for keys in keys_of(window, orders):
        tally = np.stack(np.unique(keys, return_counts=True))
        tallies.append(tally[:, tally[1] >= least_count])
    keys, counts = np.concatenate(tallies, axis=1)
    keys = keys[np.argsort(-counts, kind="stable")[:most_rows]]
    slots = _SLOTS_PER_ROW * len(keys) + 1
    # Of the n-grams that want one slot, the most frequent has it.
    winners = np.sort(np.unique(keys % slots, return_index=True)[1])
    return np.append(-1, keys[winners]), slots
