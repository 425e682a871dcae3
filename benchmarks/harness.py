"""What the benchmarks share: the CLI as a process, the unit of time, and tables."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


def charlm(*arguments: object) -> str:
    """Run a command as a user would, and give its stdout."""
    done = subprocess.run([sys.executable, "-m", "charlm", *map(str, arguments)], capture_output=True, encoding="utf-8")
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def objects(*arguments: object) -> list[Any]:
    """What a command prints with --json."""
    return [json.loads(line) for line in charlm(*arguments, "--json").split("\n") if line]


def train_for(seconds: float, model: Path, *arguments: object) -> str:
    """Train on the CPU with a budget of time, and give the seconds that it took."""
    flags = "--time", f"{seconds:.1f}", "--seed", 1, "--device", "cpu", "-o", model, "--overwrite"
    return f"{objects('train', *arguments, *flags)[0]['seconds']:.0f}"


def seconds_and_mebibytes(*arguments: object) -> tuple[float, int]:
    """Of a whole command. A child's peak counts its parent's memory, so a small process stands between."""
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command, began = (
        [sys.executable, "-c", between, sys.executable, "-m", "charlm", *map(str, arguments)],
        time.perf_counter(),
    )
    peak = int(subprocess.run(command, check=True, capture_output=True).stdout)
    return time.perf_counter() - began, peak // (2**20 if os.uname().sysname == "Darwin" else 2**10)


def megabytes(file: Path) -> str:
    return f"{file.stat().st_size / 1e6:.1f}"


def parser_for(description: str | None, cases: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    parser.add_argument("--stock-epoch", type=float, metavar="SECONDS", help="default: measured before each run")
    return parser


def stock_epoch(given: float | None = None) -> float:
    """Seconds that plain PyTorch's LSTM takes here to train on a million tokens, measured unless given.

    A shared machine's speed drifts, so this is measured again before each run.
    """
    if given is None:
        from benchmarks.plain_torch import PlainModel

        given = 1e6 / PlainModel("lstm").training_rate()
    return given


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, as the docs hold it."""
    print("| " + " | ".join(map(str, header)) + " |")
    print("|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
