"""What the benchmarks share: the CLI as a process, the unit of time, and tables."""

import subprocess
import sys
from collections.abc import Iterable, Sequence


def charlm(*arguments: object) -> str:
    """Run a command as a user would, and give its stdout."""
    done = subprocess.run([sys.executable, "-m", "charlm", *map(str, arguments)], capture_output=True, encoding="utf-8")
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def stock_epoch(given: float | None = None) -> float:
    """Seconds that plain PyTorch's LSTM takes here to train on a million tokens, measured unless given."""
    if given is None:
        from benchmarks.plain_torch import PlainModel

        given = 1e6 / PlainModel("lstm").training_rate()
    print(f"A stock epoch is {given:.1f} s.\n", flush=True)
    return given


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, as the docs hold it."""
    print("| " + " | ".join(map(str, header)) + " |")
    print("|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
