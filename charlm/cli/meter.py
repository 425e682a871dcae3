"""A line of progress on a terminal, for a command that is slow to get through its input."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from charlm.cli import console
from charlm.text.progress import Progress

DELAY_SECONDS = 2.0
_REDRAW_SECONDS = 0.25


@contextmanager
def shown(progress: Progress) -> Iterator[None]:
    """Draw `progress` from another thread, so that the clock moves even inside one long line."""
    if not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    drawer = threading.Thread(target=_draw_until, args=(done, progress), daemon=True)
    drawer.start()
    try:
        yield
    finally:
        done.set()
        drawer.join()
        with console.status.wiped():
            pass


def describe(progress: Progress, seconds: float) -> str:
    parts = [f"{int(seconds) // 60}:{int(seconds) % 60:02}"]
    if progress.share is not None:
        parts.append(f"{progress.share:.0%}")
    if progress.lines:
        parts.append(f"{progress.lines:,} lines")
    name = console.visible(" ".join(progress.file.split()))
    return "  ".join([*parts, f"reading {name}" if name else "working"])


def _draw_until(done: threading.Event, progress: Progress) -> None:
    started, wait = time.monotonic(), DELAY_SECONDS
    while not done.wait(wait):
        from rich.cells import cell_len, set_cell_size

        wait = _REDRAW_SECONDS
        if not _is_typed(progress):
            # A line that wraps could not be drawn over.
            text = set_cell_size(describe(progress, time.monotonic() - started), _columns() - 1).rstrip()
            console.status.show(text, cell_len(text))


def _is_typed(progress: Progress) -> bool:
    return progress.file == "stdin" and sys.stdin is not None and sys.stdin.isatty()


def _columns() -> int:
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    except OSError:
        return 80
