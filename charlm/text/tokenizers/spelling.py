"""Proper distributions over unknown text, so that an UNK pays for what it stands for."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

_PAGE = 256
_PAGES = 0x110000 // _PAGE
_PAGE_PRIOR = 0.01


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
    """A distribution over non-empty strings: independent characters, then an end.

    `counts` holds the characters of a list of distinct words, and under "" the number of those words.
    """

    def __init__(self, counts: Mapping[str, int]) -> None:
        characters = {character: count for character, count in counts.items() if character}
        escapes = 1 + sum(count == 1 for count in characters.values())
        letters, ends = sum(characters.values()) + escapes, counts[""] + 1
        total = letters + ends
        self._known = {character: math.log(count / total) for character, count in characters.items()}
        self._escape = math.log(escapes / total)
        self._new = NewCharacters(characters)
        # Dividing by `letters`, not `total`, shares out the probability of the empty string.
        self._end = math.log(ends / letters)

    def log_prob(self, word: str) -> float:
        return self._end + sum(self._known.get(letter) or self._escape + self._new.log_prob(letter) for letter in word)
