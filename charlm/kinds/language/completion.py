"""Autocomplete: a beam search over tokens for the likeliest ways to finish a word or a line."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import regex

from charlm.arrays import Doubles, Flags
from charlm.kinds.language.options import CompleteOptions
from charlm.kinds.language.prefill import Position, predict_all
from charlm.kinds.language.results import Completed, Completion
from charlm.kinds.language.runtime import Runtime
from charlm.kinds.language.token_healing import Prompt
from charlm.text.tokenizers import EOS, UNK

_NARROWEST_BEAM, _BEAM_PER_COMPLETION = 32, 4
_MOST_TOKENS = {"word": 100, "end": 1000}
_APOSTROPHES = ("'", "’")
# Each matches a completion, and then what may follow without ending it: "don'" can still become "don't".
_PATTERNS = {"word": regex.compile(r"(\w+(?:['’]\w+)*|)((?<=\w)['’])?"), "end": regex.compile(r"([^\n]*)")}
_LAST_WORD = regex.compile(r"(?r)\w+(?:['’]\w+)*['’]?")  # matched backwards from the end
WORD, WORD_BOUNDARY = regex.compile(r"\w+(?:['’]\w+)*"), regex.compile(r"[^\w'’]")

_INITIALS = "ㄱㄲㄴㄷㄸㄹㅁㅂㅃㅅㅆㅇㅈㅉㅊㅋㅌㅍㅎ"
_VOWELS = [*"ㅏㅐㅑㅒㅓㅔㅕㅖㅗ", "ㅗㅏ", "ㅗㅐ", "ㅗㅣ", *"ㅛㅜ", "ㅜㅓ", "ㅜㅔ", "ㅜㅣ", *"ㅠㅡ", "ㅡㅣ", "ㅣ"]
_FINALS = ["", *"ㄱㄲ", "ㄱㅅ", "ㄴ", "ㄴㅈ", "ㄴㅎ", *"ㄷㄹ", *("ㄹ" + second for second in "ㄱㅁㅂㅅㅌㅍㅎ")]
_FINALS += [*"ㅁㅂ", "ㅂㅅ", *"ㅅㅆㅇㅈㅊㅋㅌㅍㅎ"]


@cache
def _syllable_keys() -> dict[int, str]:
    """Each Hangul syllable's keystrokes, by code point. The product is in Unicode's order."""
    return dict(enumerate(map("".join, product(_INITIALS, _VOWELS, _FINALS)), ord("가")))


def keystrokes(text: str) -> str:
    """Text with each Hangul syllable as the jamo that type it on the standard Korean keyboard."""
    return text.translate(_syllable_keys())


def last_word(text: str) -> str:
    """The word, or the start of one, that a text ends in."""
    return match[0] if (match := _LAST_WORD.match(text)) else ""


class _Branch(NamedTuple):
    text: str  # from the start of the word or line
    position: Position  # its probability is given what was typed
    after_word: bool  # so a word that follows has an implied space


class Completer:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._network, self._tokenizer = runtime, runtime.network, runtime.tokenizer
        # UNK and a part of a character have no text, and are never proposed.
        self.texts = [piece.decode(errors="ignore") for piece in self._tokenizer.pieces]
        self.texts[UNK] = ""
        self._keystrokes = list(map(keystrokes, self.texts))
        self._is_proposed = np.array([bool(text) for text in self.texts])
        self._apostrophes = [token for token, text in enumerate(self.texts) if text.startswith(_APOSTROPHES)]
        self._endings = {}
        for to, ends in ("word", WORD_BOUNDARY.match), ("end", regex.compile("\n").match):
            self._endings[to] = np.array([token == EOS or bool(ends(text)) for token, text in enumerate(self.texts)])
        self._word_or_ending = self._endings["word"] | np.array(self._tokenizer.words)

    def endings(self, to: str, after_word: bool) -> Flags:
        """Which tokens end a word, or a line, before they add anything to it."""
        return self._word_or_ending if to == "word" and after_word else self._endings[to]

    def complete(self, text: str, options: CompleteOptions) -> Completed:
        stem, last = text[:-1], text[-1:]
        if not (last and (last in _INITIALS or (options.composing and ord(last) in _syllable_keys()))):
            stem, last = text, ""
        prompt, to = Prompt(self._runtime, stem), options.to
        line = prompt.text.rpartition("\n")[2]
        typed = line if to == "end" else last_word(line)
        lead = " " if line[-1:].strip() and not typed else ""  # a space may come between punctuation and a word
        width, found = max(_NARROWEST_BEAM, _BEAM_PER_COMPLETION * options.k), defaultdict[str, float](float)

        def credit(completion: str, prob: float) -> None:
            if completion.startswith(typed) and completion[-1:].strip():
                found[completion] += prob

        branches = self._healings(prompt, typed, keystrokes(last), options.label, width)
        for _ in range(_MOST_TOKENS[to]):
            beam, completions = [], []
            for branch in branches:
                match = _PATTERNS[to].match(written := branch.text.removeprefix(lead))
                assert match  # both patterns match the empty text
                if match.end() < len(written):
                    credit(match[1], np.exp(branch.position.log_prob))
                else:
                    beam.append(branch)
                    completions.append(match[1])
            if not beam:
                break
            predict_all(self._network, positions := [branch.position for branch in beam], options.thread_count)
            joint = (each.log_weights[:, None] + each.predict(self._network).log_probs for each in positions)
            probs = np.stack([np.exp(by_label).sum(axis=0) for by_label in joint])  # of each branch, then each token
            for branch, completion, row in zip(beam, completions, probs, strict=True):
                if completion:
                    endings = self.endings(to, branch.after_word)
                    credit(completion, row[endings].sum())
                    row[endings] = 0
            # A branch only loses probability, so one below the k-th completion cannot overtake it.
            floor = min(heapq.nlargest(options.k, found.values())) if len(found) >= options.k else 0.0
            indexes = _largest((probs * self._is_proposed).ravel(), width, floor)
            chosen = [divmod(index, len(self.texts)) for index in indexes]
            # A closing quote ends a word too, which shows only a token later.
            for row, quoted in enumerate(probs[:, self._apostrophes].sum(axis=1) if to == "word" else ()):
                if completions[row] in found and found[completions[row]] + quoted >= floor:
                    chosen += [(row, token) for token in self._apostrophes if probs[row, token]]
            branches = [self._extended(beam[row], token) for row, token in dict.fromkeys(chosen)]
        best = heapq.nlargest(options.k, found, key=found.__getitem__)
        return Completed(text, [Completion(each, min(1.0, float(found[each]))) for each in best if found[each]])

    def _healings(self, prompt: Prompt, typed: str, keys: str, label: str | None, width: int) -> list[_Branch]:
        """The likeliest ways to finish the prompt's last token, given that a half-typed syllable's `keys` follow."""
        prefill = prompt.prefill(self._runtime.start(label), self._runtime.labels(label))
        joint, labels = prefill.label_log_probs[:, None] + prefill.healing_log_probs, np.arange(len(prefill.labels))
        probs = np.exp(joint).sum(axis=0)
        if keys:
            probs *= [_agree(keystrokes(healing.text), keys) for healing in prefill.healings]
        branches = []
        for index in _largest(probs, len(probs) if keys else width, 0.0):
            split, token, added, after_word = prefill.healings[index]
            if not (token == UNK and self._tokenizer.implies_spaces and typed[-1:].isalnum()):
                position = Position(prefill.state.select(split * len(labels) + labels), token, joint[:, index])
                branches.append(_Branch(typed + added, position, after_word))
        if keys:
            branches = [each for branch in branches for each in self._typing(branch, keystrokes(typed) + keys)]
            total = np.logaddexp.reduce([branch.position.log_prob for branch in branches])
            for branch in branches:
                branch.position.log_weights = branch.position.log_weights - total
        return heapq.nlargest(width, branches, key=lambda branch: branch.position.log_prob)

    def _typing(self, branch: _Branch, keys: str) -> Iterator[_Branch]:
        """The shortest extensions of a branch whose keystrokes begin with `keys`."""
        if not (rest := keys[len(keystrokes(branch.text)) :]):
            yield branch
            return
        for token, own in enumerate(self._keystrokes):
            if own and _agree(own, rest) and not (branch.after_word and self._tokenizer.words[token]):
                yield from self._typing(self._extended(branch, token), keys)

    def _extended(self, branch: _Branch, token: int) -> _Branch:
        is_word = self._tokenizer.words[token]
        text = branch.text + " " * (is_word and branch.after_word) + self.texts[token]
        return _Branch(text, branch.position.after(self._network, token), is_word)


def _largest(values: Doubles, count: int, floor: float) -> list[int]:
    """The indexes of the `count` largest values above `floor`, in no order."""
    above = np.flatnonzero(values > floor)
    if len(above) > count:
        above = above[np.argpartition(-values[above], count)[:count]]
    return list(map(int, above))


def _agree(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)
