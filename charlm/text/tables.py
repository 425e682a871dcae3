"""The table reader: chosen columns of the records of a CSV, TSV, JSON or JSON-lines file."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice, tee, zip_longest
from typing import Any, NamedTuple

from charlm import limits
from charlm.errors import CharlmError
from charlm.text import json_fields
from charlm.text.cleaning import clean, normalize
from charlm.text.progress import Skipped
from charlm.text.records import FENCE, BadRecordError, LineBuffer, Row, Rows, batched, missing, places

__all__ = ["DELIMITERS", "NUMBER", "USUAL_NAMES", "Row", "Rows", "csv_rows", "read_table"]

DELIMITERS = "\t,;|"
NUMBER = re.compile(r" ?-?[\d.]*\d(e[-+]?\d+)?")
USUAL_NAMES = {
    *("id", "text", "label", "name", "title", "sentence", "document", "review", "content", "source", "target", "word"),
    *("count", "frequency", "tag", "category", "sentiment", "date", "author", "message", "question", "answer"),
}
_NO_DELIMITER = "\0"  # no text has it, so the commas in a table of one column stay text
_TITLE_ROWS = 10
_ABOVE_FIRST_ROW = re.compile(r"\s*|(```|~~~)\w*\s*|sep=.\s*|# [^\t]*")


def read_table(
    batches: Iterable[list[str]],
    columns: Sequence[str],
    source: str,
    lists: bool = False,
    skipped: Skipped | None = None,
    fault_in: Callable[[str], str | None] = lambda text: None,
    as_is: Collection[str] = (),
) -> Iterator[Rows]:
    """The records in batches of lines, which keep their ends. The content shows the format, for a pipe has no name.

    A column is a name, a number from 1 or a dotted path. With `lists`, each holds a JSON list. Those in `as_is` keep
    their JSON values, whatever they are. `fault_in` says why a record is not text, if it is not.
    """
    lines = LineBuffer(batches, fault_in)
    wanted = [normalize(column).strip() for column in columns]
    if not lines.next_filled():
        return
    is_json = lists or json_fields.starts_json(lines)
    if not is_json and (header := _numbered(lines, wanted) or _find_header(lines, wanted, source)):
        table = _Delimited(lines, header, wanted, source)
        yield Rows([], table.heading)
        yield from batched(table.rows, lines, source, skipped)
    else:
        convert = json_fields.texts_of if lists else json_fields.text_of
        converters = [None if column in as_is else convert for column in columns]
        try:
            yield from json_fields.JsonTable(lines, wanted, converters, source).batches(skipped)
        except RecursionError:
            raise CharlmError(f"{source}: a JSON value is nested too deeply. Remove it.") from None


def csv_rows(lines: Iterable[str], delimiter: str, **dialect: Any) -> Any:
    """A `csv.reader` that takes long cells. The limit is the whole process's, so it is only ever raised."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.SEQUENCE_CHARACTERS))
    return csv.reader(lines, delimiter=delimiter, **dialect)


class _Header(NamedTuple):
    delimiter: str
    names: list[str]
    height: int  # the number of lines above the first record


def _numbered(lines: LineBuffer, wanted: Sequence[str]) -> _Header | None:
    """The layout of a table whose columns are all given by number. It reads past the first row only when in doubt."""
    if not wanted or not all(name.isdecimal() and len(name) < 10 for name in wanted):
        return None
    lines.take_back()
    first = next((line for line in lines if not _ABOVE_FIRST_ROW.fullmatch(line)), "")
    above = len(lines.taken) - 1

    def rows(delimiter: str, count: int) -> list[list[str]]:
        lines.take_back(but=above)
        if delimiter in "\t ":
            return [_split(line, delimiter) for line in islice(filter(str.strip, lines), count)]
        return list(islice(filter(any, csv_rows(lines, delimiter)), count))

    def evenness(delimiter: str) -> tuple[int, int]:
        widths = list(map(len, rows(delimiter, _TITLE_ROWS)))
        return widths.count(widths[0]), first.count(delimiter) - first.count(delimiter + " ")

    highest = max(map(int, wanted))
    fitting = [each for each in DELIMITERS if each in first and any(row[1:] for row in rows(each, 1))]
    if "\t" in fitting or len(fitting) < 2:
        delimiter = fitting[0] if fitting else " " if highest > 1 else _NO_DELIMITER
    else:
        delimiter = max(fitting, key=evenness)
    names = _names(next(iter(rows(delimiter, 1)), []))
    usual = sum(name.casefold() in USUAL_NAMES for name in names)
    is_header = 2 * usual > len(names) > 1
    if not is_header and (usual or set(wanted) <= set(names)):
        below = [row for row in rows(delimiter, _TITLE_ROWS)[1:] if len(row) == len(names)]
        numeric = {name for name, *cells in zip(names, *below, strict=True) if all(map(NUMBER.fullmatch, cells))}
        # A number above other numbers is a value, and a word above them is a name.
        is_named = set(wanted) <= set(names) and (highest > len(names) or not set(wanted) <= numeric)
        is_header = is_named or bool(usual and below and numeric and not any(map(NUMBER.fullmatch, names)))
    if is_header:
        rows(delimiter, 1)
        return _Header(delimiter, names, len(lines.taken))
    return _Header(delimiter, [str(number + 1) for number in range(len(names))], above)


