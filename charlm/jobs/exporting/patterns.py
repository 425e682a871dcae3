"""Python's regular expressions for JavaScript. Classes of characters are spelt out, because Unicode tables differ."""

import re
from functools import cache

import numpy as np
import regex

from charlm.errors import CharlmError

_GLOBAL_FLAGS = re.compile(r"(?:\(\?[aimsu]+\))*")
_PART = re.compile(
    r"""(?P<repeat> (?: [*+?] | \{(?:\d+|\d*,\d*)\} ) [?+]? )
      | (?P<group> \( (?: \?P<\w+> | \?<?[:=!] | (?!\?) ) )
      | (?P<unsupported> \(\?. | \\[1-9] )
      | (?P<mark> [)|^$] | \\[AZzbB] )
      | (?P<character> \[\^?\]?(?:\\.|[^\]\\])*\] | \\(?:x..|u.{4}|U.{8}|N\{.*?\}|0[0-7]{0,2}|.) | . )""",
    re.VERBOSE | re.DOTALL,
)
_ANCHORS = {"^": r"(?<![^\n])", "$": r"(?![^\n])", r"\A": "^", r"\Z": "$", r"\z": "$"}


def translated(pattern: str) -> str:
    """A pattern of --strip, for a RegExp with the flags "gu". Every class of characters is spelt out."""
    flags, start = re.compile(pattern).flags, _GLOBAL_FLAGS.match(pattern).end()  # type: ignore[union-attr]
    parts, closings = [], []
    for found in _PART.finditer(pattern, start):
        kind, text = found.lastgroup, found[0]
        if kind == "unsupported" or (kind == "repeat" and text[1:].endswith("+")):
            raise CharlmError(
                f"JavaScript has nothing that works like {text!r} in this model's --strip pattern. Export to .onnx, or "
                "train with a pattern that has no backreference, possessive repeat, atomic group or inner flag."
            )
        if kind == "repeat":
            text = text.replace("{,", "{0,")
        elif kind == "group":
            # JavaScript can repeat a lookaround only inside a group.
            looks_around = text[-1] in "=!"
            text = f"(?:{text}" if looks_around else "(?:"
            closings.append("))" if looks_around else ")")
        elif kind == "character":
            text = _character_class(text, flags)
        elif text in (r"\b", r"\B"):
            word = _character_class(r"\w", flags)
            look = "=" if text.endswith("b") else "!"
            text = f"(?{look}(?<={word})(?!{word})|(?<!{word})(?={word}))"
        else:
            text = closings.pop() if text == ")" else _ANCHORS.get(text, text)
        parts.append(text)
    # After an empty match Python tries for a longer one at the same place. JavaScript does so only inside a repeat.
    return f"(?:{''.join(parts)})?"


@cache
def ranges_of(runs: "re.Pattern[str] | regex.Pattern[str]") -> str:
    """The characters that a pattern matches runs of, as the inside of a JavaScript character class."""
    every = np.arange(0x110000, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    return "".join(rf"\u{{{run.start():x}}}-\u{{{run.end() - 1:x}}}" for run in runs.finditer(every))


def _character_class(pattern: str, flags: int) -> str:
    return f"[{ranges_of(re.compile(f'{pattern}+', flags))}]"
