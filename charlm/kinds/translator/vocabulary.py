"""How a translator's sources and targets become tokens."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from charlm.arrays import Ids
from charlm.errors import CharlmError
from charlm.kinds.supervised.model import is_unknown
from charlm.text import tokenizers
from charlm.text.tokenizers import EOS, UNK, Tokenizer

_SYLLABLES = re.compile("[\uac00-\ud7a3]+")
_JOINING_JAMO = re.compile("[\u1161-\u1175\u11a8-\u11c2]")  # the vowel and the final of a syllable
_SAMPLED_TEXTS = 20_000
# Symbols are short, and come from a closed set.
_LONGEST_SYMBOL, _MOST_SYMBOLS, _RARE_SYMBOL_SHARE = 2.5, 1000, 0.02
# Sentences have several words each, from an open set.
_FEWEST_WORDS, _FEWEST_DISTINCT_WORDS = 3, 1000
_FEATURE = re.compile(r"[^\s;|,]+")
_AFTER_TAB = re.compile(r"\t([^\t\n]*)$", re.MULTILINE)
_FIRST_MARK, MOST_FEATURES = 0xF0000, 10_000  # a private-use plane of Unicode


class Vocabulary:
    """Characters show Hangul as its jamo. A source's also lose their accents to tokens of their own.

    With `features`, a source ends in a tab and some of these. The tokenizer sees each as one private-use character.
    """

    def __init__(self, tokenizer: Tokenizer, is_source: bool, features: Sequence[str] = ()) -> None:
        self.tokenizer, self._is_source, self.features = tokenizer, is_source, tuple(features)
        self._marks = _marks_of(features)

    @classmethod
    def learn(
        cls,
        texts: Sequence[str],
        joined_copies: Sequence[str],
        is_source: bool,
        kind: str | None,
        size: int | None,
        parent: "Vocabulary | None",
        has_features: bool = False,
    ) -> "Vocabulary":
        """`kind` is a tokenizer's, or None for the one that suits the texts. The ids of `parent` are kept.

        Unless `size` is given, a word, piece or feature must be in two of `joined_copies`, whose lines are the texts.
        """
        features = list(parent.features if parent else ())
        if has_features:
            shared = _shared(_FEATURE.findall(" ".join(_AFTER_TAB.findall(text))) for text in joined_copies)
            features = [*features, *sorted(shared.difference(features))][:MOST_FEATURES]
            if not features:
                raise CharlmError("No two sources have a feature in common. Check --feature-column, or leave it out.")
        stems = [text.rpartition("\t")[0] for text in texts] if has_features else texts
        found, marks = (
            tokenizers.class_of(parent.tokenizer.kind if parent else kind or suited_kind(stems)),
            _marks_of(features),
        )
        texts = [_marked(text, marks, found) for text in (texts if size or found.by_character else joined_copies)]
        if found.by_character:
            texts = [_decomposed(text, is_source) for text in texts]
        elif found.implies_spaces and not size:
            texts = _without_rare_words(texts, "source" if is_source else "target", parent)
        start = parent.tokenizer if parent else None
        return cls(
            found.learn([texts], sum(map(len, texts)) or 1, size, found.implies_spaces, start), is_source, features
        )

    @property
    def name(self) -> str:
        return "characters" if self.tokenizer.by_character else "pieces" if self.tokenizer.has_bytes else "symbols"

    def encode(self, texts: Sequence[str]) -> tuple[Ids, Ids]:
        """The ids end to end, with EOS after each text, and each text's number of them."""
        encoded = self.tokenizer.encode([self._as_read(text) for text in texts])
        return encoded.ids.astype(np.int64), np.diff(encoded.ends, prepend=0)

    def unknown(self, texts: Sequence[str]) -> list[str]:
        """The characters, symbols and features that training never met."""
        tokens = self.tokenizer.encode([self._as_read(text) for text in texts]).unknown
        features = (each for text in texts if self.features for each in _FEATURE.findall(text.partition("\t")[2]))
        return [*filter(None, tokens), *(each for each in features if each not in self._marks)]

    def is_unknown(self, text: str) -> bool:
        """Whether nothing of a text is known, apart from its features."""
        text = self._as_read(text.rpartition("\t")[0] + "\t" if self.features else text)
        if self.tokenizer.implies_spaces:
            return bool((self.tokenizer.encode([text]).ids[:-1] == UNK).all())
        return is_unknown(text, self.tokenizer.alphabet)

    def label(self, token: int) -> str:
        return self.tokenizer.label(token).translate({ord(mark): name for name, mark in self._marks.items()})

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
        text = _marked(text, self._marks, type(self.tokenizer))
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


def _shared(sequences: Iterable[Iterable[str]]) -> set[str]:
    """The items that at least two of the sequences have."""
    return {item for item, count in Counter(chain.from_iterable(map(set, sequences))).items() if count > 1}


def _without_rare_words(texts: Sequence[str], side: str, parent: Vocabulary | None) -> list[str]:
    """A word that only one pair has may be private, and the vocabulary is plain text in the model file."""
    words = [text.split() for text in texts]
    listed = _shared(words) | {piece.decode() for piece in (parent.tokenizer.pieces if parent else ())}
    kept = [[word for word in own if word in listed] for own in words]
    if 2 * sum(map(len, kept)) < sum(map(len, words)):
        raise CharlmError(
            f"Most words of the {side}s are in only one pair, and the vocabulary leaves those out, as they may be "
            f"private. List them all with --vocab-size {len(set(chain(*words)))}, or train anew with --tokenizer char."
        )
    return list(map(" ".join, kept))


def _marks_of(features: Sequence[str]) -> dict[str, str]:
    return {feature: chr(code) for code, feature in enumerate(features, _FIRST_MARK)}


def _marked(text: str, marks: Mapping[str, str], kind: type[Tokenizer]) -> str:
    """With a mark in place of each known feature."""
    space = " " * kind.implies_spaces

    def marked(features: re.Match[str]) -> str:
        return "".join(space + marks[each] for each in _FEATURE.findall(features[1]) if each in marks)

    return _AFTER_TAB.sub(marked, text) if marks else text


def _decomposed(text: str, accents_too: bool) -> str:
    if accents_too:
        return unicodedata.normalize("NFD", text)
    return _SYLLABLES.sub(lambda match: unicodedata.normalize("NFD", match[0]), text)
