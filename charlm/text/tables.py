"""Named fields of the records of a CSV, TSV or JSON-lines file."""

import csv
import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, tee, zip_longest
from typing import Any, NamedTuple

from charlm import limits
from charlm.errors import CharlmError
from charlm.text.cleaning import clean, normalize
from charlm.text.progress import Skipped

_DELIMITERS = ",\t;|"
_NO_DELIMITER = "\0"  # no text has it, so the commas in a table of one column stay text
_TITLE_ROWS = 10
_NAMED_COLUMNS = 50
_COMMENT_MARKS = ("#", "//", "/*")
_FENCES = ("```", "~~~")
_USUAL_NAMES = {"id", "text", "label", "name", "title", "sentence", "document", "review", "content", "source"}


class Row(NamedTuple):
    """One record."""

    line: int  # where it starts, from 1
    values: list[Any]  # of the columns asked for, in that order: clean texts, or lists of them
    original: str  # whole and as written, with its line ends
    cells: Sequence[Any]
    other_names: Mapping[int, str]  # by their places in `cells`

    @property
    def others(self) -> dict[str, Any]:
        """The fields that were not asked for, as the file has them."""
        return {name: self.cells[place] for place, name in self.other_names.items()}


class Rows(NamedTuple):
    """A batch of records, or the lines down to a table's header."""

    rows: list[Row]
    header: str = ""


def read_table(
    batches: Iterable[list[str]],
    columns: Sequence[str],
    source: str,
    lists: bool = False,
    skipped: Skipped | None = None,
    fault_in: Callable[[str], str | None] = lambda text: None,
) -> Iterator[Rows]:
    """The records in batches of lines, which keep their ends. The content shows the format, for a pipe has no name.

    With `lists`, each of the columns holds a JSON list. `fault_in` says why a record's text is none, if it is not.
    """
    lines = _Lines(batches, fault_in)
    wanted = [normalize(column).strip() for column in columns]
    first = _first_line(lines)
    if not first:
        return
    header = None if lists or _starts_json(first, lines) else _find_header(lines, wanted, source)
    lines.take_back()
    if header is None:
        yield from _batched(lambda: _json_row(lines, wanted, lists), lines, source, skipped)
    else:
        table = _Delimited(lines, header, wanted, source)
        yield Rows([], table.heading)
        yield from _batched(table.row, lines, source, skipped)


def looks_like_table(lines: Sequence[str]) -> bool:
    """Whether a file's first lines are JSON objects, or even rows under a header."""
    if len(lines) < 2:
        return False
    if all(line.startswith('{"') and line.endswith("}") for line in lines):
        return True
    for delimiter in _DELIMITERS:
        quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        try:
            header, *rows = csv.reader(lines, delimiter=delimiter, quoting=quoting)
        except csv.Error:
            continue
        if len(header) > 1 and rows and all(len(row) == len(header) for row in rows) and _is_header(header, rows):
            return True
    return False


def _is_header(cells: list[str], rows: list[list[str]]) -> bool:
    """Short names, one of which is a usual one or stands above numbers. A list of word pairs has neither."""
    names = [name.casefold() for name in _names(cells)]
    if not all(re.fullmatch(r"([^\W\d][\w .-]{0,30})?", name) for name in names):
        return False
    has_numbers = any(all(re.fullmatch(r" ?-?[\d.]+", cell) for cell in column) for column in zip(*rows, strict=True))
    return has_numbers or not _USUAL_NAMES.isdisjoint(names)


class _Lines:
    """Lines one at a time. Those read since the last `release` can be taken back."""

    def __init__(self, batches: Iterable[list[str]], fault_in: Callable[[str], str | None]) -> None:
        self._batches, self._fault_in = iter(batches), fault_in
        self.taken: list[str] = []
        self.waiting: deque[str] = deque()
        self.refills = 0
        self.number = 1  # of the first line not yet released

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        while not self.waiting:
            self.waiting.extend(next(self._batches))
            self.refills += 1
        self.taken.append(self.waiting.popleft())
        return self.taken[-1]

    def take_back(self, but: int = 0) -> None:
        self.waiting.extendleft(reversed(self.taken[but:]))
        del self.taken[but:]

    def record(self) -> str:
        """The lines that have been taken, as one text."""
        text = "".join(self.taken)
        if fault := self._fault_in(text):
            raise _BadRecordError(fault)
        return text

    def release(self) -> None:
        self.number += len(self.taken)
        self.taken = []


class _BadRecordError(CharlmError):
    """What is wrong with one record. The others may be sound."""


