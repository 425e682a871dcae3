"""The channel of `correct`: which tokens a span of typed text may stand for, and what each candidate costs.

A cost is a negative log probability in nats: that of typing the span, when the tokens were meant.
"""

import math
import operator
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np
import regex
from rapidfuzz.distance import OSA, Hamming, Levenshtein

from charlm.arrays import Doubles, Ids
from charlm.kinds.language.completion import keystrokes
from charlm.kinds.language.lexicon import Lexicon
from charlm.text.tokenizers import Tokenizer

FORBIDDEN = 1e6  # not infinity, which would make NaN with a count of zero
LONGEST_SPAN = 24
_CACHED_SPANS = 2**14

# Prices, in nats
_TYPO = 7.3  # a wrong or an extra key adds the log of the number of keys
_DISCOUNT = 0.46  # off a typo for each nat of a lexicon's weight, because a lexicon guards against wrong changes
_KNOWN_COUNT, _KNOWN_RAISE = 5, 0.14  # in a word seen so often, a wrong key's price rises to undo the discount
_SPACE_TYPO = 12.0  # a missing or an extra space, where only spelling is fixed
_IN_NAME = 6.0  # added for a typo in a word with a capital, which may be a name that the model has not seen
_RESTORING = 6.0  # a space, a capital or an accent, in a line that has others. In a line with none it is free.
_SPARSE_SPACE = 1.0  # in a line that lacks many of its spaces
_CAPITAL, _FIRST_CAPITAL, _INNER_CAPITAL = 1.0, -4.0, 7.0  # added for a restored capital, by where it stands
_LOWERING, _LOWERING_IN_TITLE = 13.0, 3.0  # a capital is seldom typed by mistake, unless every word has one

# Numbers, web and mail addresses, handles and paths
_LITERAL = regex.compile(r"\d+(?:[ .,:/-]\d+)*|(?:https?://|www\.|(?<!\S)[@#/])\S+|(?a:\b[\w.+-]{1,64}@[\w.-]+)")
_WORD = regex.compile(r"\w+(?:['’.]\w+)*")
_SMALL_INITIAL = regex.compile(r"(?<![\w'’])\p{Ll}")
_SENTENCE_START = regex.compile(r"(?<=^\W*|(?<!\b\p{Lu}\w{0,2})[.!?]\W+|[\"'“‘])")  # but not after "Mrs."
_ACCENT = re.compile("[\u0300-\u036f]")
_STROKED = str.maketrans("đłøı", "dloi")


class Changes(NamedTuple):
    """The price of each kind of change, or the number of times that a candidate makes it."""

    nats: float = 0.0  # for the choice of a wrong key, or the spelling of an unknown token. Its price is 1.
    typos: float = 0.0
    added_spaces: float = 0.0
    dropped_spaces: float = 0.0
    capitals: float = 0.0
    small_letters: float = 0.0
    accents: float = 0.0


class Candidate(NamedTuple):
    """What a span may stand for."""

    text: str
    tokens: tuple[int, ...]
    typos: int
    after_word: int = -1  # where spaces are implied: 1 if a word must come before it, and 0 if none may


class Candidates(NamedTuple):
    each: list[Candidate]
    first_tokens: Ids
    after_word: Ids
    costs: Doubles
    least_cost: float


