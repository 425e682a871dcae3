"""The pretokenizer: it cuts raw text into tokens as a training file's were, by rules that those tokens settle."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any, Self, TypeAlias

import regex  # re's \w misses combining marks

from charlm.kinds.tagger.features import LEAST_EXAMPLES
from charlm.text.cleaning import normalize
from charlm.text.spans import Bounds

Expansions: TypeAlias = tuple[tuple[str, ...], ...]  # each is a spelling in lower case, then the words it stands for

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LETTER = rf"[\w--{_UNSPACED}]"
_FIELD = regex.compile(r"[^\s\ufeff]+")
_CHARACTER = regex.compile(r"\X")
_CLITIC = regex.compile(r"\p{L}?'\p{L}{1,3}")
_ADDRESS = r"(?:https?://|www\.)[!-~]{0,2000}[a-zA-Z0-9/]|[\w--\P{ASCII}][\w.+\-]{0,63}@(?:[\w\-]{1,63}\.){1,8}[a-z]+"
_JOINERS = "-'.,:/&"
_USUAL_IN_WORDS, _USUAL_IN_NUMBERS = "-'", ".,:"
_ATTACHMENTS = {  # marks that may be part of the word or the number beside them
    **{f"{mark}a": rf"{regex.escape(mark)}[\p{{L}}_]" for mark in "@#$"},
    **{f"{mark}0": rf"{regex.escape(mark)}\d" for mark in "@#$£€"},
    "0%": r".*\d%$",
}
_NEARLY_ALL = 0.98
_LONGEST_ENDING, _FEWEST_STEMS = 8, 3
_MOST_KEPT, _LONGEST_KEPT = 50_000, 12
_MODES = ("words", "characters", "fields")


@dataclass(frozen=True)
class Pretokenizer:
    """In the mode "words", punctuation stands apart, and so does each character of a script without spaces."""

    mode: str = "words"  # or a token for each character, or for each field between spaces
    in_words: str = _USUAL_IN_WORDS  # the marks that do not cut a word, like the hyphen of e-mail
    in_numbers: str = _USUAL_IN_NUMBERS
    single: str = ""  # of "a", "0" and ".": whether caseless letters, digits and repeated marks stand alone
    kept: tuple[str, ...] = ()  # tokens that those rules would cut, like Mr. and n't, in lower case
    attached: tuple[str, ...] = ()  # keys of _ATTACHMENTS: "@a" keeps @name whole
    spaces: bool = False  # the space between two words is a token too
    contractions: Expansions = ()  # multiword tokens, like Portuguese "na" for "em" and "a"
    endings: Expansions = ()  # the same for the end of any word. The first of the words goes on from the stem

    @classmethod
    def learn(cls, sentences: Sequence[Sequence[str]]) -> Self:
        """It keeps no word that only one of the sentences has."""
        rules = cls._learn_cuts(list(map(_as_written, sentences)))
        spaces = 20 * sum(sentence.count(" ") for sentence in sentences) > sum(map(len, sentences))
        contractions, endings = _expansions(sentences)
        return replace(rules, spaces=spaces, contractions=contractions, endings=endings)

    @classmethod
    def _learn_cuts(cls, sentences: Sequence[Sequence[str]]) -> Self:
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
        rules = cls("words", *_joiners(tokens, sentences), single, attached=_attached(tokens, pairs))
        apart: Counter[str] = Counter()
        for (first, second), times in pairs.items():
            apart[first + second] += times
        examples = Counter(chain.from_iterable(set(map(_folded, sentence)) for sentence in sentences))
        kept = [
            token
            for token, times in tokens.most_common()
            if examples[token] >= LEAST_EXAMPLES and times > apart[token]
            if len(token) <= _LONGEST_KEPT and _FIELD.fullmatch(token)
            if _CLITIC.fullmatch(token) or not rules._atom.fullmatch(token)
        ]
        return replace(rules, kept=tuple(sorted(kept[:_MOST_KEPT])))

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        lists = {name: tuple(values.get(name, ())) for name in ("kept", "attached")}
        tables = {name: tuple(map(tuple, values.get(name, ()))) for name in ("contractions", "endings")}
        rules = cls(**{**values, **lists, **tables})
        rows = rules.contractions + rules.endings
        texts = (rules.in_words, rules.in_numbers, rules.single, *rules.kept, *chain.from_iterable(rows))
        is_known = rules.mode in _MODES and _ATTACHMENTS.keys() >= set(rules.attached)
        if not is_known or not all(isinstance(text, str) for text in texts) or any(len(row) < 3 for row in rows):
            raise ValueError("the rules for cutting text are wrong")
        return rules

    def limited_to(self, sentences: Iterable[Sequence[str]]) -> Self:
        """Without the exceptions that could be someone's words, unless several of the sentences have them."""
        examples = Counter(chain.from_iterable(set(map(_folded, sentence)) for sentence in sentences))
        is_harmless = regex.compile(r"n't|'\p{L}{1,2}|\p{L}{1,3}['.]").fullmatch
        return replace(self, kept=tuple(t for t in self.kept if examples[t] >= LEAST_EXAMPLES or is_harmless(t)))

    def tokenize(self, text: str) -> tuple[list[str], Bounds]:
        """The tokens, and where each starts and ends. Words that a contraction does not spell out share its bounds."""
        bounds = self._cut(text)
        if self.spaces:
            edges = pairwise(chain.from_iterable(bounds))
            bounds = [(start, end) for start, end in edges if start < end]
            return [text[start:end].strip() or " " for start, end in bounds], bounds
        if not self.contractions and not self.endings:
            return [text[start:end] for start, end in bounds], bounds
        words = [word for start, end in bounds for word in self._expanded(text[start:end], start)]
        return [word for word, _, _ in words], [(start, end) for _, start, end in words]

    def _cut(self, text: str) -> Bounds:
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

    def _expanded(self, token: str, start: int) -> list[tuple[str, int, int]]:
        """The words that a token stands for, each with its bounds."""
        folded, end = normalize(_folded(token)), start + len(token)
        words = self._contractions.get(folded)
        if words is None:
            if not folded[2:].endswith(self._any_ending):
                return [(token, start, end)]
            stem = next(size for size in range(2, len(folded)) if folded[size:] in self._endings)
            first, *others = self._endings[folded[stem:]]
            words = [folded[:stem] + first, *others]
        if "".join(words) == folded and len(folded) == len(token):
            edges = pairwise(accumulate(map(len, words), initial=0))
            return [(token[left:right], start + left, start + right) for left, right in edges]
        if token.isupper() and len(token) > 1:
            words = [word.upper() for word in words]
        elif token[0].isupper():
            words = [words[0].capitalize(), *words[1:]]
        return [(word, start, end) for word in words]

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
    def _contractions(self) -> dict[str, list[str]]:
        return {spelling: words for spelling, *words in self.contractions}

    @cached_property
    def _endings(self) -> dict[str, list[str]]:
        return {ending: words for ending, *words in self.endings}

    @cached_property
    def _any_ending(self) -> tuple[str, ...]:
        return tuple(self._endings)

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
        opening = "|".join(f"(?={_ATTACHMENTS[key]})." for key in self.attached if key != "0%") or "(?!)"
        closing = r"(?:(?<=\d)%)?" * ("0%" in self.attached)
        word = rf"(?:(?<!\w)(?:{opening})(?={letter}))?{letter}++(?:(?:{joiner}){letter}++)*{closing}"
        return regex.compile(rf"{_ADDRESS}|{word}|{repeated}|\X", regex.V1)


