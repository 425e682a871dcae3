"""Choosing the text that is held out for validation. The choice depends on the corpus alone, never on the seed."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from charlm.kinds.language.modelfile import CorpusFacts
from charlm.text.fingerprints import Hashes

_SMALLEST_CORPUS = 500
_BLOCKS = 8
_FEWEST_DISTINCT = 8
_DRAWS = 4  # a much repeated line can make one draw far too large, and a small corpus can make it empty


class Split(NamedTuple):
    held: list[str]
    rest: Callable[[Iterable[list[str]]], Iterator[list[str]]]  # from the corpus's batches to those to train on


NOTHING_HELD = Split([], iter)


def target_size(characters: int) -> int:
    """Characters to hold out: enough to rank a run's weights, and an ever smaller share of a larger corpus."""
    return round(min(characters / 10, 16 * math.sqrt(characters)))


def choose(facts: CorpusFacts, batches: Iterable[tuple[list[str], Hashes]]) -> Split:
    """Split a corpus, given as batches of sequences with their hashes. It may stop reading them early."""
    if facts.characters < _SMALLEST_CORPUS:
        return NOTHING_HELD
    target = target_size(facts.characters)
    too_few_to_pick = facts.sequences < 2 * facts.characters / target and facts.longest > target / 2
    if facts.carry or (too_few_to_pick and facts.longest > _SMALLEST_CORPUS):
        return _by_blocks(facts.characters, target, (texts for texts, _ in batches))
    return _by_hash(facts.characters, target, batches)


def thinned(batches: Iterable[list[str]], characters: int) -> tuple[list[str], bool]:
    """At most `characters` of text, in runs from all over a stream, and whether any was left out."""
    run_length = max(1, characters // 16)
    runs: list[list[str]] = [[]]
    stride, number, length, kept = 1, 0, 0, 0
    shortened = False
    for texts in batches:
        for text in texts:
            if length >= run_length:
                number, length = number + 1, 0
                if number % stride == 0:
                    runs.append([])
            length += len(text) + 1
            if number % stride == 0:
                shortened |= len(text) > characters
                runs[-1].append(text[:characters])
                kept += len(runs[-1][-1])
            while kept > characters and len(runs) > 1:
                runs, stride = runs[::2], 2 * stride
                kept = sum(len(each) for run in runs for each in run)
    return [text for run in runs for text in run], shortened or stride > 1


def _is_fair(held: int, target: int) -> bool:
    return target / 4 < held <= 3 * target


def _by_hash(characters: int, target: int, batches: Iterable[tuple[list[str], Hashes]]) -> Split:
    """Copies of a sequence have one hash, so they stay on one side."""
    draws: list[list[str]] = [[] for _ in range(_DRAWS)]
    sizes = [0] * _DRAWS
    for texts, hashes in batches:
        for index, draw in np.argwhere(hashes[:, :_DRAWS] < target / characters * 2**32).tolist():
            sizes[draw] += len(texts[index]) + 1
            if sizes[draw] <= 3 * target:
                draws[draw].append(texts[index])
    fair = [held for held, size in zip(draws, sizes, strict=True) if _is_fair(size, target)]
    # A few lines with many copies are a large part of what there is to learn, and say little about new text.
    fair = [held for held in fair if len(set(held)) >= min(_FEWEST_DISTINCT, len(held) / 2)]
    if not fair:
        return NOTHING_HELD
    distinct = set(fair[0])
    return Split(fair[0], lambda corpus: ([text for text in texts if text not in distinct] for texts in corpus))


def _by_blocks(characters: int, target: int, batches: Iterable[list[str]]) -> Split:
    def side(corpus: Iterable[list[str]], held: bool) -> Iterator[list[str]]:
        blocks = _Blocks(characters, target)
        return (blocks.sides(texts)[held] for texts in corpus)

    held = [text for texts in side(batches, held=True) for text in texts]
    if not _is_fair(sum(map(len, held)) + len(held), target):
        return NOTHING_HELD
    return Split(held, lambda corpus: side(corpus, held=False))


class _Blocks:
    """Evenly spaced, contiguous blocks. A sequence is cut only when it is much longer than a block."""

    def __init__(self, characters: int, target: int) -> None:
        blocks = min(_BLOCKS, max(1, target // 200))
        self._period, self._length = characters // blocks, target // blocks
        self._position = self._period // 2

    def sides(self, texts: list[str]) -> tuple[list[str], list[str]]:
        """The next batch's text to train on, and its text to hold out."""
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
