"""Finding the repeats inside longer sequences, as in a corpus of overlapping chunks of one text.

Most long repeats are a property of the text, such as a formula or a definition, and new text will have them too. Chunks
are told from those by how they begin: in the middle of another sequence.
"""

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Ids

_REPEAT_CHARACTERS, _FEWEST_REPEAT_TOKENS = 32, 8
_SKIPPED_TOKENS = 2  # a chunk may begin inside a word, which is then cut in another way
_SCANNED_TOKENS, _SCANNED_RUN = 2**21, 2**17
_SAMPLED_STARTS, _SAMPLED_TOKENS = 2**16, 2**25
_MOST_SHARING, _FEWEST_MATCHES = 8, 3
_MULTIPLIER = 0x9E3779B97F4A7C15

Text = NDArray[np.unsignedinteger]


def repeat_length(tokens_per_character: float) -> int:
    """In tokens: a shorter repeat may be chance."""
    return max(_FEWEST_REPEAT_TOKENS, round(_REPEAT_CHARACTERS * min(tokens_per_character, 1)))


def begins_inside(sequences: Text, text: Text, end: int, length: int, share: float) -> bool:
    """Whether a `share` of the `sequences` begin in the middle of one of `text`. `end` ends each.

    Only a part of a large text is searched, and the matches are scaled up.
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
    is_found, scanned = np.zeros(len(keys), bool), 0
    for first in range(0, len(text), _SCANNED_RUN * (len(text) // _SCANNED_TOKENS + 1)):
        run = text[first : first + _SCANNED_RUN]
        places = np.arange(len(run))
        offsets = places - np.maximum.accumulate(np.where(run == end, places, -1))
        hashes = _hashes(run, length)
        hashes = np.sort(hashes[offsets[: len(hashes)] > 2 * _SKIPPED_TOKENS + length // 4])
        if len(hashes):
            is_found |= hashes.take(hashes.searchsorted(keys), mode="clip") == keys
        scanned += len(run)
    found = int(is_found.sum())
    return found >= _FEWEST_MATCHES and found * len(text) / scanned >= share * len(openings)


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
