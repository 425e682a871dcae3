"""The automata over UTF-8 bytes that a whole sample must pass."""

import pickle
import subprocess
import sys

import numpy as np

from charlm.errors import OptionError
from charlm.kinds.language.options import SampleOptions
from charlm.kinds.language.steering import compiler
from charlm.text.cleaning import clean_prompt, normalize

DEAD = 0
_LONGEST_LITERAL, _LONGEST_PATTERN = 1000, 100_000
_COMPILE_SECONDS = 10
_ANYTHING = "(?s:.*)"


class ByteAutomaton:
    """`table` [states, 256] gives the next state. No text leads from DEAD to an accepting state."""

    def __init__(self, start: int, transitions: dict[int, dict[int, int]]) -> None:
        numbers = {state: number for number, state in enumerate(transitions, DEAD + 1)}
        table = np.full((len(numbers) + 1, compiler.ACCEPT + 1), DEAD, np.int32)
        for state, row in transitions.items():
            table[numbers[state], list(row)] = [numbers.get(target, DEAD) for target in row.values()]
        self.start, self.table, self.accepting = numbers[start], table[:, :-1], table[:, -1] != DEAD

    def after(self, state: int, text: str) -> int:
        for byte in text.encode():
            state = self.table.item(state, byte)
        return state


def automata_for(options: SampleOptions) -> list[ByteAutomaton]:
    """One for each constraint on the text, and at least one, for each also checks that the bytes are UTF-8."""
    patterns = []
    if options.suffix:
        patterns.append(_ANYTHING + _literal("--suffix", options.suffix))
    if options.contains:
        patterns.append(_ANYTHING + _literal("--contains", options.contains) + _ANYTHING)
    automata = [ByteAutomaton(*compiler.transitions_of(pattern)) for pattern in patterns]
    if options.regex is not None:
        automata.append(_compiled_apart(options.regex))
    return automata or [ByteAutomaton(*compiler.transitions_of(_ANYTHING))]


def _literal(flag: str, text: str) -> str:
    _check_length(flag, text, _LONGEST_LITERAL)
    return "".join(rf"\U{ord(character):08x}" for character in clean_prompt(text))


def _check_length(flag: str, text: str, limit: int) -> None:
    if len(text) > limit:
        raise OptionError(f"{flag} is over the limit of {limit:,} characters. Shorten it.")


def _compiled_apart(pattern: str) -> ByteAutomaton:
    _check_length("--regex", pattern, _LONGEST_PATTERN)
    too_large = OptionError("--regex is too large. Use smaller counts in {m,n}, or a narrower class than \\w.")
    command = [sys.executable, "-P", compiler.__file__]
    try:
        data = normalize(pattern).encode()
        done = subprocess.run(command, input=data, capture_output=True, timeout=_COMPILE_SECONDS)
    except UnicodeEncodeError:
        raise OptionError("--regex is not valid Unicode. Decode it first.") from None
    except subprocess.TimeoutExpired:
        raise too_large from None
    if done.returncode == compiler.INVALID:
        raise OptionError(f"--regex {done.stdout.decode()}.")
    if done.returncode:
        raise too_large
    return ByteAutomaton(*pickle.loads(done.stdout))
