"""One field of each record of a CSV, TSV or JSON-lines file."""

import csv
import json
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, tee, zip_longest
from typing import Any, NamedTuple

from charlm import limits
from charlm.errors import CharlmError
from charlm.text.cleaning import clean, normalize

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\0"  # no text has it, so the commas in a table of one column stay text
_TITLE_ROWS = 10
_NAMED_COLUMNS = 50


class Records(NamedTuple):
    """A batch of records."""

    texts: list[str]  # in the standard form
    originals: list[str]  # whole and as written, with their line ends
    header: str = ""


def read_column(batches: Iterable[list[str]], column: str, source: str) -> Iterator[Records]:
    """The records in batches of lines, which keep their ends. The content shows the format, for a pipe has no name."""
    lines = _Lines(batches)
    first = next((line for line in lines if line.strip()), None)
    lines.take_back()
    if first is None:
        return
    name = normalize(column).strip()
    if first.lstrip().startswith(("{", "[{")) or first.strip() == "[":
        pairs = _json_fields(lines, name, source)
    else:
        # The limit is the whole process's, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), limits.SEQUENCE_CHARACTERS))
        delimiter, header, height = _find_header(lines, name, source)
        lines.take_back()
        heading = "".join(islice(lines, height))
        if len(places := _places(name, header)) > 1:
            raise CharlmError(f"{source} has {len(places)} columns named {name!r}. Rename all but one.")
        yield Records([], [], heading)
        # A table typed by hand has a space after each separator, in its header too.
        spaced = heading.count(delimiter + " ") >= len(header) - 1 > 0
        pairs = _table_fields(lines, delimiter, spaced, len(header), places[0], source)
    yield from _batched(pairs, lines)


def json_object(line: str, where: str) -> dict[str, Any]:
    """A line of a JSON-lines file."""
    if line.lstrip().startswith("["):
        raise CharlmError(f"{where}: a JSON list. Write one object on each line, as `jq -c '.[]'` does.")
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too large or deeply nested")
        raise CharlmError(f"{where}: not JSON ({cause}). Write one whole object on each line.") from None
    if not isinstance(value, dict):
        raise CharlmError(f"{where}: not a JSON object. Write one object on each line.")
    return value


class _Lines:
    """Lines one at a time. Those read since the last `release` can be taken back."""

    def __init__(self, batches: Iterable[list[str]]) -> None:
        self._batches = iter(batches)
        self._taken: list[str] = []
        self.waiting: deque[str] = deque()
        self.refills = 0
        self.number = 1  # of the first line not yet released

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        while not self.waiting:
            self.waiting.extend(next(self._batches))
            self.refills += 1
        self._taken.append(self.waiting.popleft())
        return self._taken[-1]

    def take_back(self) -> None:
        self.waiting.extendleft(reversed(self._taken))
        self._taken = []

    def release(self) -> str:
        taken, self._taken = self._taken, []
        self.number += len(taken)
        return "".join(taken)


def _batched(pairs: Iterator[tuple[str, str] | None], lines: _Lines) -> Iterator[Records]:
    """Pass on what has arrived before waiting for more, and before a refusal. None stands for an empty row."""
    batch, refills = Records([], []), lines.refills
    try:
        for pair in pairs:
            if pair:
                batch.texts.append(pair[0])
                batch.originals.append(pair[1])
            if not lines.waiting or lines.refills > refills + 1:
                yield batch
                batch, refills = Records([], []), lines.refills
    except CharlmError:
        yield batch
        raise
    yield batch


