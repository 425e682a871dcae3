"""What the classifier and the tagger see of a text: its n-grams, affixes and shapes, each hashed to a 64-bit key.

A position's features are one row of a matrix, where 0 stands for a feature that it lacks. Model files hold these keys,
so no key may ever change: only integer arithmetic on code points goes into them.
layers/csrc/keys.h computes the same keys, for speed and for exports.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Ids

Keys: TypeAlias = NDArray[np.uint64]

ABSENT = np.uint64(0)
_EDGE = np.uint64(0x110000)  # one past the last code point
_BASE = 0x9E3779B97F4A7C15
_INVERSE_BASE = pow(_BASE, -1, 2**64)
_FIRST_SYLLABLE, _SYLLABLES, _VOWELS, _FINALS = 0xAC00, 11172, 21, 28  # Hangul, as Unicode lays it out
# Equal letters in two roles are two features.
_LOWER, _WRITTEN, _SHAPE, _PREFIX, _SUFFIX, _INNER, _CHARACTER, _INITIAL, _OPEN_SYLLABLE = map(np.uint64, range(1, 10))
_PREFIXES, _SUFFIXES = (1, 2, 3, 4), (1, 2, 3, 4, 5)
_DECOMPOSED_PREFIXES, _DECOMPOSED_SUFFIXES = (2, 5), (1, 2, 3, 4, 6)


def joined(first: Keys | np.uint64, second: Keys) -> Keys:
    """The key of each ordered pair. It is absent where either is."""
    keys = _scrambled(np.multiply(first, np.uint64(_BASE)) + second)
    keys[(first == ABSENT) | (second == ABSENT)] = ABSENT
    return keys


def shifted(keys: Keys, lengths: Sequence[int] | Ids, by: int) -> Keys:
    """For sequences laid end to end, the key that stands `by` places on, or an edge mark where the sequence is over."""
    moved = np.roll(keys, -by, axis=0)
    sizes = np.asarray(lengths, np.int64)
    ends = np.cumsum(sizes)
    for distance in range(abs(by)):
        places = ends - 1 - distance if by > 0 else ends - sizes + distance
        moved[places[sizes > distance]] = _EDGE
    return moved


def distinct(words: Iterable[str]) -> tuple[list[str], Ids]:
    """The distinct words, and each word's place among them."""
    places: dict[str, int] = {}
    inverse = np.array([places.setdefault(word, len(places)) for word in words], np.int64)
    return list(places), inverse


def character_keys(texts: Sequence[str], order: int = 4) -> Keys:
    """For each character: the n-grams up to `order` that end in it, then a Hangul syllable's first one and two jamo."""
    codes, lengths = code_points(texts)
    columns = [joined(_CHARACTER, codes + np.uint64(1))]
    for _ in range(order - 1):
        columns.append(joined(shifted(columns[-1], lengths, -1), columns[0]))
    syllables = codes - np.uint64(_FIRST_SYLLABLE)
    for role, size in ((_INITIAL, _VOWELS * _FINALS), (_OPEN_SYLLABLE, _FINALS)):
        columns.append(joined(role, np.where(syllables < _SYLLABLES, syllables // size + 1, ABSENT)))
    return np.stack(columns, axis=1)


def word_keys(words: Sequence[str]) -> Keys:
    """For each word: its lower case, itself, its shape, its affixes, and the letters and bigrams just before its end.

    A word with Hangul or accents also has the affixes of its decomposed form, which can cut through a syllable.
    """
    lower, written, shape, decomposed = map(Substrings, word_forms(words))
    columns = [lower.whole(_LOWER), written.whole(_WRITTEN), shape.whole(_SHAPE)]
    columns += lower.affixes(_PREFIXES, _SUFFIXES)
    differs = decomposed.lengths != lower.lengths
    for keys in decomposed.affixes(_DECOMPOSED_PREFIXES, _DECOMPOSED_SUFFIXES):
        columns.append(joined(_CHARACTER, np.where(differs, keys, ABSENT)))
    # A suffix can hide what stands before it, as a Korean particle hides the last syllable of a stem.
    for size, back in product((1, 2), (1, 2, 3)):
        start = lower.lengths - back - size
        columns.append(np.where(start > 0, lower.part(start, start + size, _INNER), ABSENT))
    return np.stack(columns, axis=1)


def word_forms(words: Sequence[str]) -> list[Sequence[str]]:
    """The words in lower case, as they are, as shapes, and in lower case decomposed."""
    lowered = [word.lower() for word in words]
    return [lowered, words, shapes(words), [unicodedata.normalize("NFD", word) for word in lowered]]


def shapes(words: Sequence[str]) -> list[str]:
    """Each word with its runs of capitals, small letters, caseless letters and digits as X, x, a and 9: "Xx-9"."""
    if not words:
        return []
    codes, lengths = code_points(words)
    alphabet, places = np.unique(codes, return_inverse=True)
    classes = np.array([ord(_class_of(chr(code))) for code in alphabet.tolist()], np.uint64)[places]
    kept = classes != shifted(classes, lengths, -1)
    text = classes[kept].astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    bounds = np.append(0, np.cumsum(kept))[np.append(0, np.cumsum(lengths))].tolist()
    return [text[start:end] for start, end in pairwise(bounds)]


def _class_of(character: str) -> str:
    classes = {"Lu": "X", "Lt": "X", "Ll": "x", "Lo": "a", "Lm": "a", "Mn": "a", "Mc": "a", "Nd": "9"}
    return classes.get(unicodedata.category(character), character)


class Substrings:
    """Words as running sums of a polynomial hash, so that any part of all of them is hashed in one operation."""

    def __init__(self, words: Sequence[str]) -> None:
        codes, self.lengths = code_points(words)
        self._starts = np.cumsum(self.lengths) - self.lengths
        self._sums = np.zeros(len(codes) + 1, np.uint64)
        np.cumsum(_scrambled(codes + np.uint64(1)) * _powers(_BASE, len(codes)), out=self._sums[1:])
        self._inverse_powers = _powers(_INVERSE_BASE, len(codes) + 1)

    def part(self, start: int | Ids, end: int | Ids, role: np.uint64 = _WRITTEN) -> Keys:
        """The key of `word[start:end]`, which is absent for a word that does not reach so far."""
        fits = (start >= 0) & (end <= self.lengths)
        first, last = self._starts + start * fits, self._starts + end * fits
        return joined(role, (self._sums[last] - self._sums[first]) * self._inverse_powers[first])

    def whole(self, role: np.uint64 = _WRITTEN) -> Keys:
        return self.part(0, self.lengths, role)

    def affixes(self, prefixes: Sequence[int], suffixes: Sequence[int]) -> list[Keys]:
        return [
            *(self.part(0, size, _PREFIX) for size in prefixes),
            *(self.part(self.lengths - size, self.lengths, _SUFFIX) for size in suffixes),
        ]


def code_points(texts: Sequence[str], dtype: type = np.uint64) -> tuple[NDArray[Any], Ids]:
    """Those of all texts end to end, and each text's number of them."""
    codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
    return codes.astype(dtype), np.fromiter(map(len, texts), np.int64, len(texts))


def _powers(base: int, count: int) -> Keys:
    powers: Keys = np.full(count, base, np.uint64).cumprod(dtype=np.uint64)
    return powers


def _scrambled(values: Keys) -> Keys:
    """The last step of SplitMix64: every bit of a value stirs every bit of its key."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
