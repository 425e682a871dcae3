"""From a pattern to the transitions of an automaton over UTF-8 bytes.

A short pattern can need an automaton of astronomic size, and the library cannot be interrupted. So this file also
runs as a script, in a process that can be ended. It imports nothing from charlm, so that it starts quickly.
"""

import pickle
import re
import sys
from contextlib import suppress

from outlines_core import Index, Vocabulary

ACCEPT = 256  # only an accepting state has a transition on this symbol
_LEAD_IN = 257
MOST_STATES = 20_000
INVALID = 65
_MEMORY_BYTES, _CPU_SECONDS = 2**30, 2

_ESCAPE = r"\\[pP]\{[^}]*\}|\\x\w{2}|\\u\w{4}|\\U\w{8}|\\."
_ELEMENT = (
    rf"{_ESCAPE}|\[(?P<negated>\^?+)(?P<members>\]?+(?:\\.|[^\]\\])*)\]"
    r"|(?P<count>[*+?]|\{(?!\})[0-9\s]*,?[0-9\s]*\})(?P<manner>[+?]?)|."
)
_MEMBER = rf"(?s)({_ESCAPE}|.)(?:-({_ESCAPE}|.))?"


class _UnsupportedError(Exception):
    pass


def _in_library_syntax(pattern: str) -> str:
    """Python's pattern for Rust's `regex` crate, which gives other meanings to a few of the same characters."""
    comment = r"#[^\n]*|" if re.match(r"\(\?[a-z]*x[a-z]*\)", pattern) else ""
    return re.sub(f"(?s)(?P<comment>{comment}(?!))|{_ELEMENT}", _element, pattern)


def _element(match: re.Match[str]) -> str:
    if match["comment"]:
        return ""
    if members := match["members"]:
        if re.search(r"\[:\^?[a-z]+:$", members):
            raise _UnsupportedError(r"a POSIX class, which Python lacks. Write a range like [a-z], or \p{L}")
        ranges = ("-".join(map(_plain, filter(None, ends))) for ends in re.findall(_MEMBER, members))
        return f"[{match['negated']}{''.join(ranges)}]"
    if count := match["count"]:
        if match["manner"] == "+":
            raise _UnsupportedError(f"the possessive quantifier {match[0]}, which is not supported. Drop the last +")
        if re.search(r"\s", count):
            raise _UnsupportedError(f"a space in {count}, which Python then reads as plain text. Take the space out")
        return match[0].replace("{,", "{0,")
    return _plain(match[0]) if match[0] in ("{", r"\<", r"\>") else match[0]


def _plain(element: str) -> str:
    """A character by its number, bare or escaped, so that it is no operator. Other escapes stay."""
    is_character = len(element) == 1 or (len(element) == 2 and not element[1].isalnum())
    return rf"\U{ord(element[-1]):08x}" if is_character else element


def transitions_of(pattern: str) -> tuple[int, dict[int, dict[int, int]]]:
    """The start state, and each state's successor for each byte."""
    # The library takes no ^ at the very start, so the text is matched after a lead-in of line breaks. It also builds
    # an automaton for searching, which can be exponentially larger; the empty alternative ends that search at once.
    symbols = {bytes([byte]): [byte] for byte in range(256)} | {b"\n\n": [_LEAD_IN]}
    index = Index(rf"\n\n(?m:{pattern})\z|", Vocabulary(ACCEPT, symbols))
    transitions = index.get_transitions()
    start = transitions.pop(index.get_initial_state())[_LEAD_IN]
    for row in transitions.values():
        row.pop(_LEAD_IN, None)
    return start, transitions


def _main() -> None:
    """Read a pattern, and write its pickled transitions, or the reason why it is invalid."""
    import regex

    if sys.platform == "linux":
        import resource

        limits = {resource.RLIMIT_AS: _MEMORY_BYTES, resource.RLIMIT_CPU: _CPU_SECONDS, resource.RLIMIT_CORE: 0}
        for kind, limit in limits.items():
            with suppress(ValueError):  # the limit is lower already
                resource.setrlimit(kind, (limit, limit))
    pattern = sys.stdin.buffer.read().decode()
    try:
        regex.compile(pattern)  # for its messages, which name the place
        start, transitions = transitions_of(_in_library_syntax(pattern))
    except _UnsupportedError as error:
        reason = f"has {error}"
    except regex.error as error:
        reason = f"is not a valid pattern: {error}"
    except ValueError as error:
        reason = (
            "has a part that can never match"
            if "no transitions" in str(error)
            else r"is not supported. Write it without backreferences, lookaround, atomic groups, \b, \A or \Z"
        )
    else:
        if len(transitions) > MOST_STATES:
            sys.exit(1)
        pickle.dump((start, transitions), sys.stdout.buffer)
        return
    sys.stdout.buffer.write(reason.encode())
    sys.exit(INVALID)


if __name__ == "__main__":
    _main()
