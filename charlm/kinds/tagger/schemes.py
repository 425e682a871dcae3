"""The ways in which tags mark spans, and the tags that the network itself chooses among."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from charlm.arrays import Flags, Ids

OUTSIDE = "O"
MOST_STATES = 4096
_SPAN_TAG = re.compile(r"([BIMELSU])(?:[-_](.+))?", re.DOTALL)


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


class Stretch(NamedTuple):
    """A span, in tokens."""

    start: int
    end: int
    label: str


@lru_cache(MOST_STATES)
def letter_and_label(tag: str) -> tuple[str, str]:
    """("B", "PER") for B-PER. Any tag that is no part of a span counts as outside."""
    match = _SPAN_TAG.fullmatch(tag)
    return (match[1], match[2] or "") if match else (OUTSIDE, "")


def _tag(letter: str, joint: str, label: str) -> str:
    return f"{letter}{joint}{label}" if label else letter


def stretches(tags: Sequence[str]) -> list[Stretch]:
    """The spans of tags in any scheme. As in the CoNLL evaluation, a stray I or E starts a span."""
    found = []
    start, open_label = 0, None
    for place, tag in enumerate((*tags, OUTSIDE)):
        letter, label = letter_and_label(tag)
        if open_label is not None and (letter in "OBSU" or label != open_label):
            found.append(Stretch(start, place, open_label))
            open_label = None
        if letter != OUTSIDE and open_label is None:
            start, open_label = place, label
        if letter in "ELSU":
            found.append(Stretch(start, place + 1, label))
            open_label = None
    return found


def rewritten(tags: Sequence[str], scheme: str, joint: str = "-") -> list[str]:
    """The same spans in another scheme."""
    letters = SCHEMES[scheme]
    written = [OUTSIDE] * len(tags)
    previous = None
    for start, end, label in stretches(tags):
        marks = (
            [letters.only] if end - start == 1 else [letters.first, *letters.middle * (end - start - 2), letters.last]
        )
        if letters.touching and previous == (start, label):
            marks[0] = letters.touching
        written[start:end] = [_tag(mark, joint, label) for mark in marks]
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

    @classmethod
    def learn(cls, sentences: Sequence[Sequence[str]]) -> Self:
        """The scheme is the one that fits the most sentences."""
        tags = {tag for sentence in sentences for tag in sentence}
        marking = tags - {OUTSIDE}
        if not marking or not all(map(_SPAN_TAG.fullmatch, marking)):
            return cls(tuple(sorted(tags)))
        joint = "_" if all(tag[1:2] == "_" for tag in marking) else "-"
        marked = [list(sentence) for sentence in sentences if not marking.isdisjoint(sentence)]
        letters = {tag[0] for tag in marking}
        fits = {
            name: sum(rewritten(sentence, name, joint) == sentence for sentence in marked)
            for name, scheme in SCHEMES.items()
            if letters <= set(scheme)
        }
        # Bare letters, such as S, M and L, may be plain tags.
        if not fits or (marking == letters and 2 * max(fits.values()) < len(marked)):
            return cls(tuple(sorted(tags)))
        labels = sorted({letter_and_label(tag)[1] for tag in marking})
        inside = [_tag(letter, "-", label) for label in labels for letter in "BIES"]
        return cls(tuple([OUTSIDE] * (OUTSIDE in tags) + inside), max(fits, key=fits.__getitem__), joint)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        tagset = cls(**{**values, "states": tuple(values["states"])})
        states = tagset.states
        if not 0 < len(set(states)) == len(states) <= MOST_STATES or not all(state.encode() for state in states):
            raise ValueError("its tags are invalid")
        if tagset.scheme not in (None, *SCHEMES) or tagset.joint not in ("-", "_"):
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
        return [OUTSIDE, *(_tag(letter, self.joint, label) for label in self.labels for letter in letters)]

    def ids(self, sentences: Iterable[Sequence[str]]) -> Ids:
        """The states of sentences' tags, end to end. One that is not in the set gets -1."""
        places = {state: place for place, state in enumerate(self.states)}
        if self.scheme is not None:
            sentences = (rewritten(sentence, "BIOES") for sentence in sentences)
        return np.array([places.get(tag, -1) for sentence in sentences for tag in sentence], np.int64)

    def written(self, ids: Iterable[int]) -> list[str]:
        """The tags of one sentence's states. They are always a possible sequence."""
        states = [self.states[place] for place in ids]
        return states if self.scheme is None else rewritten(states, self.scheme, self.joint)
