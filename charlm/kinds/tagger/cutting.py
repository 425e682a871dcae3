"""Cutting raw text into tokens as a training file's were, by a few rules that its tokens settle."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Self, TypeAlias

import regex  # re's \w misses combining marks

Bounds: TypeAlias = list[tuple[int, int]]

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTER = rf"[\w--{_UNSPACED}]"
_FIELD = regex.compile(r"[^\s\ufeff]+")
_CHARACTER = regex.compile(r"\X")
_CLITIC = regex.compile(r"\p{L}?'\p{L}{1,3}")
_ADDRESS = r"(?:https?://|www\.)[!-~]{0,2000}[a-zA-Z0-9/]|[\w--\P{ASCII}][\w.+\-]{0,63}@(?:[\w\-]{1,63}\.){1,8}[a-z]+"
_JOINERS = "-'.,:/&"
_USUAL_IN_WORDS, _USUAL_IN_NUMBERS = "-'", ".,:"
_NEARLY_ALL = 0.98
_MOST_KEPT, _LONGEST_KEPT = 50_000, 12
_MODES = ("words", "characters", "fields")


@dataclass(frozen=True)
class Cutter:
    """In the mode "words", punctuation stands apart, and so does each character of a script without spaces."""

    mode: str = "words"  # or a token for each character, or for each field between spaces
    in_words: str = _USUAL_IN_WORDS  # the marks that do not cut a word, like the hyphen of e-mail
    in_numbers: str = _USUAL_IN_NUMBERS
    single: str = ""  # of "a", "0" and ".": whether caseless letters, digits and repeated marks stand alone
    kept: tuple[str, ...] = ()  # tokens that those rules would cut, like Mr. and n't, in lower case

    @classmethod
    def learn(cls, sentences: Sequence[Sequence[str]]) -> Self:
        tokens = Counter(map(_folded, chain.from_iterable(sentences)))
        pairs = Counter(chain.from_iterable(pairwise(map(_folded, sentence)) for sentence in sentences))

        def count(pattern: str) -> int:
            matches = regex.compile(pattern, regex.V1).fullmatch
            return sum(times for token, times in tokens.items() if matches(token))

        if count(r"\X") >= _NEARLY_ALL * tokens.total() and count(r"\p{Cased}") >= count(r"\p{Cased}{2,}"):
            return cls("characters")
        if count(r".*\w[,.!?]") > 2 * count(r"[,.!?]") + len(sentences) / 10:
            return cls("fields")
        kinds = {"a": r"\p{Lo}", "0": r"\d"}
        single = "".join(mark for mark, one in kinds.items() if count(one) > 50 * max(1, count(rf"{one}{{2,}}")))
        if sum(pairs[mark, mark] for mark in ".!?-") > count(r"([.!?\-])\1+"):
            single += "."
        rules = cls("words", *_joiners(tokens, sentences), single)
        apart: Counter[str] = Counter()
        for (first, second), times in pairs.items():
            apart[first + second] += times
        kept = [
            token
            for token, times in tokens.most_common()
            if times > apart[token] and len(token) <= _LONGEST_KEPT and _FIELD.fullmatch(token)
            if _CLITIC.fullmatch(token) or not rules._atom.fullmatch(token)
        ]
        return cls("words", rules.in_words, rules.in_numbers, single, tuple(sorted(kept[:_MOST_KEPT])))

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        cutter = cls(**{**values, "kept": tuple(values["kept"])})
        texts = (cutter.in_words, cutter.in_numbers, cutter.single, *cutter.kept)
        if cutter.mode not in _MODES or not all(isinstance(text, str) for text in texts):
            raise ValueError("the rules for cutting text are wrong")
        return cutter

    def cut(self, text: str) -> Bounds:
        """Where each token starts and ends."""
        bounds = []
        letters_stay = self.mode == "words" and text.isascii()
        for match in _FIELD.finditer(text):
            field = match[0]
            if (letters_stay and field.isalpha()) or len(field) == 1 or self.mode == "fields":
                bounds.append(match.span())
            else:
                offset = match.start()
                bounds += [(offset + start, offset + end) for start, end in self._cut_field(field)]
        return bounds

    def _cut_field(self, field: str) -> Iterator[tuple[int, int]]:
        """Its atoms, of which the longest run that spells a kept token is one."""
        atoms = [match.span() for match in self._atom.finditer(field)]
        place = 0
        while place < len(atoms):
            start, last = atoms[place][0], place
            for later in range(place + 1, min(len(atoms), place + _LONGEST_KEPT)):
                joined = _folded(field[start : atoms[later][1]])
                if joined not in self._starts_of_kept:
                    break
                last = later if joined in self._kept else last
            end, place = atoms[last][1], last + 1
            if head := self._head_length(field[start:end]):
                yield start, start + head
            yield start + head, end

    def _head_length(self, token: str) -> int:
        """Where a word with an apostrophe parts, as do|n't and l'|eau may, or 0."""
        elided = token.replace("’", "'").find("'") + 1
        if not elided or _folded(token) in self._kept:
            return 0
        if elided + 1 < len(token) and _folded(token[:elided]) in self._kept:
            return elided
        heads = range(max(1, len(token) - 5), len(token) - 1)
        return next((head for head in heads if _folded(token[head:]) in self._clitics), 0)

    @cached_property
    def _kept(self) -> frozenset[str]:
        return frozenset(self.kept)

    @cached_property
    def _starts_of_kept(self) -> frozenset[str]:
        return frozenset(token[:end] for token in self.kept for end in range(2, len(token) + 1))

    @cached_property
    def _clitics(self) -> frozenset[str]:
        return frozenset(filter(_CLITIC.fullmatch, self.kept))

    @cached_property
    def _atom(self) -> regex.Pattern[str]:
        """What stays whole whatever the kept tokens are."""
        if self.mode == "characters":
            return _CHARACTER
        alone = r"\p{Lo}" * ("a" in self.single) + r"\d" * ("0" in self.single)
        letter = f"[{_LETTER}--[{alone}]]" if alone else _LETTER
        marks = (self.in_words.replace("'", "'’"), self.in_numbers)
        in_words, in_numbers = (f"[{regex.escape(each)}]" if each else "(?!)" for each in marks)
        joiner = rf"(?<=\d){in_numbers}(?=\d)|(?!(?<=\d).\d){in_words}"
        repeated = "(?!)" if "." in self.single else r"(\p{P}|[=+<>~])\1+"
        return regex.compile(rf"{_ADDRESS}|{letter}++(?:(?:{joiner}){letter}++)*|{repeated}|\X", regex.V1)


def _folded(token: str) -> str:
    return token.lower().replace("’", "'")


def _joiners(tokens: Counter[str], sentences: Sequence[Sequence[str]]) -> tuple[str, str]:
    """The marks that stay inside words, and inside numbers: those found there about as often as between two."""
    inside: Counter[tuple[str, bool]] = Counter()
    between: Counter[tuple[str, bool]] = Counter()
    for token, times in tokens.items():
        for before, mark, after in zip(token, token[1:], token[2:], strict=False):
            if mark in _JOINERS and before.isalnum() and after.isalnum():
                inside[mark, (before + after).isdigit()] += times
    for sentence in sentences:
        for before, mark, after in zip(sentence, sentence[1:], sentence[2:], strict=False):
            if len(mark) == 1 and mark in _JOINERS and before[-1].isalnum() and after[0].isalnum():
                between[mark, (before[-1] + after[0]).isdigit()] += 1

    def staying(in_number: bool, usual: str) -> str:
        # A mark between two tokens may well have had spaces around it, so it weighs half.
        return "".join(
            mark for mark in _JOINERS if 2 * inside[mark, in_number] + (mark in usual) > between[mark, in_number]
        )

    return staying(False, _USUAL_IN_WORDS), staying(True, _USUAL_IN_NUMBERS)
