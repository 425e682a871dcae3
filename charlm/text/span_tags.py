"""How tags such as B-PER mark spans, and which tags of such a corpus are mistakes."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

OUTSIDE = "O"
CONTINUING = "IMEL"  # the letters that go on with a span. They may stand bare, as in B_TOWN I
_OUTSIDE_SPELLINGS = {"O", "0", "-", "_", "OUT", "OUTSIDE", "OTHER", "NONE"}
_LETTER_FIRST = re.compile(r"(?P<letter>[BIMELSU])(?:[-_](?P<label>.+))?", re.DOTALL)
_LETTER_LAST = re.compile(r"(?P<label>.+)[-_](?P<letter>[BIMELSU])", re.DOTALL)


class TokenSpan(NamedTuple):
    start: int
    end: int
    label: str


@lru_cache(4096)
def letter_and_label(tag: str) -> tuple[str, str]:
    """("B", "PER") for B-PER or PER_B. Any tag that is no part of a span counts as outside."""
    match = _LETTER_FIRST.fullmatch(tag) or _LETTER_LAST.fullmatch(tag)
    return (match["letter"], match["label"] or "") if match else (OUTSIDE, "")


def is_suffixed(tag: str) -> bool:
    return not _LETTER_FIRST.fullmatch(tag) and bool(_LETTER_LAST.fullmatch(tag))


def spans_of(tags: Sequence[str]) -> list[TokenSpan]:
    """The spans of tags in any scheme. As in the CoNLL evaluation, an I or E with no B before it starts a span."""
    found = []
    start, open_label = 0, None
    for place, tag in enumerate((*tags, OUTSIDE)):
        letter, label = letter_and_label(tag)
        if open_label and not label and letter in CONTINUING:
            label = open_label
        if open_label is not None and (letter in "OBSU" or label != open_label):
            found.append(TokenSpan(start, place, open_label))
            open_label = None
        if letter != OUTSIDE and open_label is None:
            start, open_label = place, label
        if letter in "ELSU":
            found.append(TokenSpan(start, place + 1, label))
            open_label = None
    return found


def is_outside(tag: str) -> bool:
    return tag.upper() in _OUTSIDE_SPELLINGS


def outside_tag(counts: Counter[str]) -> str | None:
    """How a corpus with these tags spells O, if it has such a tag."""
    return max(filter(is_outside, counts), key=counts.__getitem__, default=None)


def stray_tags(counts: Counter[str]) -> set[str] | None:
    """The tags that have no place in a corpus of spans, or None if these tags are plain ones, such as NOUN."""
    parsed = {tag: letter_and_label(tag) for tag in counts}
    marking = {tag for tag, (letter, _) in parsed.items() if letter != OUTSIDE}
    outside = outside_tag(counts)
    strays = counts.keys() - marking - {outside}
    marked, unmarked = (sum(counts[tag] for tag in tags) for tags in (marking, strays))
    if any(tag.startswith(("B-", "B_", "I-", "I_")) for tag in marking):
        return strays if unmarked < marked + bool(outside) else None
    # Plain tags can look like the other spellings, as SPEAKER_B and the size M do, so those need more evidence.
    letters = {letter for letter, _ in parsed.values()}
    if "B" in letters or ("I" in letters and outside):
        return strays if 5 * unmarked < marked else None
    return set() if marking and not strays and not any(map(is_suffixed, marking)) else None
