"""The ways in which tags mark spans, and the tags that the network itself chooses among."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from charlm.arrays import Flags, Ids
from charlm.text.spans import (
    CONTINUING,
    OUTSIDE,
    is_outside,
    is_suffixed,
    letter_and_label,
    outside_tag,
    spans_of,
    stray_tags,
)

MOST_STATES = 4096


class Letters(NamedTuple):
    """The letter that a scheme gives to each place in a span."""

    first: str
    middle: str
    last: str
    only: str
    touching: str = ""  # for a span's start right after another of its label, where that is special


SCHEMES = {
    "BIO": Letters("B", "I", "I", "B"),
    "BIOES": Letters("B", "I", "E", "S"),
    "BILOU": Letters("B", "I", "L", "U"),
    "BMES": Letters("B", "M", "E", "S"),
    "IO": Letters("I", "I", "I", "I"),
    "IOB1": Letters("I", "I", "I", "I", touching="B"),
    "IOE": Letters("I", "I", "E", "E"),
}


def _tag(letter: str, label: str) -> str:
    return f"{letter}-{label}" if label else letter


def rewritten(tags: Sequence[str], scheme: str) -> list[str]:
    """The same spans in another scheme."""
    letters = SCHEMES[scheme]
    written = [OUTSIDE] * len(tags)
    previous = None
    for start, end, label in spans_of(tags):
        marks = (
            [letters.only] if end - start == 1 else [letters.first, *letters.middle * (end - start - 2), letters.last]
        )
        if letters.touching and previous == (start, label):
            marks[0] = letters.touching
        written[start:end] = [_tag(mark, label) for mark in marks]
        previous = end, label
    return written


def legal_moves(states: Sequence[str]) -> Flags:
    """Whether one BIOES tag may follow another, [from, to]. The last row and column stand for a sentence's edge."""
    letters, labels = map(np.array, zip(*map(letter_and_label, (*states, OUTSIDE)), strict=True))
    is_open, goes_on = np.isin(letters, ["B", "I"])[:, None], np.isin(letters, ["I", "E"])
    legal: Flags = np.where(is_open, goes_on & (labels[:, None] == labels), ~goes_on)
    return legal


@dataclass(frozen=True)
class Tagset:
    """What the network chooses among, its `states`, and how those are written as tags."""

    states: tuple[str, ...]  # for spans, BIOES tags whatever the scheme
    scheme: str | None = None  # None where tags mark no spans
    joint: str = "-"  # between a letter and its label
    suffixed: bool = False  # the letter follows the label, as in PER-B
    bare: str = ""  # the letters that are written without their label
    outside: str = OUTSIDE

    @classmethod
    def learn(cls, sentences: Sequence[Sequence[str]]) -> Self:
        """The spelling is that of most tags, and the scheme is the one that fits the most sentences."""
        counts = Counter(chain.from_iterable(sentences))
        plain = cls(tuple(sorted(counts)))
        if stray_tags(counts) is None:
            return plain
        marking = {tag: letter_and_label(tag) for tag in counts if letter_and_label(tag)[0] != OUTSIDE}
        marked = [sentence for sentence in sentences if not marking.keys().isdisjoint(sentence)]
        labels = sorted({span.label for sentence in marked for span in spans_of(sentence)})
        states = [OUTSIDE] * (len(marking) < len(counts)) + [_tag(mark, label) for label in labels for mark in "BIES"]
        usual = max(marking, key=lambda tag: (bool(marking[tag][1]), counts[tag]))
        uses = Counter[str]()
        for tag, (letter, _) in marking.items():
            uses[letter] += counts[tag]
        spelling = cls(
            tuple(states),
            joint=usual[-2] if is_suffixed(usual) else usual[1:2] or "-",
            suffixed=is_suffixed(usual),
            bare="".join(letter for letter in CONTINUING if 2 * counts[letter] > uses[letter]),
            outside=outside_tag(counts) or OUTSIDE,
        )
        tagsets = [replace(spelling, scheme=name) for name in SCHEMES]
        fits = [sum(tagset.respelled(sentence) == list(sentence) for sentence in marked) for tagset in tagsets]
        # Bare letters, such as S, M and L, may be plain tags.
        if labels == [""] and 2 * max(fits) < len(marked):
            return plain
        return tagsets[fits.index(max(fits))]

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        tagset = cls(**{**values, "states": tuple(values["states"])})
        states = tagset.states
        if not 0 < len(set(states)) == len(states) <= MOST_STATES or not all(state.encode() for state in states):
            raise ValueError("its tags are invalid")
        is_spelled = is_outside(tagset.outside) and isinstance(tagset.bare, str)
        if tagset.scheme not in (None, *SCHEMES) or tagset.joint not in ("-", "_") or not is_spelled:
            raise ValueError("its scheme of tags is unknown")
        return tagset

    @cached_property
    def labels(self) -> list[str]:
        """Those of the spans, or else the tags."""
        if self.scheme is None:
            return list(self.states)
        return list(dict.fromkeys(letter_and_label(state)[1] for state in self.states if state != OUTSIDE))

    @cached_property
    def tags(self) -> list[str]:
        """All that can be written."""
        if self.scheme is None:
            return self.labels
        letters = dict.fromkeys(filter(None, SCHEMES[self.scheme]))
        tags = [OUTSIDE, *(_tag(letter, label) for label in self.labels for letter in letters)]
        return list(dict.fromkeys(map(self._spelled, tags)))

    def ids(self, sentences: Iterable[Sequence[str]]) -> Ids:
        """The states of sentences' tags, end to end. One that is not in the set gets -1."""
        places = {state: place for place, state in enumerate(self.states)}
        if self.scheme is not None:
            sentences = (rewritten(sentence, "BIOES") for sentence in sentences)
        return np.array([places.get(tag, -1) for sentence in sentences for tag in sentence], np.int64)

    def written(self, ids: Iterable[int]) -> list[str]:
        """The tags of one sentence's states. They are always a possible sequence."""
        return self.respelled([self.states[place] for place in ids])

    def respelled(self, tags: Sequence[str]) -> list[str]:
        """The same spans, in the scheme and the spelling of the training file."""
        if self.scheme is None:
            return list(tags)
        standard = rewritten(tags, self.scheme)
        is_standard = (self.joint, self.suffixed, self.bare, self.outside) == ("-", False, "", OUTSIDE)
        return standard if is_standard else list(map(self._spelled, standard))

    def _spelled(self, tag: str) -> str:
        letter, label = letter_and_label(tag)
        if letter == OUTSIDE:
            return self.outside
        if not label or letter in self.bare:
            return letter
        return self.joint.join((label, letter) if self.suffixed else (letter, label))
