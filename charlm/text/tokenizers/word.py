"""One token for each word, line break, or run of punctuation and unusual whitespace."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
import regex  # re's \w misses combining marks, and would cut Hindi and Thai words apart

from charlm import limits
from charlm.errors import CharlmError
from charlm.text.tokenizers.base import EOS, UNK, Encoded, SharedTokens, Tokenizer, most_frequent, privacy_units
from charlm.text.tokenizers.spelling import Spelling

DEFAULT_SIZE = 10_000
LONGEST_TOKEN = 200  # anything longer, such as a genome, is left unknown

# One space between two words is matched outside the group, so it is no token.
_TOKEN = regex.compile(r"(\w+(?:['’]\w+)*|\n|[^\w\n]+)(?:(?<=\w) (?=\w))?")
_FIELD = regex.compile(r"(\n|\S+)")
_WORD_START = regex.compile(r"\w")
_APOSTROPHE = regex.compile("(['’])")
_LITERAL_UNKNOWN = ("<unk>", "<UNK>")
_LONG_TEXT = 2**20
_COUNTED_TYPES = 400_000
_SPELLING_ORDER = 4


def split(text: str, pretokenized: bool) -> Iterable[str]:
    pattern = _FIELD if pretokenized else _TOKEN
    return pattern.findall(text) if len(text) < _LONG_TEXT else (match[1] for match in pattern.finditer(text))


def joined_fields(text: str) -> str:
    """The form in which pretokenized text comes back from a round trip."""
    lines = (split(line, pretokenized=True) for line in text.split("\n"))
    return "\n".join(" ".join("<UNK>" if field == "<unk>" else field for field in line) for line in lines)


def run_cost(token: int) -> float:
    """The negative log probability of the token with this id, by Zipf's law."""
    return math.log(10 * token)


class _Cut(NamedTuple):
    unknown: int
    cost: float
    parts: tuple[str, ...]


