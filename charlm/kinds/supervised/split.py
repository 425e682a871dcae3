"""Choosing the examples that are held out. The choice depends on the corpus alone, not on its order or the seed."""

import base64
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import count, pairwise, product
from typing import NamedTuple

import numpy as np
import xxhash

from charlm.arrays import Flags, Ids
from charlm.layers.features import FeatureIndex
from charlm.text.copies import Segments, find_copies
from charlm.text.features import Keys, Substrings, joined
from charlm.text.fingerprints import Fingerprints, Hashes

_NO_PUNCTUATION = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
_COMPARED_CHARACTERS = 2000  # of a long text
_MOST_ADDED_WORDS = 4  # at each end of a text
_SHORTEST_EXTENDED = 12  # characters. Shorter phrases recur in texts that have nothing to do with each other.
_TEMPLATE_TEXTS, _TEMPLATE_SHARE = 20, 0.02
_SHORTEST_SIMILAR, _LEAST_SIMILARITY = 16, 0.82  # bytes, and the share of them that two texts have in common
_SORTED_BYTES = 48
_RUN_TEXTS = 1024


class Copies(NamedTuple):
    """Three keys for each example, which it shares with ever looser copies of its text."""

    exact: Keys
    extended: Keys  # the same text with a few words added, such as "Hello" or "Thanks"
    near: Keys  # those, and texts with a few edits

    @classmethod
    def among(cls, text_at: Callable[[int], str], strata: Ids, exact_only: bool = False) -> "Copies":
        """Similar texts of different strata are contrasts, and not copies."""
        keys = np.fromiter((_hash(text_at(place)) for place in range(len(strata))), np.uint64)
        if exact_only:
            return cls(keys, keys, keys)
        distinct, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)

        blocks = [_bare_lines(map(text_at, places.tolist())) for places in _in_runs(firsts)]

        strata = strata[firsts]
        extended = _unless_templates(_connected(_extensions(blocks, strata), strata), np.arange(len(distinct)))
        text = np.frombuffer(b"".join(blocks), np.uint8)
        del blocks
        lines = Segments(text, np.append(0, np.flatnonzero(text == ord("\n")) + 1))
        links = [extended, find_copies([lines])[1], *(_sorted_neighbours(lines, strata, step) for step in (1, -1))]
        near = _unless_templates(_connected(np.stack(links), strata), extended)
        return cls(keys, distinct[extended][inverse], distinct[near][inverse])


