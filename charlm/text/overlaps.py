"""Finding the repeats inside longer sequences, as in a corpus of overlapping chunks of one text.

Most long repeats are a property of the text, such as a formula or a definition, and new text will have them too. Chunks
are told from those by how they begin: in the middle of another sequence.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from charlm import limits
from charlm.arrays import Ids

_REPEAT_CHARACTERS, _FEWEST_REPEAT_TOKENS = 32, 8
_SKIPPED_TOKENS = 2  # a chunk may begin inside a word, which is then cut in another way
_SCANNED_TOKENS, _SCANNED_RUN = 2**21, 2**17
_SAMPLED_STARTS, _SAMPLED_TOKENS = 2**13, 2**22
_MOST_SHARING, _FEWEST_MATCHES = 8, 3
_MULTIPLIER = 0x9E3779B97F4A7C15

Text = NDArray[np.unsignedinteger]


def repeat_length(tokens_per_character: float) -> int:
    """In tokens: a shorter repeat may be chance."""
    return max(_FEWEST_REPEAT_TOKENS, round(_REPEAT_CHARACTERS * min(tokens_per_character, 1)))


def begins_inside(sequences: Text, text: Text, end: int, length: int, share: float) -> bool:
    """Whether a `share` of the `sequences` begin in the middle of one of `text`. `end` ends each.

    A large text is searched whole only if a part of it gives cause.
    """
    if not len(sequences):
        return False
    starts = np.append(0, 1 + np.flatnonzero(sequences[:_SAMPLED_TOKENS] == end))[:_SAMPLED_STARTS]
    openings = sequences.take(starts[:, None] + np.arange(_SKIPPED_TOKENS + length), mode="clip")
    openings = openings[(openings != end).all(axis=1), _SKIPPED_TOKENS:]
    keys, counts = np.unique(openings.astype(np.uint64) @ _powers(length), return_counts=True)
    # An opening that many sequences share is a formula.
    if len(keys := keys[counts <= _MOST_SHARING]) < _FEWEST_MATCHES:
        return False
    runs, wanted = range(0, len(text), _SCANNED_RUN), share * len(openings)
    stride = len(text) // _SCANNED_TOKENS + 1
    found = _found_inside(keys, (text[first : first + _SCANNED_RUN] for first in runs[::stride]), end, length)
    # A common phrase is found in any part of a text, so a count that was scaled up is only a suspicion.
    if stride > 1 and found * stride >= wanted:
        whole = (text[first : first + _SCANNED_RUN] for first in runs if first < limits.OVERLAPPING_TOKENS)
        found = _found_inside(keys, whole, end, length)
    return found >= max(_FEWEST_MATCHES, wanted)


def _found_inside(keys: NDArray[np.uint64], runs: Iterable[Text], end: int, length: int) -> int:
    """How many of the hashed openings occur in these runs of text, away from the start of a sequence."""
    is_found = np.zeros(len(keys), bool)
    for run in runs:
        places = np.arange(len(run))
        offsets = places - np.maximum.accumulate(np.where(run == end, places, -1))
        hashes = _hashes(run, length)
        hashes = np.sort(hashes[offsets[: len(hashes)] > 2 * _SKIPPED_TOKENS + length // 4])
        if len(hashes):
            is_found |= hashes.take(hashes.searchsorted(keys), mode="clip") == keys
    return int(is_found.sum())


def first_occurrences(text: Text, end: int, length: int) -> Ids:
    """For each token inside a repeat of `length` tokens, the place where it first stood. For any other, its own."""
    places, hashes = np.arange(len(text)), _hashes(text, length)
    ends = np.append(0, (text == end).cumsum())
    starts = np.flatnonzero(ends[length:] == ends[:-length]) if len(hashes) else places[:0]
    _, firsts, groups = np.unique(hashes[starts], return_index=True, return_inverse=True)
    shifts = np.zeros(len(text), np.int64)
    shifts[starts] = starts - starts[firsts][groups]
    latest = np.maximum.accumulate(np.where(shifts > 0, places, -length))
    sources: Ids = places - shifts[latest.clip(0)] * (places - latest < length)
    while ((further := sources[sources]) != sources).any():
        sources = further
    return sources


def _powers(length: int) -> NDArray[np.uint64]:
    return np.array([pow(_MULTIPLIER, power + 1, 2**64) for power in range(length)], np.uint64)


def _hashes(text: Text, length: int) -> NDArray[np.uint64]:
    """A polynomial hash of the `length` tokens from each place on."""
    if len(text) < length:
        return np.empty(0, np.uint64)
    hashes: NDArray[np.uint64] = np.lib.stride_tricks.sliding_window_view(text.astype(np.uint64), length) @ _powers(
        length
    )
    return hashes
