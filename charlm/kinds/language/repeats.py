"""Deduplication: which text goes into the n-gram index, and which part of it is masked for each training token.

The network has to learn how far to trust the index on new text, so each line's own entry is masked while it trains on
that line (leave-one-out). A frequent line has an entry for each occurrence, as new text will repeat it too. Accidental
duplicates, as in a corpus given twice or in overlapping chunks, share one entry.

The unit is the segment: one sequence, or a part of a long one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from charlm import limits
from charlm.arrays import Flags, Ids
from charlm.errors import CharlmError
from charlm.layers.counts_reference import MATCH_LIMIT, Text
from charlm.text import overlaps
from charlm.text.copies import Segments, find_copies, ranks_among_equals
from charlm.text.tokenizers import EOS

_MOST_SEGMENTS = 2**23  # beyond this, several sequences make one segment, which bounds the memory
_SHORTEST_CUT, _LONGEST_CUT = 2**9, 2**14  # a longer sequence is several segments
_NEARBY_SHARE = 1 / 32  # of continuous text is masked around a segment, or its names and topic would leak
_MOST_WITHHELD_SHARE = 0.25
_MOST_ACCIDENTAL_COPIES, _FEWEST_COPIED_LINES = 10, 8
_THINNING_TOKENS = 2**14
_CHUNK_TOKENS = 2**22


@dataclass(frozen=True, kw_only=True)
class Repeats:
    """Segments are numbered through the index of --init, if there is one, and then through the corpus."""

    inherited: Segments
    corpus: Segments
    originals: Ids  # for each of the corpus's segments, the one whose entry in the index stands for it
    withheld: Flags  # those that duplicate validation text, and are left out of training and the index
    running: Flags  # those that are part of a longer text
    frequent: Flags  # those that occur so often that they are never held out
    distinct_tokens: int  # the corpus's size without accidental duplicates
    seen: Flags  # for each validation token: whether it leaks, by also occurring in text that the model learns

    @classmethod
    def of(cls, tokens: Text, valid: Text, inherited: Text, *, carry: bool, is_given: bool, count_once: bool) -> Self:
        """The validation text was held out of the corpus, unless it `is_given` by --valid.

        `count_once` is for a run that an earlier release began, whose index has one entry for all copies of a line.
        """
        cut = min(max(len(tokens) // 32, _SHORTEST_CUT), _LONGEST_CUT)
        texts = [Segments(each, _edges(each, cut)) for each in (inherited, tokens, valid)]
        first, last = np.cumsum([len(text.edges) - 1 for text in texts[:2]])
        equal, similar = find_copies(texts)
        sizes, own = np.diff(texts[1].edges), np.arange(first, last)
        # Copies of a validation line would inflate its score. A very frequent line stays, as it is worth learning.
        copies = np.bincount(similar[own], minlength=len(similar))
        held_copies = copies[similar[last:]]
        usual = max(2, np.median(held_copies)) if len(held_copies) else 0
        # Where most lines have many near copies, as in a log, they follow templates, and each must be learnt.
        is_templated = usual > _MOST_ACCIDENTAL_COPIES and not count_once
        withheld = np.isin(similar[own], similar[last:][held_copies <= usual]) & (not (is_given or is_templated))
        withheld &= sizes[withheld].sum() <= _MOST_WITHHELD_SHARE * len(tokens)
        originals = similar[own] if count_once else _entries(equal[:last], similar[:last], first)
        is_entry = (originals == own) | ((originals < first) & (ranks_among_equals(originals) == 0))
        # Lines that many others resemble follow a template, and are no copies.
        resembling = np.bincount(similar[:last], minlength=len(similar))[similar[last:]]
        is_near_copy = (resembling > 0) & (resembling <= _MOST_ACCIDENTAL_COPIES)
        seen = (equal[last:] < last) | is_near_copy if is_given else equal[last:] < first
        return cls(
            inherited=texts[0],
            corpus=texts[1],
            originals=originals,
            withheld=withheld,
            running=carry | (sizes >= cut),
            frequent=(np.bincount(equal[own][is_entry], minlength=last)[equal[own]] > 2) & (not carry),
            distinct_tokens=max(1, int(sizes[is_entry & ~withheld].sum())),
            seen=np.repeat(seen, np.diff(texts[2].edges)),
        )

    @classmethod
    def of_chunks(cls, tokens: Text, valid: Text, inherited: Text, length: int, *, is_given: bool) -> Self:
        """For sequences that overlap. Segments end wherever a repeat of `length` tokens begins or ends."""
        if len(tokens) + len(inherited) > limits.OVERLAPPING_TOKENS:
            raise CharlmError(
                "This corpus's sequences overlap, like chunks of one text, and charlm can allow for that only up to "
                f"{limits.OVERLAPPING_TOKENS:,} tokens. Train on the text that they were cut from."
            )
        first, last = len(inherited), len(inherited) + len(tokens)
        sources = overlaps.first_occurrences(np.concatenate([inherited, tokens, valid]), EOS, length)
        sources, valid_sources = sources[first:last], sources[last:]
        is_repeat = sources != np.arange(first, last)
        # The EOS before a repeat is left out too, so that the index holds the original continuous text.
        joints = 1 + np.flatnonzero((tokens[1:-1] == EOS) & is_repeat[2:])
        sources[joints], is_repeat[joints] = sources[joints - 1], True
        is_withheld = np.isin(sources, valid_sources) & (tokens != EOS) & (not is_given)

        old = Segments(inherited, _edges(inherited, _SHORTEST_CUT))

        def owners(edges: Ids, places: Ids) -> Ids:
            return np.append(old.edges, first + edges[1:]).searchsorted(places, "right") - 1

        edges = np.union1d(_edges(tokens, _SHORTEST_CUT), 1 + np.flatnonzero(np.diff(is_repeat) | np.diff(is_withheld)))
        edges = np.union1d(edges, 1 + np.flatnonzero(np.diff(owners(edges, sources))))
        starts = edges[:-1]
        return cls(
            inherited=old,
            corpus=Segments(tokens, edges),
            originals=owners(edges, sources[starts]),
            withheld=is_withheld[starts],
            running=np.zeros(len(starts), bool),
            frequent=np.zeros(len(starts), bool),
            distinct_tokens=max(1, len(np.unique(sources[~is_withheld]))),
            seen=valid_sources < (last if is_given else first),
        )

    @property
    def withheld_places(self) -> Ids:
        """The start and the end of each withheld segment, in order."""
        edges = self.corpus.edges
        return np.stack([edges[:-1][self.withheld], edges[1:][self.withheld]], axis=1).ravel()

    def countable(self) -> Flags:
        own = len(self.inherited.edges) - 1 + np.arange(len(self.originals))
        countable: Flags = (self.originals == own) & ~self.withheld
        return countable


class IndexedText:
    """The corpus's part of the index: its distinct segments or, if they exceed `room`, runs from all over them."""

    def __init__(self, repeats: Repeats, room: int) -> None:
        self._repeats = repeats
        sizes = np.diff(repeats.corpus.edges) * repeats.countable()
        self.countable_tokens = int(sizes.sum())
        if self.countable_tokens > room:
            runs, share = (sizes.cumsum() - sizes) // _THINNING_TOKENS, room / self.countable_tokens
            sizes *= np.ceil((runs + 1) * share) > np.ceil(runs * share)
            sizes *= sizes.cumsum() <= room
        self._kept = sizes > 0
        self.tokens = int(sizes.sum())
        # Where each segment starts in the index. One that is not counted is empty there.
        self._edges = MATCH_LIMIT + np.append(repeats.inherited.edges, repeats.inherited.edges[-1] + sizes.cumsum())

    def text(self) -> Iterator[NDArray[Any]]:
        """The index's text, in parts."""
        inherited, (tokens, edges) = self._repeats.inherited.tokens, self._repeats.corpus
        yield np.full(MATCH_LIMIT, EOS, tokens.dtype)
        yield inherited
        step = max(1, len(self._kept) * _CHUNK_TOKENS // len(tokens))
        for first in range(0, len(self._kept), step):
            part = edges[first : first + step + 1]
            yield tokens[part[0] : part[-1]][np.repeat(self._kept[first : first + step], np.diff(part))]

    def hidden(self, places: Ids) -> Ids:
        """For places [N] in the corpus, the range [N, 2] of the index that is masked in their lookups."""
        segments = self._repeats.corpus.edges.searchsorted(places, "right") - 1
        originals = self._repeats.originals[segments]
        margins = self._repeats.running[segments] * int(_NEARBY_SHARE / 2 * self._edges[-1])
        return np.stack([self._edges[originals] - margins, self._edges[originals + 1] + margins], axis=1)


def _entries(equal: Ids, similar: Ids, inherited: int) -> Ids:
    """For each segment past the `inherited` ones, the one whose entry it shares. `find_copies` gives the arrays."""
    entries = inherited + _shared(equal[inherited:])
    distinct = inherited + np.flatnonzero(entries == np.arange(inherited, len(equal)))
    merged = np.arange(len(equal))
    # Only the first of a line's entries can be a near copy of another line.
    firsts = distinct[ranks_among_equals(equal[distinct]) == 0]
    merged[firsts] = firsts[_shared(similar[firsts])]
    # A line that the inherited index has takes no new entry, unless it comes more often here.
    old_copies = np.bincount(equal[:inherited], minlength=len(equal))
    old_order, ranks = np.argsort(equal[:inherited], kind="stable"), ranks_among_equals(equal[distinct])
    is_old = ranks < old_copies[equal[distinct]]
    merged[distinct[is_old]] = old_order[((old_copies.cumsum() - old_copies)[equal[distinct]] + ranks)[is_old]]
    shared: Ids = merged[merged[entries]]
    return shared


def _shared(groups: Ids) -> Ids:
    """For each member of the groups, the member that it is an accidental copy of, or else itself."""
    order, ranks = np.argsort(groups, kind="stable"), ranks_among_equals(groups)
    shared = np.empty(len(groups), np.int64)
    shared[order] = order[np.arange(len(groups)) - ranks[order] % _multiplicity(groups)]
    return shared


def _multiplicity(groups: Ids) -> int:
    """How many times the corpus, or much of it, was given.

    In natural text, ever fewer lines come twice, three times and so on. Accidental copies make a peak at one count.
    """
    lines = np.bincount(np.bincount(groups), minlength=_MOST_ACCIDENTAL_COPIES + 2)  # that come each number of times
    peaks = [
        count
        for count in range(2, _MOST_ACCIDENTAL_COPIES + 1)
        if lines[count] >= max(_FEWEST_COPIED_LINES, 4 * lines[count + 1], lines[1] * (count - 1) / 8)
        and (count == 2 or lines[count] > lines[count - 1])
    ]
    return max(peaks, key=lambda count: count * lines[count], default=1)


def _edges(tokens: Text, cut: int) -> Ids:
    """Segments end with their sequences, and every `cut` tokens within a longer one."""
    chunks = range(0, len(tokens), _CHUNK_TOKENS)
    sequences = sum(np.count_nonzero(tokens[start : start + _CHUNK_TOKENS] == EOS) for start in chunks)
    stride = math.ceil(max(sequences, 1) / _MOST_SEGMENTS)
    ends = [start + 1 + np.flatnonzero(tokens[start : start + _CHUNK_TOKENS] == EOS)[::stride] for start in chunks]
    edges = np.concatenate([[0], *ends, [len(tokens)]])
    cuts = [
        np.arange(edges[long] + cut, edges[long + 1] - cut // 2, cut) for long in np.flatnonzero(np.diff(edges) > cut)
    ]
    edges = np.sort(np.concatenate([edges, *cuts]))
    return edges[np.diff(edges, prepend=-1) > 0]