def held_out(
    groups: Keys, strata: Ids, names: Sequence[str], counted: Flags, barred: Flags, wanted: int, rescue: bool
) -> Flags:
    """Which examples to hold out: about `wanted` of the `counted` ones, in whole groups with none `barred`.

    Each stratum keeps its share. With `rescue`, one whose groups are all too large gives up its smallest.
    """
    order = np.flatnonzero(counted)[groups[counted].argsort(kind="stable")]
    keys, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    totals = np.bincount(strata[counted], minlength=len(names))
    quotas = _quotas(totals, names, wanted)
    # A group far larger than the others would be much of what there is to learn, and would dominate the figure.
    largest = max(2 * np.median(sizes) if rescue else 2, wanted // 10)
    is_held, is_free = np.zeros(len(keys), bool), ~np.isin(keys, groups[barred], kind="sort")
    for group in np.flatnonzero(is_free & (sizes <= largest))[: 50 * wanted].tolist():
        needed = Counter(strata[order[starts[group] :][: sizes[group]]].tolist())
        if all(quotas[stratum] >= size for stratum, size in needed.items()):
            quotas.subtract(needed)
            is_held[group] = True
    own_strata = strata[order[starts]]
    is_due = np.bincount(strata) * wanted >= len(strata)
    is_due[strata[order[is_held.repeat(sizes)]]] = False
    for stratum in np.flatnonzero(is_due).tolist() if rescue else ():
        fitting = np.flatnonzero(is_free & (own_strata == stratum) & (2 * sizes <= totals[stratum]))
        is_held[fitting[sizes[fitting].argsort(kind="stable")[:1]]] = True
    return np.isin(groups, keys[is_held], kind="sort")


def folds_of(text_at: Callable[[int], str], strata: Ids, documents: Ids, count: int) -> Ids:
    """Each example's fold, for cross-validation. The strata are spread evenly over the folds.

    Copies share a fold even if their labels differ, and so do the examples that have one number in `documents`.
    """
    alike = np.zeros_like(strata)
    near = Copies.among(text_at, alike).near
    found = [np.unique(keys, return_index=True, return_inverse=True) for keys in (near, documents)]
    groups = _connected(np.stack([firsts[inverse] for _, firsts, inverse in found]), alike)
    firsts, inverse = np.unique(groups, return_inverse=True)
    folds: Ids = (np.lexsort((near[firsts], strata[firsts])).argsort() % count)[inverse]
    return folds


def coarse_filter(keys: Keys) -> str:
    """In base64. These keys match it, and so does a third of all others, so it confirms no guess of a text."""
    fingerprints = Fingerprints.sized_for(len(keys))
    fingerprints.add(_probes(keys))
    return base64.b64encode(fingerprints.coarse().bits.tobytes()).decode()


def matches_any(keys: Keys, filters: Sequence[str]) -> Flags:
    matches = np.zeros(len(keys), bool)
    for each in filters:
        bits, probes = np.frombuffer(base64.b64decode(each), np.uint8), _probes(keys)
        matches |= (bits[(probes >> 3) % len(bits)] >> (probes & 7) & 1).all(axis=1)
    return matches


def _probes(keys: Keys) -> Hashes:
    return np.stack([keys, joined(keys, keys)], axis=1).astype("<u8").view("<u4")


def _bare_lines(texts: Iterable[str]) -> bytes:
    """The texts as lines of UTF-8 with no punctuation, which take far less memory than a string for each."""
    lines = (text[:_COMPARED_CHARACTERS].encode() for text in texts)
    return b"".join((b" ".join(line.translate(_NO_PUNCTUATION).split()) or line) + b"\n" for line in lines)


def _extensions(blocks: Sequence[bytes], strata: Ids) -> Ids:
    """[2, texts]: the first with the same words as each, and the longest that it grew from by words at its ends."""
    marks = strata.astype(np.uint64)
    keys = np.concatenate([Substrings(block.decode().split("\n")[:-1]).whole() for block in blocks]) + marks
    wholes, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    index, originals = FeatureIndex(wholes), firsts[inverse]
    for block, offset in zip(blocks, count(0, _RUN_TEXTS)):
        texts, own = block.decode().split("\n")[:-1], slice(offset, offset + _RUN_TEXTS)
        substrings = Substrings(texts)
        lengths = substrings.lengths
        to_beat = np.maximum(_SHORTEST_EXTENDED, lengths // 3) - 1
        for start, end in product(*_word_edges(texts, lengths)):
            ids = index.ids(substrings.part(start, end) + marks[own])
            is_better = (ids > 0) & (to_beat < end - start) & (end - start < lengths)
            originals[own][is_better], to_beat[is_better] = firsts[ids[is_better] - 1], (end - start)[is_better]
    return np.stack([firsts[inverse], originals])


def _sorted_neighbours(lines: Segments, strata: Ids, step: int) -> Ids:
    """For each line, the one before it in sorted order if that is much like it. A step of -1 sorts by their ends.

    MinHash misses many copies of short texts, but a copy nearly always keeps the start or the end.
    """
    from rapidfuzz.distance import Indel
    from rapidfuzz.process import cpdist

    text, starts, ends = lines.tokens.data, lines.edges[:-1], lines.edges[1:] - 1
    keys = np.empty(len(starts), f"S{_SORTED_BYTES}")

    def spelt(places: Ids) -> list[bytes]:
        return [
            bytes(text[start:end]) for start, end in zip(starts[places].tolist(), ends[places].tolist(), strict=True)
        ]

    links = np.arange(len(keys))
    for places in _in_runs(links):
        keys[places] = [line[::step] for line in spelt(places)]
    order = np.lexsort((keys, strata))
    heads = keys.astype(f"S{_SHORTEST_SIMILAR // 2}")[order]
    for at in _in_runs(np.flatnonzero((heads[1:] == heads[:-1]) & (ends - starts >= _SHORTEST_SIMILAR)[order[1:]])):
        similarity = cpdist(spelt(order[at]), spelt(order[at + 1]), scorer=Indel.normalized_similarity)
        alike = at[similarity >= _LEAST_SIMILARITY]
        links[order[alike + 1]] = order[alike]
    return links


def _connected(links: Ids, strata: Ids) -> Ids:
    """The first text of each one's group. Text n is linked to each of `links[:, n]` that is in its stratum."""
    groups = np.arange(len(strata))
    rows, ones = np.nonzero((links != groups) & (strata[links] == strata))
    others = links[rows, ones]
    while (groups[ones] != groups[others]).any():
        np.minimum.at(groups, np.maximum(groups[ones], groups[others]), np.minimum(groups[ones], groups[others]))
        while (groups[groups] != groups).any():
            groups = groups[groups]
    return groups


def _unless_templates(groups: Ids, otherwise: Ids) -> Ids:
    """Very many similar texts follow a template, and so would new ones."""
    is_template = np.bincount(groups)[groups] > max(_TEMPLATE_TEXTS, _TEMPLATE_SHARE * len(groups))
    return np.where(is_template, otherwise, groups)


def _in_runs(places: Ids) -> list[Ids]:
    return [places[start : start + _RUN_TEXTS] for start in range(0, len(places), _RUN_TEXTS)]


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


def _quotas(sizes: Ids, names: Sequence[str], wanted: int) -> Counter[int]:
    """Each stratum's part of `wanted`, always less than half of it. Rounding carries over, so small ones get a turn."""
    order = sorted(range(len(names)), key=lambda stratum: _hash(names[stratum]))
    bounds = pairwise((np.append(0, sizes[order].cumsum()) * wanted // sizes.sum()).tolist())
    shares = zip(order, bounds, strict=True)
    return Counter({stratum: min(end - start, (int(sizes[stratum]) - 1) // 2) for stratum, (start, end) in shares})


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode())
