"""Python's regular expressions for JavaScript. Classes of characters are spelt out, because Unicode tables differ."""

import re
from functools import cache
from typing import TypeAlias

import numpy as np
import regex

from charlm.errors import CharlmError
from charlm.text.features import distinct

_Pattern: TypeAlias = "re.Pattern[str] | regex.Pattern[str]"
_GLOBAL_FLAGS = re.compile(r"(?:\(\?[aimsu]+\))*")
_FLAT_SET, _NESTED_SET = r"\[\^?\]?(?:\\.|[^\]\\])*\]", r"(?P<set>\[(?:\\.|(?&set)|[^\[\]\\])*\])"
_PART = r"""(?P<repeat> (?: [*+?] | \{(?:\d+|\d*,\d*)\} ) [?+]? )
    | (?P<group> \( (?: \?P<\w+> | \?<?[:=!] | (?!\?) ) )
    | (?P<unsupported> \(\?. ) | (?P<reference> \\[1-9] )
    | (?P<mark> [)|^$] | \\[AZzbB] )
    | (?P<character> SET | \\(?:x..|u.{4}|U.{8}|[NpP]\{.*?\}|0[0-7]{0,2}|.) | . )"""
_ANCHORS = {"^": r"(?<![^\n])", "$": r"(?![^\n])", r"\A": "^", r"\Z": "$", r"\z": "$"}
# \X, as Unicode's annex 29 defines it, for text with no line break.
_GRAPHEME = re.sub(
    r"<(\w+)>",
    r"\\p{GCB=\1}",
    r"(?:<Control>|<Prepend>*(?:<L>*(?:<V>+|<LV><V>*|<LVT>)<T>*|<L>+|<T>+|<RI><RI>"
    r"|\p{ExtPict}(?:<Extend>*<ZWJ>\p{ExtPict})*"
    r"|\p{InCB=Consonant}(?:\p{InCB=Extend}*\p{InCB=Linker}[\p{InCB=Extend}\p{InCB=Linker}]*\p{InCB=Consonant})+"
    r"|[^<Control>])[<Extend><ZWJ><SpacingMark>]*)",
)


def strip_pattern(pattern: str) -> str:
    """A user's pattern of --strip, unless it has a part that JavaScript could read differently."""
    compiled = re.compile(pattern)
    for kind, text in _parts(compiled):
        if kind in ("unsupported", "reference") or (kind == "repeat" and text[1:].endswith("+")):
            raise CharlmError(
                f"JavaScript has nothing that works like {text!r} in this model's --strip pattern. Export to .onnx, or "
                "train with a pattern that has no backreference, possessive repeat, atomic group or inner flag."
            )
    # After an empty match Python tries for a longer one at the same place. JavaScript does so only inside a repeat.
    return f"(?:{_translated(compiled)})?"


def shared_parts(pattern: _Pattern) -> tuple[list[str], list[int]]:
    """One of charlm's own patterns, as its distinct parts and their order, for a class can take 15 kB."""
    parts, order = distinct(re.split(r"(\[.*?\])", _translated(pattern)))
    return parts, order.tolist()


def _parts(pattern: _Pattern) -> list[tuple[str | None, str]]:
    is_own = isinstance(pattern, regex.Pattern)
    grammar = _PART.replace("SET", _NESTED_SET if is_own and pattern.flags & regex.V1 else _FLAT_SET)
    source = pattern.pattern.replace(r"\X", _GRAPHEME) if is_own else pattern.pattern
    start = _GLOBAL_FLAGS.match(source).end()  # type: ignore[union-attr]
    return [(found.lastgroup, found[0]) for found in regex.finditer(f"(?sx){grammar}", source, pos=start)]


def _translated(pattern: _Pattern) -> str:
    """For a RegExp with the flag "u". ^ and $ match at each line, and only a character may repeat possessively."""
    engine = regex if isinstance(pattern, regex.Pattern) else re
    parts: list[str] = []
    closings, groups = [], 0
    for kind, text in _parts(pattern):
        if kind == "repeat" and text[1:].endswith("+"):
            # A lookahead never gives back what it matched.
            text = rf"(?=(?<all{len(parts)}>{parts[-1]}{text[:-1]}))\k<all{len(parts)}>"
            parts[-1] = ""
        elif kind == "repeat":
            text = text.replace("{,", "{0,")
        elif kind == "group":
            # JavaScript can repeat a lookaround only inside a group.
            looks_around, groups = text[-1] in "=!", groups + (text == "(")
            text = f"(?:{text}" if looks_around else f"(?<group{groups}>" if text == "(" else "(?:"
            closings.append("))" if looks_around else ")")
        elif kind == "reference":
            text = rf"\k<group{text[1]}>"
        elif kind == "character":
            text = f"[{ranges_of(engine.compile(f'{text}+', pattern.flags))}]"
        elif text in (r"\b", r"\B"):
            word, look = ranges_of(engine.compile(r"\w+", pattern.flags)), "=" if text.endswith("b") else "!"
            text = f"(?{look}(?<=[{word}])(?![{word}])|(?<![{word}])(?=[{word}]))"
        else:
            text = closings.pop() if text == ")" else _ANCHORS.get(text, text)
        parts.append(text)
    return "".join(parts)


@cache
def ranges_of(runs: _Pattern) -> str:
    """The characters that a pattern matches runs of, as the inside of a JavaScript character class."""
    return "".join(rf"\u{{{run.start():x}}}-\u{{{run.end() - 1:x}}}" for run in runs.finditer(_every_character()))


@cache
def _every_character() -> str:
    return np.arange(0x110000, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
