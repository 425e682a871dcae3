"""Proper distributions over unknown text, so that an UNK pays for what it stands for."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain

_PAGE = 256
_PAGES = 0x110000 // _PAGE
_PAGE_PRIOR = 0.01
_START = "\n"  # no word has one
_DISCOUNT = 0.9
_LARGEST_TOTAL = 2**48  # above it, a probability could round to 0 or 1


class NewCharacters:
    """A distribution over the code points outside an alphabet.

    It picks a page of 256 code points, favouring those that the alphabet uses, then any new code point on it.
    """

    def __init__(self, alphabet: Iterable[str]) -> None:
        self._known = Counter(ord(character) // _PAGE for character in alphabet)
        full_pages = sum(count == _PAGE for count in self._known.values())
        self._total = self._known.total() - full_pages * _PAGE + (_PAGES - full_pages) * _PAGE_PRIOR

    def log_prob(self, character: str) -> float:
        known = self._known[ord(character) // _PAGE]
        return math.log((known + _PAGE_PRIOR) / self._total / (_PAGE - known))


class Spelling:
    """A distribution over non-empty strings: a character n-gram model, with absolute discounting.

    Its lowest order is `counts`: the characters of the corpus's distinct words, and under "" the number of those words.
    `unlisted` is how many characters were left out of it. The higher orders are counted from `words`, the vocabulary,
    so they reveal nothing more of the corpus.
    """

    def __init__(self, counts: Mapping[str, int], unlisted: int = 0, words: Iterable[str] = (), order: int = 1) -> None:
        characters = {character: count for character, count in counts.items() if character}
        escapes = 1 + unlisted + sum(count == 1 for count in characters.values())
        total = sum(characters.values()) + escapes + counts[""] + 1
        if total > _LARGEST_TOTAL:
            raise ValueError("the spelling model's counts are too large")
        self._unigrams = {letter: count / total for letter, count in {**characters, "": counts[""] + 1}.items()}
        self._escape = escapes / total
        self._new = NewCharacters(characters)
        self._words, self._order = words, order

    def log_prob(self, word: str) -> float:
        steps = sum(math.log(self._prob(context, letter)) for context, letter in self._steps(word))
        return steps - math.log1p(-self._prob(*next(self._steps(""))))  # no word is empty

    def _steps(self, word: str) -> Iterator[tuple[str, str]]:
        """Each letter, and then "" for the end, after its context."""
        marked = _START + word
        for end in range(1, len(marked) + 1):
            yield marked[max(0, end - self._order + 1) : end], marked[end : end + 1]

    def _prob(self, context: str, letter: str) -> float:
        prob = self._unigrams.get(letter) or self._escape * math.exp(self._new.log_prob(letter))
        for start in reversed(range(len(context))):
            if seen := self._followers.get(context[start:]):
                counts, total = seen
                prob = (max(counts.get(letter, 0) - _DISCOUNT, 0) + _DISCOUNT * len(counts) * prob) / total
        return prob

    @cached_property
    def _followers(self) -> dict[str, tuple[Counter[str], int]]:
        """The letters that follow each context, and their number."""
        followers: dict[str, Counter[str]] = defaultdict(Counter)
        for (context, letter), count in Counter(chain.from_iterable(map(self._steps, self._words))).items():
            for start in range(len(context)):
                followers[context[start:]][letter] += count
        return {context: (counts, counts.total()) for context, counts in followers.items()}
