"""How far the reading of files has come, and what it has skipped.

Files are read deep inside models and jobs, so a command watches them all from here, and nothing has to be passed down.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from charlm.errors import CharlmError


@dataclass
class Skipped:
    """The records of one file that could not be read."""

    count: int = 0
    first: str = ""

    def add(self, refusal: CharlmError) -> None:
        self.count += 1
        self.first = self.first or str(refusal)

    def note(self) -> str:
        if self.count == 1:
            return f"Skipped 1 record that cannot be read: {self.first}"
        return f"Skipped {self.count:,} records that cannot be read. The first: {self.first}"


@dataclass
class Progress:
    file: str = ""
    lines: int = 0  # those that the reader's caller has finished with
    share: float | None = None  # unknown for a pipe
    skipped: dict[str, Skipped] = field(default_factory=dict)  # by file, so that a second pass does not count again


_watched: ContextVar[Progress] = ContextVar("watched")
_notes: ContextVar[dict[str, str]] = ContextVar("notes")


@contextmanager
def watched() -> Iterator[Progress]:
    """The progress of whatever this thread reads inside the block."""
    progress = Progress()
    token = _watched.set(progress)
    try:
        yield progress
    finally:
        _watched.reset(token)


@contextmanager
def noted() -> Iterator[dict[str, str]]:
    """The notes on how files are read inside the block, by topic."""
    notes: dict[str, str] = {}
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def note(topic: str, text: str) -> None:
    """Only the first note on a topic is kept, so that a folder of a thousand books gets one."""
    _notes.get({}).setdefault(topic, text)


def begin(file: str) -> Progress:
    """Where a reader reports on `file`."""
    progress = _watched.get(None) or Progress()
    progress.file, progress.lines, progress.share = file, 0, None
    return progress


@contextmanager
def skipping(file: str, wanted: bool) -> Iterator[Skipped | None]:
    """Counts a file's bad records, if they are to be skipped. With nobody watching, the count comes as a warning."""
    skipped, progress = Skipped(), _watched.get(None)
    if progress and wanted:
        progress.skipped[file] = skipped
    yield skipped if wanted else None
    if skipped.count and not progress:
        warnings.warn(skipped.note(), stacklevel=1)