class LinePrices:
    """What each kind of change costs at each place in one line."""

    def __init__(self, line: str, fix: Sequence[str], keys: set[str], lexicon: Lexicon | None, is_sparse: bool) -> None:
        """`keys` are a `Channel`'s letters. A line `is_sparse` if many of its spaces may be missing."""
        self.line, self.fix, weight = line, fix, lexicon.weight if lexicon else 0.0
        typo, space_typo = (_TYPO - _DISCOUNT * weight, _SPACE_TYPO) if "spelling" in fix else (FORBIDDEN, FORBIDDEN)
        is_shouted, restored_space = line == line.upper(), _SPARSE_SPACE * (" " in line) if is_sparse else _RESTORING
        usual = Changes(
            nats=1,
            typos=typo,
            added_spaces=restored_space if "spaces" in fix else space_typo,
            dropped_spaces=_RESTORING if "spaces" in fix else space_typo,
            # Case is searched even where it is not to be fixed, or "london" would pass for a typo.
            capitals=_RESTORING * (line != line.lower()),
            small_letters=_LOWERING if _SMALL_INITIAL.search(line) else _LOWERING_IN_TITLE * (not is_shouted),
            accents=_RESTORING * any(map(has_accent, line)) if "accents" in fix else max(typo, _TYPO),
        )
        places, in_known_word = len(line) + 1, usual._replace(nats=1 + _KNOWN_RAISE * weight)
        self._usual, self._surcharges, self._is_literal = [usual] * places, [0.0] * places, [False] * places
        for word in _WORD.finditer(line):
            if lexicon and lexicon.count(word[0].lower()) >= _KNOWN_COUNT:
                self._usual[word.start() : word.end() + 1] = [in_known_word] * (len(word[0]) + 1)
            if not keys.issuperset(keystrokes(re.sub("['’]", "", word[0].lower()))):
                self._surcharges[word.start() : word.end()] = [FORBIDDEN] * len(word[0])
            elif word[0] != word[0].lower() and not (is_shouted or _SENTENCE_START.match(line, word.start())):
                self._surcharges[word.start() : word.end()] = [_IN_NAME] * len(word[0])
        for literal in _LITERAL.finditer(line):
            self._surcharges[literal.start() : literal.end()] = [FORBIDDEN] * len(literal[0])
            self._is_literal[literal.start() : literal.end()] = [True] * len(literal[0])

    def of(self, start: int, end: int) -> Changes:
        usual, nearby = self._usual[end - 1], max(self._surcharges[max(0, start - 1) : end + 1])
        if not nearby:
            return usual
        literals, is_inside = sum(self._is_literal[start:end]), self._is_literal[start - 1] and self._is_literal[start]
        spaces = (FORBIDDEN * is_inside, FORBIDDEN * (literals > 1)) if "spaces" in self.fix else (nearby, nearby)
        typos, restoring = max(self._surcharges[start:end], default=nearby), FORBIDDEN * literals
        return Changes(*map(operator.add, usual, Changes(0, typos, *spaces, restoring, restoring, restoring)))

    def in_context(self, before: str, place: int, span: str, text: str) -> float:
        """What is added for reading the `span` at `place` as another `text`, after the corrected text `before`."""
        if not span and text.strip():  # a letter goes beside another. An apostrophe goes between two, or it is a quote
            beside = sum(map(is_letter, self.line[max(0, place - 1) : place + 1]))
            return FORBIDDEN * (beside < (2 if text in "'’" else 1))
        if span.islower() and text.lstrip()[:1].isupper():
            is_inner = before[-1:].islower() and text[0] != " "
            return _INNER_CAPITAL if is_inner else _CAPITAL if place else _FIRST_CAPITAL
        return 0.0


