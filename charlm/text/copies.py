"""Finding the stretches of a corpus that repeat an earlier one, exactly or nearly.

Each stretch gets a few minimum hashes of its short runs of tokens (MinHash, Broder 1997). Stretches that share a pair
of them are then compared by edit distance.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Ids

_HASHES, _BAND = 12, 2
_FEWEST_AGREEING = 5  # of the hashes, for a pair to be worth comparing
_LEAST_SIMILARITY = 0.85  # the share of both stretches that they have in common
_SHORTEST_NEAR_COPY = 16  # bytes of ids. Shorter stretches, such as names, differ a little without being copies.
_CHUNK_TOKENS = 2**17
_MULTIPLIERS = np.random.default_rng(0).integers(2**31, 2**32, _HASHES, np.uint32) | np.uint32(1)
_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)


class Segments(NamedTuple):
    """A text of ids, cut into stretches that are not empty."""

    tokens: NDArray[np.unsignedinteger]
    edges: Ids  # the start of each, then the end of the last

    def spelt(self, index: int) -> str:
        """One character for each id."""
        ids = self.tokens[self.edges[index] : self.edges[index + 1]]
        return ids.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")


def find_copies(texts: Sequence[Segments]) -> tuple[Ids, Ids]:
    """For the stretches of all the texts in a row: the first that equals each, and the first that is much like each."""
    hashed = [_hashes(text, first, last) for text in texts for first, last in _chunks(text.edges)]
    wholes, minima = (np.concatenate(part) for part in zip(*hashed, strict=True))
    del hashed
    equal = _first_with_same(wholes)
    sizes = np.concatenate([np.diff(text.edges) * text.tokens.itemsize for text in texts])
    compared = np.flatnonzero((equal == np.arange(len(equal))) & (sizes >= _SHORTEST_NEAR_COPY))
    minima = minima[compared]

    likest, agreeing = np.arange(len(compared)), np.zeros(len(compared), np.int64)
    for band in range(0, _HASHES, _BAND):
        first = _first_with_same(np.ascontiguousarray(minima[:, band : band + _BAND]).view(np.uint64).ravel())
        later = np.flatnonzero(first != np.arange(len(first)))
        agreement = (minima[later] == minima[first[later]]).sum(axis=1)
        better = agreement > agreeing[later]
        likest[later[better]], agreeing[later[better]] = first[later[better]], agreement[better]
    suspects = np.flatnonzero(agreeing >= _FEWEST_AGREEING)
    return equal, _confirmed(texts, compared[suspects], compared[likest[suspects]], len(equal))[equal]


def ranks_among_equals(keys: NDArray[np.integer]) -> Ids:
    """How many equal keys come before each."""
    order = keys.argsort(kind="stable")
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return ranks


def _confirmed(texts: Sequence[Segments], suspects: Ids, partners: Ids, count: int) -> Ids:
    """Each suspect is compared with its partner's original, so that a chain of small changes is not one group."""
    from rapidfuzz.distance import Indel

    def spelt(index: int) -> str:
        for text in texts:
            if index < len(text.edges) - 1:
                break
            index -= len(text.edges) - 1
        return text.spelt(index)

    originals = np.arange(count)
    for suspect, partner in zip(suspects, partners, strict=True):
        if Indel.normalized_similarity(spelt(suspect), spelt(originals[partner]), score_cutoff=_LEAST_SIMILARITY):
            originals[suspect] = originals[partner]
    return originals


def _chunks(edges: Ids) -> list[tuple[int, int]]:
    cuts = np.unique([*edges.searchsorted(np.arange(edges[0], edges[-1], _CHUNK_TOKENS)), len(edges) - 1]).tolist()
    return list(pairwise(cuts))


def _hashes(text: Segments, first: int, last: int) -> tuple[NDArray[np.uint64], NDArray[np.uint32]]:
    """For some stretches: a hash of each whole, and the minima [stretches, _HASHES] over its runs of a few ids."""
    edges = text.edges[first : last + 1] - text.edges[first]
    ids = text.tokens[text.edges[first] : text.edges[last]].astype(np.uint64)
    starts, run_length = edges[:-1], 6 if text.tokens.itemsize == 1 else 3
    offsets = np.arange(len(ids)) - np.repeat(starts, np.diff(edges))
    wholes = np.add.reduceat(
        _scrambled(_scrambled(ids + (offsets.view(np.uint64) << np.uint64(20)) + np.uint64(1))), starts
    )

    runs = ids.copy()
    for back in range(1, run_length):
        runs[back:] += ids[:-back] << np.uint64(back * (60 // run_length))
    hashes = (_scrambled(runs) >> np.uint64(24)).astype(np.uint32)
    # A run that began in the stretch before repeats this one's first whole run instead.
    partial = np.flatnonzero(offsets < run_length - 1)
    hashes[partial] = hashes.take(partial - offsets[partial] + run_length - 1, mode="clip")
    return wholes, np.stack([np.minimum.reduceat(hashes * factor, starts) for factor in _MULTIPLIERS], axis=1)


def _scrambled(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    values = values * _SCRAMBLER
    values ^= values >> np.uint64(29)
    return values


def _first_with_same(keys: NDArray[Any]) -> Ids:
    order = keys.argsort()
    starts = np.flatnonzero(np.append(True, np.diff(keys[order]) != 0))[: len(keys)]
    firsts = np.empty(len(keys), np.int64)
    firsts[order] = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(keys)))
    return firsts