def _folded(token: str) -> str:
    return token.lower().replace("’", "'")


def _as_written(sentence: Sequence[str]) -> Sequence[str]:
    """The tokens, with a contraction in place of words that it does not spell out."""
    written = list(sentence)
    for start, end, spelling in reversed(getattr(sentence, "contractions", ())):
        if "".join(sentence[start:end]) != spelling:
            written[start:end] = [spelling]
    return written


def _attached(tokens: Counter[str], pairs: Counter[tuple[str, str]]) -> tuple[str, ...]:
    """The marks that are more often part of a token than a token beside it."""
    marks = set("".join(_ATTACHMENTS)) - {"a", "0"}
    balance = Counter({token: times for token, times in tokens.items() if not marks.isdisjoint(token)})
    for (first, second), times in pairs.items():
        if first in marks or second in marks:
            balance[first + second] -= times
    return tuple(
        key
        for key, pattern in _ATTACHMENTS.items()
        if sum(times for token, times in balance.items() if regex.match(pattern, token)) > 0
    )


def _expansions(sentences: Sequence[Sequence[str]]) -> tuple[Expansions, Expansions]:
    """The spellings that stand for several words more often than for one, and the endings that nearly always do."""
    examples: dict[tuple[str, ...], set[int]] = defaultdict(set)
    for number, sentence in enumerate(sentences):
        for start, end, spelling in getattr(sentence, "contractions", ()):
            examples[tuple(map(_folded, (spelling, *sentence[start:end])))].add(number)
    if not examples:
        return (), ()
    unsplit = Counter(map(_folded, chain.from_iterable(sentences)))
    contractions: dict[str, tuple[str, ...]] = {}
    by_ending: dict[tuple[str, ...], list[set[int]]] = defaultdict(list)
    for row, numbers in sorted(examples.items(), key=lambda item: -len(item[1])):
        spelling, first, *others = row
        if len(numbers) >= LEAST_EXAMPLES and len(numbers) > unsplit[spelling]:
            contractions.setdefault(spelling, row)
        shared = max(size for size in range(len(spelling)) if first.startswith(spelling[:size]))
        for stem in range(max(2, shared - 2, len(spelling) - _LONGEST_ENDING), shared + 1):
            by_ending[spelling[stem:], first[stem:], *others].append(numbers)
    # A word with that ending that is not split, or is split in another way, counts against it.
    spellings = [*unsplit, *(row[0] for row in examples)]
    stems = Counter(word[at:] for word in spellings for at in range(max(2, len(word) - _LONGEST_ENDING), len(word)))
    endings = [
        row
        for row, each in by_ending.items()
        if len(each) >= max(_FEWEST_STEMS, 0.8 * stems[row[0]]) and len(set().union(*each)) >= LEAST_EXAMPLES
    ]
    return tuple(sorted(contractions.values())), tuple(sorted(endings))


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