def _split(line: str, delimiter: str) -> list[str]:
    return line.split() if delimiter == " " else line.rstrip("\r\n").split(delimiter)


def _find_header(lines: LineBuffer, wanted: Sequence[str], source: str) -> _Header | None:
    """The first row that has a wanted name, or None for JSON lines. Only empty rows and titles may stand above it."""
    lines.take_back()
    copies = tee(lines, len(DELIMITERS))
    readers = {each: csv_rows(copy, each, skipinitialspace=True) for each, copy in zip(DELIMITERS, copies, strict=True)}
    first: list[str] = []
    headers: dict[str, list[str]] = {}
    try:
        for rows in islice(zip_longest(*readers.values(), fillvalue=()), _TITLE_ROWS + 1):
            cut = {each: _names(row) for each, row in zip(readers, rows, strict=True) if each not in headers}
            for delimiter, names in sorted(cut.items(), key=lambda item: -len(item[1])):
                several = sum(map(bool, names)) > 1
                if any(places(name, names) for name in wanted if not name.isdecimal()) and (several or not first):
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
    raise CharlmError(f"{source}: {missing(wanted[0], names)} If that row is no header, count the columns from 1.")


def _header_below(first: list[str], headers: dict[str, list[str]]) -> list[str]:
    """A first row of one cell is the header of one column, unless it reads like a title above a wider table."""
    is_title = headers and any(" " in cell or cell.startswith("sep=") for cell in first)
    return next(iter(headers.values())) if is_title else first


class _Delimited:
    """The rows of a CSV or TSV file, below its header."""

    def __init__(self, lines: LineBuffer, header: _Header, wanted: Sequence[str], source: str) -> None:
        self._lines, self._delimiter, self._width = lines, header.delimiter, len(header.names)
        self._names = header.names
        self._places = [_place_in_header(name, header.names, source) for name in wanted]
        self._other_names = {at: name for at, name in enumerate(_distinct(header.names)) if at not in self._places}
        self._named_tsv = ".tsv" in source.lower()[-8:]
        lines.take_back()
        self.heading = "".join(line for line in islice(lines, header.height) if not FENCE.fullmatch(line))
        lines.fenced = any(map(FENCE.fullmatch, lines.taken))
        try:
            lines.record()
        except BadRecordError as error:
            raise CharlmError(f"{source}, in the header: {error}") from None
        lines.release()
        # A table typed by hand has a space after each separator, in its first row too.
        top = self.heading or next(lines, "")
        lines.take_back()
        spaced = top.count(header.delimiter + " ") >= self._width - 1 > 0 and header.delimiter != " "
        self._reader = csv_rows(lines, header.delimiter, skipinitialspace=spaced, strict=True)

    def rows(self) -> list[Row]:
        cells, original = self._cells(), self._lines.record()
        if "".join(cells[self._width :]).strip():
            raise BadRecordError(
                f"{len(cells)} fields, but the first row has {self._width}. "
                f"Put quotes around a field that holds {self._delimiter!r}."
            )
        # In a table of one column, "" is how an empty cell is told from an empty line.
        if not (original if self._width == 1 else "".join(cells)).strip():
            return []
        cells += [""] * (self._width - len(cells))
        values = [clean(cells[place]) for place in self._places]
        return [Row(self._lines.number, values, original, cells, self._other_names, self._names)]

    def _cells(self) -> list[str]:
        if self._delimiter == " ":
            return next(self._lines).split()
        # Many programs write TSV with no quoting, so there a quote that opens no proper field is text.
        may_be_unquoted = self._delimiter in ("\t", _NO_DELIMITER)
        try:
            cells: list[str] = next(self._reader)
            if not (may_be_unquoted and self._quotes_are_text(cells)):
                return cells
        except csv.Error as error:
            if not may_be_unquoted:
                self._lines.take_back(but=1)
                raise BadRecordError(
                    f"a quoted field does not end as it should ({error}). "
                    'Close its quote, and write a quote inside it as "".'
                ) from None
        self._lines.take_back(but=1)
        return _split(self._lines.taken[0], self._delimiter)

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


def _place_in_header(name: str, names: list[str], source: str) -> int:
    found = places(name, names) or [place for place in range(len(names)) if name == str(place + 1)]
    if not found:
        raise CharlmError(f"{source}: {missing(name, names)}")
    if len(found) > 1:
        raise CharlmError(f"{source} has {len(found)} columns named {name!r}. Rename all but one.")
    return found[0]