class WordTokenizer(Tokenizer):
    kind = "word"
    implies_spaces = True

    def __init__(
        self,
        tokens: Sequence[str],
        pretokenized: bool,
        spelling: Mapping[str, int],
        unlisted_letters: int = 0,
        spelling_order: int = 1,
        min_sequences: int = 1,
    ) -> None:
        super().__init__(len(tokens) + 2)
        self.pretokenized, self.min_sequences = pretokenized, min_sequences
        self._ids = {token: index for index, token in enumerate(tokens, 2)}
        if len(self._ids) != len(tokens) or not all(token and token.encode() for token in tokens):
            raise ValueError("the words must be distinct and not empty")
        numbers = (*spelling.values(), unlisted_letters, spelling_order, min_sequences)
        if not all(isinstance(number, int) and number >= 0 for number in numbers) or not 1 <= spelling_order <= 8:
            raise ValueError("the spelling model is invalid")
        self._spelling_counts, self._unlisted, self._spelling_order = dict(spelling), unlisted_letters, spelling_order
        self._spelling = Spelling(spelling, unlisted_letters, tokens, spelling_order)

    @classmethod
    def check_options(cls, size: int | None, pretokenized: bool) -> None:
        """Any size will do, and fields between whitespace are words too."""

    @classmethod
    def learn(
        cls,
        batches: Iterable[Sequence[str]],
        characters: int,
        size: int | None,
        pretokenized: bool,
        parent: Self | None,
    ) -> Self:
        """The `size` most frequent tokens, after all those of `parent`. By default, only those of several sequences."""
        limit, is_default = size or DEFAULT_SIZE, not (size or pretokenized)
        counts, shared, letters = _count(
            privacy_units(batches, characters), pretokenized, max(_COUNTED_TYPES, 4 * limit)
        )
        for literal in _LITERAL_UNKNOWN if pretokenized else ():
            del counts[literal]
        known = parent._ids if parent else {}
        new = {token: count for token, count in counts.items() if token not in known and len(token) <= LONGEST_TOKEN}
        if is_default:
            listed = {token: count for token, count in new.items() if token in shared or token == "\n"}
            if new and not (known or listed):
                raise CharlmError(
                    "No word is in two different sequences, and a word vocabulary leaves out the others, which may be "
                    f"private. Use --tokenizer char, or list every word with --vocab-size {len(new)}."
                )
            new = listed
        tokens = [*known, *most_frequent(new, min(limit, limits.VOCABULARY - len(known)))]
        spelling, unlisted = {"": len(counts), **dict(sorted(Counter("".join(counts)).items()))}, 0
        if parent:
            spelling, unlisted = parent._spelling_counts, parent._unlisted
        else:
            unlisted = sum(spelling.pop(letter) for letter in spelling.keys() - letters - set("".join(tokens)) - {""})
        return cls(tokens, pretokenized, spelling, unlisted, _SPELLING_ORDER, 2 if is_default else 1)

    def encode(self, texts: Sequence[str]) -> Encoded:
        ids, unknown = array("i"), []
        for text in texts:
            for token in split(text, self.pretokenized):
                if index := self._ids.get(token):
                    ids.append(index)
                    continue
                for part in self._parts_of(token):
                    ids.append(index := self._ids.get(part, UNK))
                    if index == UNK:
                        unknown.append("" if self.pretokenized and part in _LITERAL_UNKNOWN else part)
            ids.append(EOS)
        return Encoded(np.array(ids, np.int32), unknown)

    def spelling_log_prob(self, unknown: str) -> float:
        return self._spelling.log_prob(unknown) if unknown else 0.0

    def is_word(self, token: str) -> bool:
        return token != "\n" if self.pretokenized else bool(_WORD_START.match(token))

    def canonical(self, text: str) -> str:
        return joined_fields(text) if self.pretokenized else text

    def describe(self) -> dict[str, Any]:
        return {
            "tokens": list(self._ids),
            "pretokenized": self.pretokenized,
            "spelling": self._spelling_counts,
            "unlisted_letters": self._unlisted,
            "spelling_order": self._spelling_order,
            "min_sequences": self.min_sequences,
        }

    def _parts_of(self, token: str) -> Sequence[str]:
        """A token that is not in the vocabulary, cut so that the known punctuation in it is not spelt out.

        A text still has one cut, and the cut gives back the text, so the probabilities of all texts stay within one.
        """
        if self.pretokenized or len(token) > LONGEST_TOKEN:
            return [token]
        if not self.is_word(token):
            return self._cut_run(token)
        parts = _APOSTROPHE.split(token)
        return parts if all(part in self._ids for part in parts) else [token]

    def _cut_run(self, run: str) -> list[str]:
        """The cut with the fewest unknown characters, and then the likeliest tokens."""
        best = [_Cut(0, 0.0, ())]  # for each start of the run
        for end in range(1, len(run) + 1):
            before = best[-1]
            cuts = [_Cut(before.unknown + 1, before.cost, (*before.parts, run[end - 1]))]
            for length in self._run_lengths:
                if length <= end and (index := self._ids.get(part := run[end - length : end])):
                    before = best[end - length]
                    cuts.append(_Cut(before.unknown, before.cost + run_cost(index), (*before.parts, part)))
            best.append(min(cuts))
        stretches = groupby(best[-1].parts, self._ids.__contains__)
        return [part for is_known, parts in stretches for part in (parts if is_known else ["".join(parts)])]

    @cached_property
    def _run_lengths(self) -> set[int]:
        return {len(token) for token in self._ids if not self.is_word(token)}

    def _pieces(self) -> list[bytes]:
        return [token.encode() for token in self._ids]


def _count(texts: Iterable[str], pretokenized: bool, most_types: int) -> tuple[Counter[str], set[str], set[str]]:
    """Token counts, and the tokens and the characters that several sequences have.

    Memory is bounded: when there are too many types, the rarer half is forgotten.
    """
    counts: Counter[str] = Counter()
    shared, letters = SharedTokens[str](), SharedTokens[str]()
    for text in texts:
        tokens = list(split(text, pretokenized))
        if len(text) > LONGEST_TOKEN:
            # The start of an overlong token is enough to learn its spelling from.
            tokens = [token[: LONGEST_TOKEN + 1] for token in tokens]
        counts.update(tokens)
        shared.add(tokens, hash(text))
        letters.add(text, hash(text))
        if len(counts) > most_types:
            counts = Counter(dict(counts.most_common(most_types // 2)))
            shared.keep_only(counts)
    return counts, shared.found, letters.found
