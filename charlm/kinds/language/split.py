"""The training and validation split. It depends on the corpus alone, never on the seed."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from charlm.kinds.language.config import CorpusFacts
from charlm.text.fingerprints import Hashes

FIRST_RELEASE, SECOND_RELEASE = "0.1.0", "0.2.0"
_SMALLEST_CORPUS = 500
_MOST_SHARE = 1.5  # the share of rare lines held out may be this many times the target share
_BLOCKS = 8
_FEWEST_DISTINCT = 8
_DRAWS = 4  # a much repeated line can make one draw far too large, and a small corpus can make it empty


# Divides the next batch of a pass over the corpus into training text and validation text.
Divider: TypeAlias = Callable[[list[str]], tuple[list[str], list[str]]]
Split: TypeAlias = Callable[[], Divider]  # each call starts a new pass


def nothing_held() -> Divider:
    return lambda texts: (texts, [])


def target_size(characters: int) -> int:
    """Characters to hold out: enough to compare checkpoints, and an ever smaller share of a larger corpus."""
    return round(min(characters / 10, 16 * math.sqrt(characters)))


def choose(facts: CorpusFacts, batches: Iterable[tuple[list[str], Hashes]], release: object = None) -> Split:
    """Split a corpus, given as batches of sequences with their hashes. It may stop reading them early.

    A resumed run must keep the split of the `release` that began it.
    """
    if facts.characters < _SMALLEST_CORPUS:
        return nothing_held
    target = target_size(facts.characters)
    too_few_to_pick = facts.sequences < 2 * facts.characters / target and facts.longest > target / 2
    if facts.carry or (too_few_to_pick and facts.longest > _SMALLEST_CORPUS):
        return _by_blocks(facts.characters, target, (texts for texts, _ in batches))
    if release == FIRST_RELEASE:
        held = _any_lines(facts.characters, target, batches)
    else:
        held = _rare_lines(facts.characters, target, batches, math.inf if release == SECOND_RELEASE else _MOST_SHARE)
    return lambda: (
        lambda texts: ([text for text in texts if text not in held], [text for text in texts if text in held])
    )


def thinned(batches: Iterable[list[str]], characters: int) -> list[str]:
    """At most `characters` of text, in runs from all over a stream."""
    run_length = max(1, characters // 16)
    runs: list[list[str]] = [[]]
    stride, number, length, kept = 1, 0, 0, 0
    for texts in batches:
        for text in texts:
            if length >= run_length:
                number, length = number + 1, 0
                if number % stride == 0:
                    runs.append([])
            length += len(text) + 1
            if number % stride == 0:
                runs[-1].append(text[:characters])
                kept += len(runs[-1][-1])
            while kept > characters and len(runs) > 1:
                runs, stride = runs[::2], 2 * stride
                kept = sum(len(each) for run in runs for each in run)
    return [text for run in runs for text in run]


def _is_fair(held: int, target: int) -> bool:
    return target / 4 < held <= 3 * target


def _rare_lines(
    characters: int, target: int, batches: Iterable[tuple[list[str], Hashes]], most_share: float
) -> set[str]:
    """Duplicates share a hash, so they stay on one side. A line with more copies than the median is never held out."""
    copies: dict[int, Counter[str]] = defaultdict(Counter)
    for texts, hashes in batches:
        for index in np.flatnonzero(hashes[:, 0] < _DRAWS * target / characters * 2**32).tolist():
            copies[int(hashes[index, 0])][texts[index]] += 1
    usual = statistics.median_low(group.total() for group in copies.values()) if copies else 0
    held: set[str] = set()
    size = 0
    for draw, group in sorted(copies.items()):
        # Where most of the text is frequent lines, the target would take too many of the rare ones.
        if draw > most_share * target / characters * 2**32 and size >= _SMALLEST_CORPUS:
            target = min(target, size)
        length = sum(count * (len(text) + 1) for text, count in group.items())
        if group.total() <= usual and size < target and size + length <= 3 * target:
            held.update(group)
            size += length
    # A few lines with many copies are a large part of what there is to learn, and say little about new text.
    return held if _is_fair(size, target) and (usual <= 2 or len(held) >= _FEWEST_DISTINCT) else set()


def _any_lines(characters: int, target: int, batches: Iterable[tuple[list[str], Hashes]]) -> set[str]:
    draws: list[list[str]] = [[] for _ in range(_DRAWS)]
    sizes = [0] * _DRAWS
    for texts, hashes in batches:
        for index, draw in np.argwhere(hashes[:, :_DRAWS] < target / characters * 2**32).tolist():
            sizes[draw] += len(texts[index]) + 1
            if sizes[draw] <= 3 * target:
                draws[draw].append(texts[index])
    fair = [held for held, size in zip(draws, sizes, strict=True) if _is_fair(size, target)]
    return next((set(held) for held in fair if len(set(held)) >= min(_FEWEST_DISTINCT, len(held) / 2)), set())


def _by_blocks(characters: int, target: int, batches: Iterable[list[str]]) -> Split:
    blocks = _Blocks(characters, target)
    size = sum(len(text) + 1 for texts in batches for text in blocks.sides(texts)[1])
    return (lambda: _Blocks(characters, target).sides) if _is_fair(size, target) else nothing_held


class _Blocks:
    """Evenly spaced, contiguous blocks. A sequence is cut only when it is much longer than a block."""

    def __init__(self, characters: int, target: int) -> None:
        blocks = min(_BLOCKS, max(1, target // 200))
        self._period, self._length = characters // blocks, target // blocks
        self._position = self._period // 2

    def sides(self, texts: list[str]) -> tuple[list[str], list[str]]:
        """The next batch's training text and validation text."""
        sides: tuple[list[str], list[str]] = [], []
        for text in texts:
            while text:
                phase = self._position % self._period
                held = phase < self._length
                room = (self._length if held else self._period) - phase if len(text) > 2 * self._length else len(text)
                sides[held].append(part := text[:room])
                text = text[room:]
                self._position += len(part) + (not text)
        return sides