def _batched(read: Callable[[], Row | None], lines: _Lines, source: str, skipped: Skipped | None) -> Iterator[Rows]:
    """Pass on what has arrived before waiting for more, and before a refusal. `read` gives None for an empty row."""
    rows: list[Row] = []
    refills = lines.refills
    try:
        while True:
            try:
                if row := read():
                    rows.append(row)
            except StopIteration:
                break
            except _BadRecordError as error:
                refusal = CharlmError(f"{source}, line {lines.number}: {error}")
                if skipped is None:
                    raise refusal from None
                skipped.add(refusal)
            lines.release()
            if not lines.waiting or lines.refills > refills + 1:
                yield Rows(rows)
                rows, refills = [], lines.refills
    except CharlmError:
        yield Rows(rows)
        raise
    yield Rows(rows)


def _first_line(lines: _Lines) -> str:
    return next((line.strip() for line in lines if line.strip()), "")


def _starts_json(first: str, lines: _Lines) -> bool:
    if not first.startswith(_COMMENT_MARKS + _FENCES):
        return first.startswith(("{", "[{")) or first == "["
    while first.startswith(_COMMENT_MARKS + _FENCES) and len(lines.taken) <= _TITLE_ROWS:
        first = _first_line(lines)
    return first.startswith('{"')


def _json_row(lines: _Lines, wanted: Sequence[str], lists: bool) -> Row | None:
    if not next(lines).strip():
        return None
    line = lines.record()
    record = json_object(line)
    cells, names = list(record.values()), _names(record)
    places = []
    for name in wanted:
        if len(found := _places(name, names)) != 1:
            raise _BadRecordError(_missing(name, names))
        places += found
    convert = _json_texts if lists else _json_text
    values = [convert(cells[place], names[place]) for place in places]
    return Row(lines.number, values, line, cells, {at: key for at, key in enumerate(record) if at not in places})


def json_object(line: str) -> dict[str, Any]:
    """A line of a JSON-lines file."""
    start = line.lstrip()
    if start.startswith("["):
        raise _BadRecordError("a JSON list. Write one object on each line, as `jq -c '.[]'` does.")
    if start.startswith(_COMMENT_MARKS + _FENCES):
        what = "a Markdown fence" if start.startswith(_FENCES) else "a comment"
        raise _BadRecordError(f"not JSON, but {what}. Remove the line.")
    try:
        value = json.loads(line.rstrip())
    except json.JSONDecodeError as error:
        raise _BadRecordError(f"not JSON: {_json_fault(error)}. Write one whole object on each line.") from None
    except (ValueError, RecursionError):
        raise _BadRecordError("a JSON value is too large, or nested too deeply. Remove it.") from None
    if not isinstance(value, dict):
        raise _BadRecordError("not a JSON object. Write one object on each line.")
    return value


def _json_fault(error: json.JSONDecodeError) -> str:
    if error.msg.startswith("Unterminated string"):
        return f"it is cut off inside the string that starts at character {error.pos + 1}"
    if error.pos >= len(error.doc):
        return "it is cut off before the object closes"
    return f"{error.msg[0].lower()}{error.msg[1:].removesuffix(' at')} at character {error.pos + 1}"


def _json_text(value: Any, name: str) -> str:
    if isinstance(value, list | dict):
        raise _BadRecordError(f"{name!r} holds a list or an object. Name a field of text.")
    try:
        text = clean(value if isinstance(value, str) else "" if value is None else json.dumps(value))
    except CharlmError as error:
        raise _BadRecordError(str(error)) from None
    if "\0" in text:
        raise _BadRecordError(f"{name!r} holds a zero character, which is not text. Remove it.")
    return text


def _json_texts(value: Any, name: str) -> list[str]:
    if not isinstance(value, list) or any(isinstance(item, list | dict) for item in value):
        raise _BadRecordError(f'{name!r} must hold a list of texts, like ["a", "b"].')
    return [_json_text(item, name) for item in value]


class _Header(NamedTuple):
    delimiter: str
    names: list[str]
    height: int  # the number of lines down to its last


def _find_header(lines: _Lines, wanted: Sequence[str], source: str) -> _Header | None:
    """The first row that has a wanted name, or None for JSON lines. Only empty rows and titles may stand above it."""
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.SEQUENCE_CHARACTERS))
    lines.take_back()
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
                if any(_places(name, names) for name in wanted) and (several or not first):
                    return _Header(delimiter if len(names) > 1 else _NO_DELIMITER, names, readers[delimiter].line_num)
                if several:
                    headers[delimiter] = names
            if not first and any(map(any, cut.values())):
                first = max(cut.values(), key=len)
    except csv.Error as error:
        raise CharlmError(f"{source}: cannot read the header ({error}). Check its quotes.") from None
    if any(line.lstrip().startswith('{"') for line in lines.taken):
        return None
    names = first if sum(map(bool, first)) > 1 else _header_below(first, headers)
    raise CharlmError(f"{source}: {_missing(wanted[0], names)}")