class Channel:
    def __init__(self, tokenizer: Tokenizer, texts: Sequence[str]) -> None:
        """`texts` has each token's text, or "" for one that cannot be proposed."""
        self.tokenizer = tokenizer
        self._tokens = {text: token for token, text in enumerate(texts) if text}
        # The symmetric delete index of SymSpell: two keys that are one edit apart share an entry.
        self._near: dict[str, list[str]] = defaultdict(list)
        for text in self._tokens:
            for key in _deletions(text) if len(text) <= LONGEST_SPAN else ():
                self._near[key].append(text)
        # In lower case, and as jamo: a typo often makes a syllable that the model has never seen.
        self.letters = set(filter(is_letter, keystrokes("".join(tokenizer.alphabet).lower())))
        self._script_sizes = Counter(map(_script, set(fold("".join(self.letters)))))
        self.longest_span = LONGEST_SPAN if tokenizer.implies_spaces else min(LONGEST_SPAN, max(map(len, texts)) + 1)
        self._unpriced = lru_cache(_CACHED_SPANS)(self._find)
        self.candidates = lru_cache(_CACHED_SPANS)(self._priced)

    def _priced(self, span: str, prices: Changes) -> Candidates | None:
        candidates, changes = self._unpriced(span)
        costs = changes @ prices if candidates else np.empty(0)
        if not (each := list(compress(candidates, costs < FORBIDDEN))):
            return None
        first_tokens, after_word = np.array([one.tokens[0] for one in each]), np.array([one.after_word for one in each])
        return Candidates(each, first_tokens, after_word, costs[costs < FORBIDDEN], costs.min())

    def _find(self, span: str) -> tuple[list[Candidate], Doubles]:
        candidates, changes = [], []
        for text, tokens, spelling in self._texts_near(span):
            for written, after_word in [(text, 0), (" " + text, 1)] if self.tokenizer.is_word(text) else [(text, -1)]:
                if change := self._changes(span, written):
                    candidates.append(Candidate(written, tokens, int(change.typos), after_word))
                    changes.append(change._replace(nats=change.nats + spelling))
        return candidates, np.array(changes)

    def _texts_near(self, span: str) -> Iterator[tuple[str, tuple[int, ...], float]]:
        """Texts within about one typo of the span, with their tokens and the cost of spelling an unknown one."""
        tokenizer, known = self.tokenizer, self._tokens
        for text in dict.fromkeys(text for key in _deletions(span) for text in self._near.get(key, ())):
            yield text, (known[text],), 0.0
        if not tokenizer.implies_spaces and len(span) == 2 and all(each in known for each in span):
            yield span[::-1], (known[span[1]], known[span[0]]), 0.0
        text = span.removeprefix(" ") if tokenizer.implies_spaces and tokenizer.is_word(span[1:]) else span
        if text not in known and (len(text) == 1 or tokenizer.implies_spaces):
            ids, unknown = tokenizer.encode([text])
            if unknown == [text] or (tokenizer.has_bytes and text):
                yield text, tuple(ids[:-1].tolist()), -sum(map(tokenizer.spelling_log_prob, unknown))

    def _changes(self, typed: str, meant: str) -> Changes | None:
        """None unless the two differ only in spaces, case, accents and one typo among the letters."""
        if typed == meant:
            return Changes()
        keys, meant_keys = fold(typed), fold(meant)
        edits = [(old, new) for _, old, new in differences(keys, meant_keys)]
        added, dropped, nats = edits.count(("", " ")), edits.count((" ", "")), 0.0
        if len(edits) == 2 and OSA.distance(keys, meant_keys) == 1:  # two keys were swapped
            added, dropped, typos = 0, 0, 1
            if not all(is_letter(old) for old, new in zip(keys, meant_keys, strict=True) if old != new):
                return None
        elif typos := len(edits) - added - dropped:
            old, new = next(edit for edit in edits if "".join(edit) != " ")
            is_slip = all(map(is_letter, old + new)) and len(set(map(_script, old + new))) == 1
            if typos > 1 or not (is_slip or (not old and new in "'’")):
                return None
            if old and (new or 2 * old not in keys):  # a wrong or an extra key is one of many, unless it is doubled
                nats = math.log(max(1, self._script_sizes[_script(old)]))
        lower, meant_lower = typed.lower(), meant.lower()
        typos = typos or any(has_accent(each) and each not in meant_lower for each in lower)
        accents = sum(has_accent(each) and each not in lower for each in meant_lower)
        capitals = sum(each.isupper() and each not in typed for each in meant)
        small_letters = sum(each.isupper() and each not in meant for each in typed)
        if typos:  # the missing or wrong letter may have been a capital
            capitals, small_letters = 0, max(0, small_letters - capitals)
        elif accents and capitals == small_letters:  # as from E to É
            capitals = small_letters = 0
        return Changes(nats, typos, added, dropped, capitals, small_letters, accents)


@lru_cache(_CACHED_SPANS)
def fold(text: str) -> str:
    """The keys that type a text, without Shift and accents."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFD", keystrokes(text.lower())))
    return plain.translate(_STROKED)


def differences(typed: str, meant: str, ignore_case: bool = False) -> Iterator[tuple[int, str, str]]:
    """The fewest edits of one character: the place in `typed`, what is taken out there, and what is put in."""
    one, other = ([each.lower() if ignore_case else each for each in text] for text in (typed, meant))
    is_swap = len(one) == len(other) and OSA.distance(one, other) == 1  # shown as two letters replaced
    for edit in (Hamming if is_swap else Levenshtein).editops(one, other):
        old = "" if edit.tag == "insert" else typed[edit.src_pos]
        yield edit.src_pos, old, "" if edit.tag == "delete" else meant[edit.dest_pos]


def is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"


def has_accent(character: str) -> bool:
    return bool(_ACCENT.search(unicodedata.normalize("NFD", character))) or ord(character) in _STROKED


def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


def _deletions(text: str) -> list[str]:
    keys = fold(text).replace(" ", "")
    return list(dict.fromkeys([keys, *(keys[:place] + keys[place + 1 :] for place in range(len(keys)))]))
