"""How a translator's sources and targets become tokens."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from charlm.arrays import Ids
from charlm.text import tokenizers
from charlm.text.tokenizers import EOS, Tokenizer

_SYLLABLES = re.compile("[\uac00-\ud7a3]+")
_JOINING_JAMO = re.compile("[\u1161-\u1175\u11a8-\u11c2]")  # the vowel and the final of a syllable
_SAMPLED_TEXTS = 20_000
# Symbols are short, and come from a closed set.
_LONGEST_SYMBOL, _MOST_SYMBOLS, _RARE_SYMBOL_SHARE = 2.5, 1000, 0.02
# Sentences have several words each, from an open set.
_FEWEST_WORDS, _FEWEST_DISTINCT_WORDS = 3, 1000


class Side:
    """Characters show Hangul as its jamo. A source's also lose their accents to tokens of their own."""

    def __init__(self, tokenizer: Tokenizer, is_source: bool) -> None:
        self.tokenizer, self._is_source = tokenizer, is_source

    @classmethod
    def learn(
        cls, texts: Sequence[str], is_source: bool, kind: str | None, size: int | None, base: Tokenizer | None
    ) -> "Side":
        """`kind` is a tokenizer's, or None for the one that suits the texts. The ids of `base` are kept."""
        kind = base.kind if base else kind or suited_kind(texts)
        found = tokenizers.class_of(kind)
        if found.by_character:
            texts = [_decomposed(text, is_source) for text in texts]
        return cls(found.learn([texts], sum(map(len, texts)), size, found.implies_spaces, base), is_source)

    @property
    def name(self) -> str:
        return "characters" if self.tokenizer.by_character else "pieces" if self.tokenizer.has_bytes else "symbols"

    def encode(self, texts: Sequence[str]) -> tuple[Ids, Ids]:
        """The ids end to end, with EOS after each text, and each text's number of them."""
        encoded = self.tokenizer.encode([self._as_read(text) for text in texts])
        return encoded.ids.astype(np.int64), np.diff(encoded.ends, prepend=0)

    def unknown(self, texts: Sequence[str]) -> list[str]:
        return [token for token in self.tokenizer.encode([self._as_read(text) for text in texts]).unknown if token]

    def decode(self, ids: Sequence[int]) -> str:
        return unicodedata.normalize("NFC", self.tokenizer.decode(ids))

    @cached_property
    def widths(self) -> Ids:
        """The characters that each token adds to a text, with the space before it if one is implied."""
        tokenizer = self.tokenizer
        # Each character has one byte that is no continuation byte.
        widths: Ids = np.array([sum(byte >> 6 != 2 for byte in piece) for piece in tokenizer.pieces]) + tokenizer.words
        if tokenizer.by_character:
            widths[[bool(_JOINING_JAMO.match(piece.decode())) for piece in tokenizer.pieces]] = 0
        widths[EOS] = 0
        return widths

    def _as_read(self, text: str) -> str:
        if not self.tokenizer.by_character:
            return text
        text, known = _decomposed(text, self._is_source), self.tokenizer.alphabet
        if not self._is_source or known.issuperset(text):
            return text
        # A letter that training met only in its other case says far more than UNK does.
        return "".join(each if each in known or each.swapcase() not in known else each.swapcase() for each in text)


def suited_kind(texts: Sequence[str]) -> str:
    sample = texts[:: len(texts) // _SAMPLED_TEXTS + 1]
    fields = Counter(field for text in sample for field in text.split())
    letters = sum(count * sum(not unicodedata.combining(each) for each in field) for field, count in fields.items())
    is_closed = len(fields) <= _MOST_SYMBOLS and [*fields.values()].count(1) <= _RARE_SYMBOL_SHARE * fields.total()
    is_short = letters <= _LONGEST_SYMBOL * fields.total() and not any(
        len(each) > 1 for each in filter(str.isdigit, fields)
    )
    if fields.total() >= 2 * len(sample) and is_closed and is_short:
        return "word"
    words = [count for field, count in fields.items() if field[0].isalpha()]
    return (
        "sentencepiece"
        if sum(words) >= _FEWEST_WORDS * len(sample) and len(words) >= _FEWEST_DISTINCT_WORDS
        else "char"
    )


def _decomposed(text: str, accents_too: bool) -> str:
    if accents_too:
        return unicodedata.normalize("NFD", text)
    return _SYLLABLES.sub(lambda match: unicodedata.normalize("NFD", match[0]), text)
