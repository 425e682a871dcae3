"""What the readers of all tables share: rows, the lines that they are read from, and the names of columns."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from charlm.errors import CharlmError
from charlm.text.progress import Skipped

FENCE = re.compile(r"(```|~~~)\w*\s*")
_SHOWN_NAMES = 50


class BadRecordError(CharlmError):
    """What is wrong with one record. The others may be sound."""


class Row(NamedTuple):
    """One record."""

    line: int  # where it starts, from 1
    values: list[Any]  # of the columns asked for, in that order: clean texts, or lists of them
    original: str  # whole and as written, with its line ends
    cells: Sequence[Any]
    other_names: Mapping[int, str]  # by their places in `cells`
    names: Sequence[str]  # of all the cells, as the file has them

    @property
    def others(self) -> dict[str, Any]:
        """The fields that were not asked for, as the file has them."""
        return {name: self.cells[place] for place, name in self.other_names.items()}


class Rows(NamedTuple):
    """A batch of records, or the lines down to a table's header."""

    rows: list[Row]
    header: str = ""


class LineBuffer:
    """Lines one at a time. Those read since the last `release` can be taken back."""

    def __init__(self, batches: Iterable[list[str]], fault_in: Callable[[str], str | None]) -> None:
        self._batches, self._fault_in = iter(batches), fault_in
        self.taken: list[str] = []
        self.waiting: deque[str] = deque()
        self.refills = 0
        self.fenced = False  # the table stands between Markdown fences
        self.number = 1  # of the first line not yet released

    def __iter__(self) -> "LineBuffer":
        return self

    def __next__(self) -> str:
        while not self.waiting:
            self.waiting.extend(next(self._batches))
            self.refills += 1
        self.taken.append(self.waiting.popleft())
        return self.taken[-1]

    def next_filled(self) -> str:
        """The next line that is not empty, stripped, or "" at the end."""
        return next((line.strip() for line in self if line.strip()), "")

    def take_back(self, but: int = 0) -> None:
        self.waiting.extendleft(reversed(self.taken[but:]))
        del self.taken[but:]

    def record(self) -> str:
        """The lines that have been taken, as one text."""
        text = "".join(self.taken)
        if fault := self._fault_in(text):
            raise BadRecordError(fault)
        return text

    def rest(self) -> Iterator[list[str]]:
        return filter(None, chain([list(self.waiting)], self._batches))

    def release(self) -> None:
        self.number += len(self.taken)
        self.taken = []


def batched(read: Callable[[], list[Row]], lines: LineBuffer, source: str, skipped: Skipped | None) -> Iterator[Rows]:
    """Pass on what has arrived before waiting for more, and before a refusal."""
    rows: list[Row] = []
    refills = lines.refills
    try:
        while True:
            try:
                if lines.fenced and FENCE.fullmatch(next(lines)):
                    next(filter(FENCE.fullmatch, lines))  # what lies between two blocks is no part of the table
                else:
                    lines.take_back()
                    rows += read()
            except StopIteration:
                break
            except BadRecordError as error:
                refuse_or_skip(f"{source}, line {lines.number}: {error}", skipped)
            lines.release()
            if not lines.waiting or lines.refills > refills + 1:
                yield Rows(rows)
                rows, refills = [], lines.refills
    except CharlmError:
        yield Rows(rows)
        raise
    yield Rows(rows)


def refuse_or_skip(message: str, skipped: Skipped | None) -> None:
    if skipped is None:
        raise CharlmError(message) from None
    skipped.add(CharlmError(message))


def places(name: str, names: Sequence[str]) -> list[int]:
    """Where `name` is. Letter case counts only if that finds it."""
    exact = [place for place, each in enumerate(names) if each == name]
    return exact or [place for place, each in enumerate(names) if each.casefold() == name.casefold()]


def missing(name: str, names: Iterable[str]) -> str:
    return f"there is no column {name!r}. The columns are: {listed(names) or 'none'}."


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:60]) for name in names if name]
    return ", ".join(shown[:_SHOWN_NAMES]) + (", ..." if len(shown) > _SHOWN_NAMES else "")
