"""What a corpus repeats, and so what its index counts, and what the index hides from each token in training.

The network has to learn how far to trust the index on new text. So a line is counted once, however often it comes,
and is hidden while it or any copy of it is being learnt.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Flags, Ids
from charlm.layers.counts.reference import MATCH_LIMIT, Text
from charlm.text.copies import Stretches, find_copies
from charlm.text.tokenizers import EOS

_MOST_STRETCHES = 2**23  # beyond this, several sequences make one stretch, which bounds the memory
_SHORTEST_CUT, _LONGEST_CUT = 2**9, 2**14  # a longer sequence is several stretches
_NEARBY_SHARE = 1 / 32  # of running text, hidden around a stretch: it shares its names and its subject
_MOST_WITHHELD_SHARE = 0.25
_THINNING_TOKENS = 2**14
_CHUNK_TOKENS = 2**22


@dataclass(frozen=True, kw_only=True)
class Repeats:
    """Stretches are numbered through the index of --init, if there is one, and then through the corpus."""

    inherited: Stretches
    corpus: Stretches
    originals: Ids  # for each of the corpus's stretches, the first that is much like it
    withheld: Flags  # those that copy held-out text, and are neither learnt nor counted
    running: Flags  # those that are part of a longer text
    distinct_tokens: int  # what there is to learn: a near copy counts half, and an exact one nothing

    @classmethod
    def of(cls, tokens: Text, held: Text, inherited: Text, carry: bool) -> Self:
        cut = min(max(len(tokens) // 32, _SHORTEST_CUT), _LONGEST_CUT)
        texts = [Stretches(each, _edges(each, cut)) for each in (inherited, tokens, held)]
        first, last = np.cumsum([len(text.edges) - 1 for text in texts[:2]])
        equal, originals = find_copies(texts)
        sizes, own = np.diff(texts[1].edges), np.arange(first, last)
        # Copies of a held-out line would flatter its score. A line with very many stays, for it is worth learning.
        copies = np.bincount(originals[own], minlength=len(originals))
        held_originals = originals[last:]
        rare = copies[held_originals] <= (max(2, np.median(copies[held_originals])) if len(held_originals) else 0)
        withheld = np.isin(originals[own], held_originals[rare])
        withheld &= sizes[withheld].sum() <= _MOST_WITHHELD_SHARE * len(tokens)
        novel, unequal = (_first_of_each(each[own]) & ~withheld for each in (originals, equal))
        return cls(
            inherited=texts[0],
            corpus=texts[1],
            originals=originals[own],
            withheld=withheld,
            running=carry | (sizes >= cut),
            distinct_tokens=max(1, int(sizes[novel].sum()), int(sizes[unequal].sum()) // 2),
        )

    @property
    def withheld_places(self) -> Ids:
        """The start and the end of each withheld stretch, in order."""
        edges = self.corpus.edges
        return np.stack([edges[:-1][self.withheld], edges[1:][self.withheld]], axis=1).ravel()

    def countable(self) -> Flags:
        own = len(self.inherited.edges) - 1 + np.arange(len(self.originals))
        countable: Flags = (self.originals == own) & ~self.withheld
        return countable


class Selection:
    """The corpus's part of the index: its distinct stretches or, if they exceed `room`, runs from all over them."""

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
        # Where each stretch starts in the index. One that is not counted is empty there.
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
        """For places [N] in the corpus, the range [N, 2] of the index that their lookups must not see."""
        stretches = self._repeats.corpus.edges.searchsorted(places, "right") - 1
        originals = self._repeats.originals[stretches]
        margins = self._repeats.running[stretches] * int(_NEARBY_SHARE / 2 * self._edges[-1])
        return np.stack([self._edges[originals] - margins, self._edges[originals + 1] + margins], axis=1)


def _edges(tokens: Text, cut: int) -> Ids:
    """Stretches end with their sequences, and every `cut` tokens within a longer one."""
    chunks = range(0, len(tokens), _CHUNK_TOKENS)
    sequences = sum(np.count_nonzero(tokens[start : start + _CHUNK_TOKENS] == EOS) for start in chunks)
    stride = math.ceil(max(sequences, 1) / _MOST_STRETCHES)
    ends = [start + 1 + np.flatnonzero(tokens[start : start + _CHUNK_TOKENS] == EOS)[::stride] for start in chunks]
    edges = np.concatenate([[0], *ends, [len(tokens)]])
    cuts = [
        np.arange(edges[long] + cut, edges[long + 1] - cut // 2, cut) for long in np.flatnonzero(np.diff(edges) > cut)
    ]
    edges = np.sort(np.concatenate([edges, *cuts]))
    return edges[np.diff(edges, prepend=-1) > 0]


def _first_of_each(groups: Ids) -> Flags:
    firsts = np.full(groups.max() + 1, len(groups))
    np.minimum.at(firsts, groups, np.arange(len(groups)))
    is_first: Flags = firsts[groups] == np.arange(len(groups))
    return is_first
