"""The n-gram index, a suffix array: a corpus's tokens, and its positions sorted by the context before each."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Floats, Ids
from charlm.layers import compiled, counts_reference
from charlm.layers.counts_reference import FEATURES, MATCH_LIMIT, MIXED_TALLIES, SUMMARY, Followers, Settings, Text

_BUCKETS = 2**16
_PLACES_AT_ONCE = 2**23  # sorted between two reports, and so between two chances for Ctrl-C
_REFERENCE_CONTEXTS = 256  # at once, which bounds its memory
_CHECKED_PLACES = 2**22


def id_type(vocabulary: int) -> np.dtype[Any]:
    return np.min_scalar_type(vocabulary - 1)


def sort_places(text: Text, order: NDArray[np.int32], threads: int, report: Callable[[int], None]) -> None:
    """Fill `order` for a `text` that starts with `MATCH_LIMIT` EOS. `report` is told how many places are done."""
    if compiled.scan_path() == "numpy":
        order[:] = counts_reference.sorted_places(text)
        return
    edges = np.empty(_BUCKETS + 1, np.int64)
    compiled.extension.deal_places(as_bytes(text), order, edges)
    cuts = np.unique(edges.searchsorted(np.arange(0, len(order) + _PLACES_AT_ONCE, _PLACES_AT_ONCE)).clip(max=_BUCKETS))
    for first, last in pairwise(cuts.tolist()):
        compiled.extension.sort_buckets(as_bytes(text), order, edges[first : last + 1], threads)
        report(int(edges[last]))


def check_index(text: Text, order: NDArray[Any], vocabulary: int) -> None:
    """Only the start of a large index is read here. Lookups clip whatever they meet, so the rest can do no harm."""
    if text.dtype != id_type(vocabulary) or order.dtype != np.int32:
        raise ValueError("the index has the wrong type")
    places = order[:_CHECKED_PLACES]
    if text[:_CHECKED_PLACES].max() >= vocabulary or not MATCH_LIMIT <= places.min() <= places.max() < len(text):
        raise ValueError("the index does not fit its text or the vocabulary")


class Index:
    """With an empty `order`, only the cache is searched."""

    def __init__(self, text: Text, order: NDArray[np.int32], settings: Settings) -> None:
        self.text, self.order, self.settings = text, order, settings
        self._path = compiled.scan_path()
        self.packed = (as_bytes(text), order, *settings)
        self._capacity = settings.neighbours + min(settings.recent, counts_reference.MOST_RECENT)
        self._columns = len(MIXED_TALLIES) * settings.mixed_width + SUMMARY

    def tally(
        self, embedding: Floats, text: Text, ends: Ids, reach: Ids, hidden: Ids | None = None, threads: int = 1
    ) -> tuple[Followers, Floats]:
        """As `counts_reference.tally`, except that a context's followers may come in another order."""
        if self._path == "numpy":
            return self._tally_in_parts(embedding, text, ends, reach, hidden)
        followers, mixed = self.room_for(len(ends), len(embedding))
        asked = as_bytes(text), ends, reach, hidden
        compiled.extension.tally(self._path, self.packed, embedding, *asked, (*followers, mixed), threads)
        return followers, mixed

    def room_for(self, contexts: int, vocabulary: int) -> tuple[Followers, Floats]:
        entries = contexts * min(self._capacity, vocabulary)
        spans, tokens = np.empty((contexts, 2), np.int64), np.empty(entries, np.int32)
        followers = Followers(spans, tokens, np.empty((entries, FEATURES), np.float32))
        return followers, np.empty((contexts, self._columns), np.float32)

    def _tally_in_parts(
        self, embedding: Floats, text: Text, ends: Ids, reach: Ids, hidden: Ids | None
    ) -> tuple[Followers, Floats]:
        parts, entries = [], 0
        for start in range(0, max(len(ends), 1), _REFERENCE_CONTEXTS):
            part = slice(start, start + _REFERENCE_CONTEXTS)
            queries = text, ends[part], reach[part], None if hidden is None else hidden[part]
            (spans, tokens, features), mixed = counts_reference.tally(
                self.text, self.order, self.settings, embedding, *queries
            )
            parts.append((spans + entries, tokens, features, mixed))
            entries += len(tokens)
        spans, tokens, features, mixed = map(np.concatenate, zip(*parts, strict=True))
        return Followers(spans, tokens, features), mixed


def boost(logits: Floats, gains: Floats, followers: Followers, threads: int = 1) -> None:
    """Add to each follower's logit its features times its context's `gains` [N, FEATURES]."""
    if compiled.scan_path() == "numpy":
        counts_reference.boost(logits, gains, followers)
    else:
        spans, tokens, features = followers
        compiled.extension.boost(logits, gains, np.ascontiguousarray(spans), tokens, features, None, False, threads)


def as_bytes(text: Text) -> NDArray[np.uint8]:
    return text.view(np.uint8).reshape(-1, text.itemsize)
