"""From a pattern to the transitions of an automaton over UTF-8 bytes.

A short pattern can need an automaton of astronomic size, and the library cannot be interrupted. So this file also
runs as a script, in a process that can be ended. It imports nothing from charlm, so that it starts quickly.
"""

import pickle
import sys
from contextlib import suppress

from outlines_core import Index, Vocabulary

ACCEPT = 256  # only an accepting state has a transition on this symbol
_LEAD_IN = 257
MOST_STATES = 20_000
INVALID = 65
_MEMORY_BYTES, _CPU_SECONDS = 2**30, 2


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
        start, transitions = transitions_of(pattern)
    except regex.error as error:
        reason = f"is not a valid pattern: {error}"
    except ValueError as error:
        reason = (
            "has a part that can never match"
            if "no transitions" in str(error)
            else r"is not supported. Write it without backreferences, lookaround, \b, \Z or {,n}, and escape any lone {"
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