def _header_below(first: list[str], headers: dict[str, list[str]]) -> list[str]:
    """A first row of one cell is the header of one column, unless it reads like a title above a wider table."""
    is_title = headers and any(" " in cell or cell.startswith("sep=") for cell in first)
    return next(iter(headers.values())) if is_title else first


class _Delimited:
    """The rows of a CSV or TSV file, below its header."""

    def __init__(self, lines: _Lines, header: _Header, wanted: Sequence[str], source: str) -> None:
        self._lines, self._delimiter, self._width = lines, header.delimiter, len(header.names)
        self._places = [_place_in_header(name, header.names, source) for name in wanted]
        self._other_names = {at: name for at, name in enumerate(_distinct(header.names)) if at not in self._places}
        self._named_tsv = ".tsv" in source.lower()[-8:]
        self.heading = "".join(islice(lines, header.height))
        try:
            lines.record()
        except _BadRecordError as error:
            raise CharlmError(f"{source}, in the header: {error}") from None
        lines.release()
        # A table typed by hand has a space after each separator, in its header too.
        spaced = self.heading.count(header.delimiter + " ") >= self._width - 1 > 0
        self._reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=spaced, strict=True)

    def row(self) -> Row | None:
        cells, original = self._cells(), self._lines.record()
        if "".join(cells[self._width :]).strip():
            raise _BadRecordError(
                f"{len(cells)} fields, but the header has {self._width}. "
                f"Put quotes around a field that holds {self._delimiter!r}."
            )
        # In a table of one column, "" is how an empty cell is told from an empty line.
        if not (original if self._width == 1 else "".join(cells)).strip():
            return None
        cells += [""] * (self._width - len(cells))
        values = [clean(cells[place]) for place in self._places]
        return Row(self._lines.number, values, original, cells, self._other_names)

    def _cells(self) -> list[str]:
        # Many programs write TSV with no quoting, so there a quote that opens no proper field is text.
        may_be_unquoted = self._delimiter in ("\t", _NO_DELIMITER)
        try:
            cells = next(self._reader)
            if not (may_be_unquoted and self._quotes_are_text(cells)):
                return cells
        except csv.Error as error:
            if not may_be_unquoted:
                self._lines.take_back(but=1)
                raise _BadRecordError(
                    f"a quoted field does not end as it should ({error}). "
                    'Close its quote, and write a quote inside it as "".'
                ) from None
        self._lines.take_back(but=1)
        return self._lines.taken[0].rstrip("\r\n").split(self._delimiter)

    def _quotes_are_text(self, cells: list[str]) -> bool:
        """Whether two stray quotes have made one cell of several cells, or of several rows."""
        taken = self._lines.taken
        if len(taken) == 1:
            return len(cells) < self._width == taken[0].count("\t") + 1
        if self._width == 1:
            return self._named_tsv
        first, *later = filter(str.strip, taken)
        each_is_a_row = all(0 < line.count("\t") < self._width for line in (first, *later))
        is_indented_text = all(line.startswith("\t") for line in later)
        return each_is_a_row and not is_indented_text and any("\t" in cell for cell in cells)


def _names(cells: Iterable[str]) -> list[str]:
    return [normalize(cell).strip() for cell in cells]


def _distinct(names: Iterable[str]) -> list[str]:
    """A name that comes again gets a number, as in pandas: note, note.1."""
    distinct: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for name in names:
        key = name
        while key in distinct:
            repeats[name] = repeats.get(name, 0) + 1
            key = f"{name}.{repeats[name]}"
        distinct[key] = None
    return list(distinct)


def _places(name: str, names: list[str]) -> list[int]:
    """Where `name` is. Letter case counts only if that finds it."""
    exact = [place for place, each in enumerate(names) if each == name]
    return exact or [place for place, each in enumerate(names) if each.casefold() == name.casefold()]


def _place_in_header(name: str, names: list[str], source: str) -> int:
    places = _places(name, names)
    if not places:
        raise CharlmError(f"{source}: {_missing(name, names)}")
    if len(places) > 1:
        raise CharlmError(f"{source} has {len(places)} columns named {name!r}. Rename all but one.")
    return places[0]


def _missing(name: str, names: list[str]) -> str:
    listed = [f"{each[:60]!r}" for each in names if each]
    shown = ", ".join(listed[:_NAMED_COLUMNS]) + (", ..." if len(listed) > _NAMED_COLUMNS else "")
    return f"there is no column {name!r}. The columns are: {shown or 'none'}."