def _json_fields(lines: _Lines, name: str, source: str) -> Iterator[tuple[str, str] | None]:
    for line in lines:
        where = f"{source}, line {lines.number}"
        lines.release()
        if not line.strip():
            yield None
            continue
        record = json_object(line, where)
        names = _names(record)
        if len(places := _places(name, names)) != 1:
            raise _missing(where, name, names)
        value = list(record.values())[places[0]]
        if isinstance(value, list | dict):
            raise CharlmError(f"{where}: {name!r} holds a list or an object. Name a field of text with --column.")
        try:
            text = clean(value if isinstance(value, str) else "" if value is None else json.dumps(value))
        except CharlmError as error:
            raise CharlmError(f"{where}: {error}") from None
        if "\0" in text:
            raise CharlmError(f"{where}: {name!r} holds a zero character, which is not text. Remove it.")
        yield text, line


def _find_header(lines: _Lines, name: str, source: str) -> tuple[str, list[str], int]:
    """The delimiter, the columns' names, and the number of lines down to the header's last.

    The header is the first row that has `name`. Only empty rows and titles of one cell may stand above it.
    """
    copies = tee(lines, len(_DELIMITERS))
    readers = {
        each: csv.reader(copy, delimiter=each, skipinitialspace=True)
        for each, copy in zip(_DELIMITERS, copies, strict=True)
    }
    first: list[str] = []
    headers: dict[str, list[str]] = {}
    try:
        for rows in islice(zip_longest(*readers.values(), fillvalue=()), _TITLE_ROWS + 1):
            cut = {each: _names(row) for each, row in zip(readers, rows, strict=True) if each not in headers}
            for delimiter, names in sorted(cut.items(), key=lambda item: -len(item[1])):
                several = sum(map(bool, names)) > 1
                if _places(name, names) and (several or not first):
                    return delimiter if len(names) > 1 else _NO_DELIMITER, names, readers[delimiter].line_num
                if several:
                    headers[delimiter] = names
            if not first and any(map(any, cut.values())):
                first = max(cut.values(), key=len)
    except csv.Error as error:
        raise CharlmError(f"{source}: cannot read the header ({error}). Check its quotes.") from None
    raise _missing(source, name, first if sum(map(bool, first)) > 1 else _header_below(first, headers))


def _header_below(first: list[str], headers: dict[str, list[str]]) -> list[str]:
    """A first row of one cell is the header of one column, unless it reads like a title above a wider table."""
    is_title = headers and any(" " in cell or cell.startswith("sep=") for cell in first)
    return next(iter(headers.values())) if is_title else first


def _table_fields(
    lines: _Lines, delimiter: str, spaced: bool, width: int, index: int, source: str
) -> Iterator[tuple[str, str] | None]:
    lines.release()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)
    while True:
        try:
            row = next(reader, None)
        except csv.Error as error:
            if delimiter not in ("\t", _NO_DELIMITER):
                raise CharlmError(
                    f"{source}, line {lines.number}: a quoted field does not end as it should ({error}). "
                    'Close its quote, and write a quote inside it as "".'
                ) from None
            # Many programs write TSV with no quoting, so a quote that opens no proper field is text.
            lines.take_back()
            row = next(lines).rstrip("\r\n").split(delimiter)
        if row is None:
            return
        if "".join(row[width:]).strip():
            raise CharlmError(
                f"{source}, line {lines.number}: {len(row)} fields, but the header has {width}. "
                f"Put quotes around a field that holds {delimiter!r}."
            )
        original = lines.release()
        yield (clean(row[index]) if index < len(row) else "", original) if "".join(row).strip() else None


def _names(cells: Iterable[str]) -> list[str]:
    return [normalize(cell).strip() for cell in cells]


def _places(name: str, names: list[str]) -> list[int]:
    """Where `name` is. Letter case counts only if that finds it."""
    exact = [place for place, each in enumerate(names) if each == name]
    return exact or [place for place, each in enumerate(names) if each.casefold() == name.casefold()]


def _missing(where: str, name: str, names: list[str]) -> CharlmError:
    listed = [f"{each[:60]!r}" for each in names if each]
    shown = ", ".join(listed[:_NAMED_COLUMNS]) + (", ..." if len(listed) > _NAMED_COLUMNS else "")
    return CharlmError(f"{where}: there is no column {name!r}. The columns are: {shown or 'none'}.")
