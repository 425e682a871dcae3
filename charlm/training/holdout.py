"""Choosing the text that is held out for validation. The choice depends on the corpus alone, never on the seed."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from charlm.fingerprints import Hashes
from charlm.modelfile import CorpusFacts

# Takes each batch of sequences in turn, with their hashes, and gives those to train on and those to hold out.
Splitter: TypeAlias = Callable[[list[str], Hashes], tuple[list[str], list[str]]]

_SMALLEST_CORPUS = 500
_BLOCKS = 8


def target_size(characters: int) -> int:
    """Characters to hold out: enough to rank a run's weights, and an ever smaller share of a larger corpus."""
    return round(min(characters / 10, 16 * math.sqrt(characters)))


def splitters(facts: CorpusFacts) -> Iterator[Splitter]:
    """Ways to split the corpus, to be tried in turn until one holds out a fair amount."""
    if facts.characters < _SMALLEST_CORPUS:
        return
    target = target_size(facts.characters)
    too_few_to_pick = facts.sequences < 2 * facts.characters / target and facts.longest > target / 2
    if facts.carry or (too_few_to_pick and facts.longest > _SMALLEST_CORPUS):
        yield _Blocks(facts.characters, target)
    else:
        # A much repeated line can make one draw far too large, and a small corpus can make it empty.
        for column in range(4):
            yield _by_hash(target / facts.characters, column)


def keep_all(texts: list[str], hashes: Hashes) -> tuple[list[str], list[str]]:
    return texts, []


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


def _by_hash(share: float, column: int) -> Splitter:
    """Copies of a sequence have one hash, so they stay on one side."""

    def split(texts: list[str], hashes: Hashes) -> tuple[list[str], list[str]]:
        held = (hashes[:, column] < share * 2**32).tolist()
        sides: tuple[list[str], list[str]] = [], []
        for text, side in zip(texts, held, strict=True):
            sides[side].append(text)
        return sides

    return split


class _Blocks:
    """Evenly spaced, contiguous blocks. A sequence is cut only when it is much longer than a block."""

    def __init__(self, characters: int, target: int) -> None:
        blocks = min(_BLOCKS, max(1, target // 200))
        self._period, self._length = characters // blocks, target // blocks
        self._position = self._period // 2

    def __call__(self, texts: list[str], hashes: Hashes) -> tuple[list[str], list[str]]:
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
