"""Choosing the examples that are held out. The choice depends on the corpus alone, not on its order or the seed."""

import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import xxhash

from charlm.arrays import Flags, Ids
from charlm.layers.features import FeatureIndex
from charlm.text.copies import Stretches, find_copies
from charlm.text.features import ABSENT, Keys, Substrings

_NO_PUNCTUATION = str.maketrans(dict.fromkeys(string.punctuation, " "))
_COMPARED_CHARACTERS = 2000  # of a long text
_MOST_ADDED_WORDS = 4  # at each end of a text
_SHORTEST_EXTENDED = 12  # characters. Shorter phrases recur in texts that have nothing to do with each other.
_TEMPLATE_TEXTS, _TEMPLATE_SHARE = 20, 0.02  # more similar texts than both of these follow a template
_RUN_TEXTS = 4096


class Copies(NamedTuple):
    """Three keys for each example, which it shares with ever looser copies of its text."""

    exact: Keys
    extended: Keys  # the same text with a few words added, such as "Hello" or "Thanks"
    near: Keys  # those, and texts with a few edits

    @classmethod
    def among(cls, text_at: Callable[[int], str], strata: Ids, exact_only: bool = False) -> "Copies":
        """Similar texts of different strata are contrasts, and not copies."""
        count = len(strata)
        keys = np.fromiter((_hash(text_at(place)) for place in range(count)), np.uint64, count)
        if exact_only:
            return cls(keys, keys, keys)
        distinct, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)

        def words_of(places: Ids) -> Iterator[list[str]]:
            for start in range(0, len(places), _RUN_TEXTS):
                texts = (text_at(at)[:_COMPARED_CHARACTERS] for at in firsts[places[start:][:_RUN_TEXTS]].tolist())
                yield [" ".join(text.translate(_NO_PUNCTUATION).split()) or text for text in texts]

        def checked(originals: Ids) -> Ids:
            originals = np.where(strata[firsts[originals]] == strata[firsts], originals, everyone)
            is_template = np.bincount(originals)[originals] > max(_TEMPLATE_TEXTS, _TEMPLATE_SHARE * len(distinct))
            return np.where(is_template, everyone, originals)

        everyone = np.arange(len(distinct))
        extended = checked(_extended(lambda: words_of(everyone)))
        roots = np.flatnonzero(extended == everyone)
        similar = everyone.copy()
        similar[roots] = roots[find_copies(list(map(_as_stretches, words_of(roots))))[1]] if len(roots) else roots
        return cls(keys, distinct[extended][inverse], distinct[checked(similar[extended])][inverse])


def held_out(groups: Keys, strata: Ids, names: Sequence[str], counted: Flags, wanted: int, rescue: bool) -> Flags:
    """Which examples to hold out: about `wanted` of the `counted` ones, with the rest of their groups.

    Each stratum keeps its share. With `rescue`, one whose groups are all too large gives up its smallest.
    """
    order = np.flatnonzero(counted)[groups[counted].argsort(kind="stable")]
    keys, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    totals = np.bincount(strata[counted], minlength=len(names))
    quotas = _quotas(totals, names, wanted)
    # A group far larger than the others would be much of what there is to learn, and would dominate the figure.
    largest = max(2 * np.median(sizes) if rescue else 2, wanted // 10)
    is_held = np.zeros(len(keys), bool)
    for group in np.flatnonzero(sizes <= largest)[: 50 * wanted].tolist():
        needed = Counter(strata[order[starts[group] :][: sizes[group]]].tolist())
        if all(quotas[stratum] >= count for stratum, count in needed.items()):
            quotas.subtract(needed)
            is_held[group] = True
    own_strata = strata[order[starts]]
    is_due = np.bincount(strata) * wanted >= len(strata)
    is_due[strata[order[is_held.repeat(sizes)]]] = False
    for stratum in np.flatnonzero(is_due).tolist() if rescue else ():
        fitting = np.flatnonzero((own_strata == stratum) & (2 * sizes <= totals[stratum]))
        is_held[fitting[sizes[fitting].argsort(kind="stable")[:1]]] = True
    return np.isin(groups, keys[is_held])


def ranks_among_equals(keys: Keys) -> Ids:
    """How many equal keys come before each."""
    order = keys.argsort(kind="stable")
    ranks = np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return ranks


def _extended(batches: Callable[[], Iterator[list[str]]]) -> Ids:
    """For each text, the shortest that it grew from by gaining words at its ends, or else itself."""
    wholes, firsts = np.unique(np.concatenate([Substrings(texts).whole() for texts in batches()]), return_index=True)
    index, found = FeatureIndex(wholes), []
    for texts in batches():
        substrings = Substrings(texts)
        best, shortest = np.zeros(len(texts), np.int64), substrings.lengths + 1
        for start, end in product(*_word_edges(texts, substrings.lengths)):
            fits = (end - start < shortest) & (end - start >= np.maximum(_SHORTEST_EXTENDED, substrings.lengths / 2))
            fits |= best == 0  # the whole text comes first
            ids = index.ids(np.where(fits, substrings.part(start, end), ABSENT))
            best, shortest = np.where(ids > 0, ids, best), np.where(ids > 0, end - start, shortest)
        found.append(firsts[best - 1])
    originals = np.concatenate(found)
    while (originals[originals] != originals).any():
        originals = originals[originals]
    return originals


def _word_edges(texts: Sequence[str], lengths: Ids) -> tuple[list[Ids], list[Ids]]:
    """In each text: the starts of its first few words, and the ends of its last few."""
    codes = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
    spaces, starts = np.append(np.flatnonzero(codes == ord(" ")), len(codes)), lengths.cumsum() - lengths
    first, last = spaces.searchsorted(starts), spaces.searchsorted(starts + lengths)
    steps = range(_MOST_ADDED_WORDS)
    return (
        [0 * lengths, *((spaces.take(first + step, mode="clip") + 1 - starts).clip(0, lengths) for step in steps)],
        [lengths, *((spaces.take(last - 1 - step, mode="clip") - starts).clip(0, lengths) for step in steps)],
    )


def _as_stretches(texts: list[str]) -> Stretches:
    encoded = [f"{text}\n".encode() for text in texts]
    return Stretches(np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)]))


def _quotas(sizes: Ids, names: Sequence[str], wanted: int) -> Counter[int]:
    """Each stratum's part of `wanted`, always less than half of it. Rounding carries over, so small ones get a turn."""
    order = sorted(range(len(names)), key=lambda stratum: _hash(names[stratum]))
    bounds = pairwise((np.append(0, sizes[order].cumsum()) * wanted // sizes.sum()).tolist())
    shares = zip(order, bounds, strict=True)
    return Counter({stratum: min(end - start, (int(sizes[stratum]) - 1) // 2) for stratum, (start, end) in shares})


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode())
