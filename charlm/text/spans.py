"""Labelled spans, as tags such as B-PER mark them and as annotation tools give them in character offsets."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from charlm.errors import CharlmError

OUTSIDE = "O"
CONTINUING = "IMEL"  # the letters that go on with a span. They may stand bare, as in B_TOWN I
_OUTSIDE_SPELLINGS = {"O", "0", "-", "_", "OUT", "OUTSIDE", "OTHER", "NONE"}
_LETTER_FIRST = re.compile(r"(?P<letter>[BIMELSU])(?:[-_](?P<label>.+))?", re.DOTALL)
_LETTER_LAST = re.compile(r"(?P<label>.+)[-_](?P<letter>[BIMELSU])", re.DOTALL)
Bounds: TypeAlias = list[tuple[int, int]]  # where each token starts and ends

SPAN_FIELDS = ("spans", "entities", "ents", "label", "labels", "ner", "annotations")
_OFFSET_KEYS = (("start", "end"), ("start_offset", "end_offset"), ("start_char", "end_char"), ("begin", "end"))
_LABEL_KEYS = ("label", "labels", "entity", "type", "tag")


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


class AnnotatedText(NamedTuple):
    text: str  # as it was exported, because cleaning would move the offsets
    spans: list[tuple[int, int, str]]  # start, end and label, in order and apart

    def tags(self, bounds: Bounds) -> list[str]:
        """The BIO tags of tokens. A token that a span touches belongs to it."""
        starts, ends = [start for start, _ in bounds], [end for _, end in bounds]
        tags = [OUTSIDE] * len(bounds)
        for start, end, label in self.spans:
            first = bisect_right(ends, start)
            for place in range(first, bisect_left(starts, end)):
                tags[place] = f"{'B' if place == first else 'I'}-{label}"
        return tags

    def split(self, bounds: Bounds) -> list[Bounds]:
        """The parts of each token: more than one where a span starts or ends inside it."""
        edges = sorted({edge for start, end, _ in self.spans for edge in (start, end)})
        return [
            list(pairwise([start, *edges[bisect_right(edges, start) : bisect_left(edges, end)], end]))
            for start, end in bounds
        ]


def annotated_text(text: str, record: Mapping[str, Any], fields: list[Any]) -> AnnotatedText | None:
    """`fields` are the record's values that hold spans. None for a record that was rejected, or never annotated."""
    if record.get("answer") in ("reject", "ignore"):  # Prodigy
        return None
    if "data" in record and isinstance(attempts := record.get("annotations"), list):  # Label Studio
        done = [each for each in attempts if isinstance(each, dict) and not each.get("was_cancelled")]
        if not done:
            return None
        fields = [done[-1].get("result", done) if field is attempts else field for field in fields]
    spans = sorted({_checked(text, *span) for field in fields for span in _spans_in(field)})
    for (start, end, _), (next_start, next_end, _) in pairwise(spans):
        if next_start < end:
            raise CharlmError(
                f"the spans {text[start:end]!r:.40} and {text[next_start:next_end]!r:.40} overlap, and a token has "
                "one tag. Remove one of them, or pass over such records with --skip-bad."
            )
    return AnnotatedText(text, spans)


def _spans_in(value: Any) -> Iterator[tuple[Any, Any, Any, Any]]:
    """The start, end, label and quoted text of each [start, end, label] or object with offsets, at any depth."""
    if isinstance(value, dict):
        if keys := next((pair for pair in _OFFSET_KEYS if pair[0] in value), None):
            label = next((value[key] for key in _LABEL_KEYS if key in value), None)
            yield value[keys[0]], value.get(keys[1]), label, value.get("text")
        else:
            yield from _spans_in([inner for inner in value.values() if isinstance(inner, list | dict)])
    elif isinstance(value, list) and value and isinstance(value[0], int | float):
        start, end, label, *_ = *value, None, None
        yield start, end, label, None
    elif isinstance(value, list):
        for item in value:
            yield from _spans_in(item)


def _checked(text: str, start: Any, end: Any, label: Any, quoted: Any) -> tuple[int, int, str]:
    label = label[0] if isinstance(label, list) and len(label) == 1 else label
    if type(start) is not int or type(end) is not int or not isinstance(label, str | int) or not str(label).strip():
        raise CharlmError('a span needs a start, an end and one label, as in [0, 4, "TOWN"]. Mend it.')
    if isinstance(quoted, str) and text[start:end].split() != quoted.split():
        # A tool that runs in a browser counts an emoji as two.
        units = text.encode("utf-16-le")
        start, end = (len(units[: 2 * offset].decode("utf-16-le", "ignore")) for offset in (start, end))
        if text[start:end].split() != quoted.split():
            raise CharlmError(f"the span {quoted!r:.40} is not at its offsets. Mend them, or add --skip-bad.")
    if not 0 <= start < end <= len(text) or not (inside := text[start:end]).strip():
        raise CharlmError(
            f"the span from {start} to {end} is empty, or outside the text's {len(text)} characters. "
            "Mend it, or add --skip-bad."
        )
    return end - len(inside.lstrip()), start + len(inside.rstrip()), str(label).strip()
