"""Counting a corpus into a recall table, and what that table would say of each token had it not seen it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Ids
from charlm.layers.counts.ngrams import keys_of
from charlm.layers.counts.recall import GRADES, HITS, LAST_ENTRY, tags_of
from charlm.text.tokenizers import EOS

COUNTED_TOKENS = 2**21  # from the corpus's start
_MOST_ENTRIES = 6_000_000
_CARRIED_BLOCKS = 32
_TOKENS = HITS // GRADES
_COUNT_STEPS, _SHARE_STEPS = (1, 2, 4, 8, 24), (0.25, 0.5, 0.75, 0.9999)

Corpus = NDArray[np.unsignedinteger]


class _Tally(NamedTuple):
    """For each distinct context, in order. A rank is a count times `_TOKENS`, plus the token that has that count."""

    tags: Ids
    totals: Ids
    first: Ids
    second: Ids


def counted_entries(tokens: Corpus, orders: Sequence[int], earlier: Ids | None = None) -> Ids:
    """Of two entries for one context, the one with more evidence stays, or else the `earlier` one."""
    parts = []
    for tags, targets in _contexts(tokens, orders):
        tally = _tally(tags, targets)
        parts.append(tally.tags + _hits(tally.first, tally.totals))
    entries = np.sort(np.concatenate(parts))
    if earlier is not None:
        entries = np.concatenate([entries, earlier[:-1]])
        entries = entries[np.lexsort([_evidence(entries), entries // HITS])]
    entries = entries[np.diff(entries // HITS, append=-1) != 0]
    if len(entries) > _MOST_ENTRIES:
        entries = entries[np.sort(np.argsort(_evidence(entries), kind="stable")[-_MOST_ENTRIES:])]
    return np.append(entries, LAST_ENTRY)


def unseen_hits(tokens: Corpus, orders: Sequence[int], carry: bool) -> NDArray[np.int32]:
    """Hits [tokens, orders], each from the counts outside its own sequence or, under carry, its own stretch of text.

    Training sees these, so that the network learns how far to trust the table on new text.
    """
    tokens = tokens[:COUNTED_TOKENS]
    starts = np.arange(len(tokens)) % (len(tokens) // _CARRIED_BLOCKS + 1) == 0
    if not carry:
        starts[1:] |= tokens[:-1] == EOS
    blocks, hits = starts.cumsum(dtype=np.int32), np.empty((len(orders), len(tokens)), np.int32)
    for row, (tags, targets) in zip(hits, _contexts(tokens, orders), strict=True):
        tally = _tally(tags, targets)
        places = np.sort(tags + np.arange(len(tokens))) % HITS
        context = np.repeat(np.arange(len(tally.totals)), tally.totals)
        # A run is one context's places within one block.
        runs = np.flatnonzero(_changes(context) | _changes(blocks[places]))
        lengths, targets, context = np.diff(runs, append=len(places)), tokens[places], context[runs]
        first, second = (
            ranks - _TOKENS * np.add.reduceat(targets == np.repeat(ranks % _TOKENS, lengths), runs, dtype=np.int64)
            for ranks in (tally.first[context], tally.second[context])
        )
        row[places] = np.repeat(_hits(np.maximum(first, second), tally.totals[context] - lengths), lengths)
    return np.ascontiguousarray(hits.T)


def _contexts(tokens: Corpus, orders: Sequence[int]) -> Iterator[tuple[Ids, Ids]]:
    """For each order, the tag of the context before each token, and the tokens."""
    targets = tokens[:COUNTED_TOKENS].astype(np.int64)
    for keys in keys_of(np.concatenate([np.full(orders[-1], EOS), targets[:-1]]), orders):
        yield tags_of(keys), targets


def _tally(tags: Ids, targets: Ids) -> _Tally:
    pairs, counts = np.unique(tags + targets, return_counts=True)
    targets = pairs & (HITS - 1)
    tags, ranks = pairs - targets, counts * _TOKENS + targets
    starts = np.flatnonzero(_changes(tags))
    first = np.maximum.reduceat(ranks, starts)
    ranks[ranks == np.repeat(first, np.diff(starts, append=len(ranks)))] = 0
    return _Tally(tags[starts], np.add.reduceat(counts, starts), first, np.maximum.reduceat(ranks, starts))


def _hits(ranks: Ids, totals: Ids) -> Ids:
    """The grade says how often the context was seen, and how often this token followed it."""
    counts = ranks // _TOKENS
    shares = counts.astype(np.float32) / np.maximum(totals, 1).astype(np.float32)
    grades = np.ones(len(ranks), np.uint8)
    for step in _COUNT_STEPS:
        grades += (totals > step) * np.uint8(len(_SHARE_STEPS) + 1)
    for share in _SHARE_STEPS:
        grades += shares > share
    return np.where(counts > 0, (ranks & (_TOKENS - 1)) * GRADES + grades, 0)


def _evidence(entries: Ids) -> NDArray[np.uint8]:
    return ((entries % GRADES - 1) // (len(_SHARE_STEPS) + 1)).astype(np.uint8)


def _changes(values: NDArray[np.integer]) -> NDArray[np.bool_]:
    return np.append(True, values[1:] != values[:-1])
