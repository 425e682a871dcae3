"""Turning a regular expression and the other constraints into one automaton over bytes."""

import pickle
import re
import subprocess
import sys
from contextlib import suppress

import numpy as np
from outlines_core import Index, Vocabulary

from charlm.errors import OptionError
from charlm.kinds.language.options import SampleOptions
from charlm.text.cleaning import clean_prompt, normalize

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
DEAD = 0
_LONGEST_LITERAL, _LONGEST_PATTERN = 1000, 100_000
_COMPILE_SECONDS = 10
_ANYTHING = "(?s:.*)"


class _UnsupportedError(Exception):
    pass


def _in_library_syntax(pattern: str) -> str:
    """Translate a Python pattern for Rust's `regex` crate, in which a few characters mean something else."""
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
    """Write a literal character as its code point, so that it cannot be an operator. Other escapes are kept."""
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


class ByteAutomaton:
    """`table` [states, 256] gives the next state. No text leads from DEAD to an accepting state."""

    def __init__(self, start: int, transitions: dict[int, dict[int, int]]) -> None:
        numbers = {state: number for number, state in enumerate(transitions, DEAD + 1)}
        table = np.full((len(numbers) + 1, ACCEPT + 1), DEAD, np.int32)
        for state, row in transitions.items():
            table[numbers[state], list(row)] = [numbers.get(target, DEAD) for target in row.values()]
        self.start, self.table, self.accepting = numbers[start], table[:, :-1], table[:, -1] != DEAD

    def after(self, state: int, text: str) -> int:
        for byte in text.encode():
            state = self.table.item(state, byte)
        return state


def automata_for(options: SampleOptions) -> list[ByteAutomaton]:
    """One automaton for each constraint. There is always at least one, because they also check for valid UTF-8."""
    patterns = []
    if options.suffix:
        patterns.append(_ANYTHING + _literal("--suffix", options.suffix))
    if options.contains:
        patterns.append(_ANYTHING + _literal("--contains", options.contains) + _ANYTHING)
    automata = [ByteAutomaton(*transitions_of(pattern)) for pattern in patterns]
    if options.regex is not None:
        automata.append(_compiled_apart(options.regex))
    return automata or [ByteAutomaton(*transitions_of(_ANYTHING))]


def _literal(flag: str, text: str) -> str:
    _check_length(flag, text, _LONGEST_LITERAL)
    return "".join(rf"\U{ord(character):08x}" for character in clean_prompt(text))


def _check_length(flag: str, text: str, limit: int) -> None:
    if len(text) > limit:
        raise OptionError(f"{flag} is over the limit of {limit:,} characters. Shorten it.")


def _compiled_apart(pattern: str) -> ByteAutomaton:
    _check_length("--regex", pattern, _LONGEST_PATTERN)
    too_large = OptionError("--regex is too large. Use smaller counts in {m,n}, or a narrower class than \\w.")
    command = [sys.executable, "-P", __file__]
    try:
        data = normalize(pattern).encode()
        done = subprocess.run(command, input=data, capture_output=True, timeout=_COMPILE_SECONDS)
    except UnicodeEncodeError:
        raise OptionError("--regex is not valid Unicode. Decode it first.") from None
    except subprocess.TimeoutExpired:
        raise too_large from None
    if done.returncode == INVALID:
        raise OptionError(f"--regex {done.stdout.decode()}.")
    if done.returncode:
        raise too_large
    return ByteAutomaton(*pickle.loads(done.stdout))
