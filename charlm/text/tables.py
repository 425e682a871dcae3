"""The table reader: chosen columns of the records of a CSV, TSV, JSON or JSON-lines file."""

import csv
import json
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, tee, zip_longest
from typing import Any, NamedTuple

from charlm import limits
from charlm.errors import CharlmError
from charlm.text import json_fields
from charlm.text.cleaning import clean, normalize
from charlm.text.json_fields import BadRecordError, Keys, missing, places
from charlm.text.progress import Skipped

_DELIMITERS = "\t,;|"
_NO_DELIMITER = "\0"  # no text has it, so the commas in a table of one column stay text
_TITLE_ROWS, _BATCH_ROWS = 10, 4096
_FENCE = re.compile(r"(```|~~~)\w*\s*")
_COMMENT = re.compile(r"#|//|/\*|```|~~~")
_JSON_START = re.compile(rf'\{{|\[\s*([{{\["]|$)|{json_fields.ASSIGNMENT}[\[{{]\s*([{{\["]|$)')
_NUMBER = re.compile(r" ?-?[\d.]+")
_USUAL_NAMES = {"id", "text", "label", "name", "title", "sentence", "document", "review", "content", "source"}
_USUAL_NAMES |= {"target", "word", "count", "frequency", "tag", "category", "sentiment", "date", "author", "message"}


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
    as_is: Collection[str] = (),
) -> Iterator[Rows]:
    """The records in batches of lines, which keep their ends. The content shows the format, for a pipe has no name.

    A column is a name, a number from 1 or a dotted path. With `lists`, each holds a JSON list. Those in `as_is` keep
    their JSON values, whatever they are. `fault_in` says why a record is not text, if it is not.
    """
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.SEQUENCE_CHARACTERS))
    lines = _Lines(batches, fault_in)
    wanted = [normalize(column).strip() for column in columns]
    if not (first := _first_line(lines)):
        return
    lines.fenced = bool(_FENCE.fullmatch(first))
    while _COMMENT.match(first) and len(lines.taken) <= _TITLE_ROWS:
        first = _first_line(lines)
    is_json = lists or _JSON_START.match(first)
    if not is_json and (header := _numbered(lines, wanted) or _find_header(lines, wanted, source)):
        table = _Delimited(lines, header, wanted, source)
        yield Rows([], table.heading)
        yield from _batched(table.rows, lines, source, skipped)
        return
    convert = json_fields.texts_of if lists else json_fields.text_of
    records = _Json(lines, wanted, [None if column in as_is else convert for column in columns], source)
    if is_json and _starts_document(first, lines):
        yield from records.document(skipped)
    else:
        lines.take_back(but=int(lines.fenced and bool(_FENCE.fullmatch(lines.taken[0]))))
        lines.release()
        yield from _batched(records.line, lines, source, skipped)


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
    has_numbers = any(all(map(_NUMBER.fullmatch, column)) for column in zip(*rows, strict=True))
    return has_numbers or not _USUAL_NAMES.isdisjoint(names)


class _Lines:
    """Lines one at a time. Those read since the last `release` can be taken back."""

    def __init__(self, batches: Iterable[list[str]], fault_in: Callable[[str], str | None]) -> None:
        self._batches, self.fault_in = iter(batches), fault_in
        self.taken: list[str] = []
        self.waiting: deque[str] = deque()
        self.refills = 0
        self.fenced = False  # the table stands between Markdown fences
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
        if fault := self.fault_in(text):
            raise BadRecordError(fault)
        return text

    def rest(self) -> Iterator[list[str]]:
        return filter(None, chain([list(self.waiting)], self._batches))

    def release(self) -> None:
        self.number += len(self.taken)
        self.taken = []


def _batched(read: Callable[[], list[Row]], lines: _Lines, source: str, skipped: Skipped | None) -> Iterator[Rows]:
    """Pass on what has arrived before waiting for more, and before a refusal."""
    rows: list[Row] = []
    refills = lines.refills
    try:
        while True:
            try:
                if lines.fenced and _FENCE.fullmatch(next(lines)):
                    next(filter(_FENCE.fullmatch, lines))  # what lies between two blocks is no part of the table
                else:
                    lines.take_back()
                    rows += read()
            except StopIteration:
                break
            except BadRecordError as error:
                _refuse_or_skip(f"{source}, line {lines.number}: {error}", skipped)
            lines.release()
            if not lines.waiting or lines.refills > refills + 1:
                yield Rows(rows)
                rows, refills = [], lines.refills
    except CharlmError:
        yield Rows(rows)
        raise
    yield Rows(rows)


def _refuse_or_skip(message: str, skipped: Skipped | None) -> None:
    if skipped is None:
        raise CharlmError(message) from None
    skipped.add(CharlmError(message))


def _first_line(lines: _Lines) -> str:
    return next((line.strip() for line in lines if line.strip()), "")


def _starts_document(first: str, lines: _Lines) -> bool:
    """Whether JSON is a list of records or spans several lines, rather than having one record on each line."""
    try:
        value = json_fields.json_line(first)
    except BadRecordError:
        return not first.startswith("{") or first.endswith(("{", "[")) or _first_line(lines).startswith(('"', "}"))
    return isinstance(value, list) and (all(isinstance(item, list | dict) for item in value) or not _first_line(lines))


class _Json:
    """The rows of JSON records. A name keeps the path that it was first found at."""

    def __init__(
        self, lines: _Lines, wanted: list[str], converters: Sequence[Callable[[Any, str], Any] | None], source: str
    ) -> None:
        self._lines, self._wanted, self._converters, self._source = lines, wanted, converters, source
        self._paths: list[Keys] = []

    def line(self) -> list[Row]:
        if not next(self._lines).strip():
            return []
        line = self._lines.record()
        record = json_fields.as_object(json_fields.json_line(line))
        self._find_paths(record)
        for path in self._paths:
            if path[0] not in record and len(path) == 1 and not json_fields.follow(record, [path]):
                raise BadRecordError(missing(path[0], record))
        return self._rows(record, self._lines.number, line)

    def document(self, skipped: Skipped | None) -> Iterator[Rows]:
        self._lines.take_back()
        rows: list[Row] = []
        unfound = None
        for number, value in json_fields.document_items(self._lines.rest(), self._source, self._lines.number):
            record = json_fields.as_object(value)
            try:
                self._find_paths(record)
                rows += self._rows(record, number, "", self._lines.fault_in)
            except BadRecordError as error:
                if self._paths:
                    _refuse_or_skip(f"{self._source}, line {number}: {error}", skipped)
                unfound = unfound or error
            if len(rows) >= _BATCH_ROWS:
                yield from (Rows(rows[at : at + _BATCH_ROWS]) for at in range(0, len(rows), _BATCH_ROWS))
                rows = []
        if unfound and not self._paths:
            raise CharlmError(f"{self._source}: {unfound}")
        yield Rows(rows)

    def _find_paths(self, record: dict[str, Any]) -> None:
        try:
            self._paths = self._paths or [json_fields.path_to(name, record) for name in self._wanted]
        except RecursionError:
            raise BadRecordError("a JSON value is nested too deeply. Remove it.") from None

    def _rows(self, record: dict[str, Any], number: int, line: str, fault_in: Any = None) -> list[Row]:
        """One for each item of the lists on the paths. A row that is only part of a line is written as its own."""
        paths, rows = self._paths, []
        is_flat = all(len(path) == 1 and path[0] in record for path in paths)
        whole = [json_fields.Found({path: record[path[0]] for path in paths}, record, 0)] if is_flat else []
        for fields, holder, depth in (
            found := whole or json_fields.follow(record, paths) or [({}, record, 0)][: bool(line)]
        ):
            cells = [[fields.get(path) for path in paths]]
            if self._converters == [json_fields.text_of] and not isinstance(cells[0][0], str):
                cells = [[each] for each in json_fields.several_texts(cells[0][0])]
            asked = {path[depth] for path in paths}
            others = {at: key for at, key in enumerate(holder) if key not in asked}
            for values in cells:
                own = holder if len(cells) == 1 else holder | {paths[0][-1]: values[0]}
                is_line = line and len(found) == len(cells) == 1
                original = line if is_line else json.dumps(own, ensure_ascii=False) + "\n"
                if fault_in and (fault := fault_in(original)):
                    raise BadRecordError(fault)
                converted = zip(self._converters, values, self._wanted, strict=True)
                values = [convert(value, name) if convert else value for convert, value, name in converted]
                rows.append(Row(number, values, original, list(own.values()), others))
        return rows


class _Header(NamedTuple):
    delimiter: str
    names: list[str]
    height: int  # the number of lines above the first record


def _numbered(lines: _Lines, wanted: Sequence[str]) -> _Header | None:
    """The layout of a table whose columns are all given by number. It reads past the first row only when in doubt."""
    if not wanted or not all(name.isdecimal() for name in wanted):
        return None
    lines.take_back()
    first = next(
        (line for line in lines if line.strip() and not re.match(r"```|~~~|sep=.$|# [^\t]*$", line.rstrip())), ""
    )
    above = len(lines.taken) - 1

    def rows(delimiter: str, count: int) -> list[list[str]]:
        lines.take_back(but=above)
        if delimiter in "\t ":
            return [_split(line, delimiter) for line in islice(filter(str.strip, lines), count)]
        return list(islice(filter(any, csv.reader(lines, delimiter=delimiter)), count))

    def evenness(delimiter: str) -> tuple[int, int]:
        widths = list(map(len, rows(delimiter, _TITLE_ROWS)))
        return widths.count(widths[0]), first.count(delimiter) - first.count(delimiter + " ")

    highest = max(map(int, wanted))
    fitting = [each for each in _DELIMITERS if each in first and len(rows(each, 1)[0]) > 1]
    if "\t" in fitting or len(fitting) < 2:
        delimiter = fitting[0] if fitting else " " if highest > 1 else _NO_DELIMITER
    else:
        delimiter = max(fitting, key=evenness)
    names = _names(next(iter(rows(delimiter, 1)), []))
    usual = sum(name.casefold() in _USUAL_NAMES for name in names)
    is_header = 2 * usual > len(names) > 1
    if not is_header and (usual or set(wanted) <= set(names)):
        below = [row for row in rows(delimiter, _TITLE_ROWS)[1:] if len(row) == len(names)]
        numeric = {name for name, *cells in zip(names, *below, strict=True) if all(map(_NUMBER.fullmatch, cells))}
        # A number above other numbers is a value, and a word above them is a name.
        is_named = set(wanted) <= set(names) and (highest > len(names) or not set(wanted) <= numeric)
        is_header = is_named or bool(usual and below and numeric and not any(map(_NUMBER.fullmatch, names)))
    if is_header:
        rows(delimiter, 1)
        return _Header(delimiter, names, len(lines.taken))
    return _Header(delimiter, [str(number + 1) for number in range(len(names))], above)


def _split(line: str, delimiter: str) -> list[str]:
    return line.split() if delimiter == " " else line.rstrip("\r\n").split(delimiter)


def _find_header(lines: _Lines, wanted: Sequence[str], source: str) -> _Header | None:
    """The first row that has a wanted name, or None for JSON lines. Only empty rows and titles may stand above it."""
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
    raise CharlmError(f"{source}: {missing(wanted[0], names)}")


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
        lines.take_back()
        self.heading = "".join(line for line in islice(lines, header.height) if not _FENCE.fullmatch(line))
        lines.fenced = any(map(_FENCE.fullmatch, lines.taken))
        try:
            lines.record()
        except BadRecordError as error:
            raise CharlmError(f"{source}, in the header: {error}") from None
        lines.release()
        # A table typed by hand has a space after each separator, in its header too.
        spaced = self.heading.count(header.delimiter + " ") >= self._width - 1 > 0 and header.delimiter != " "
        self._reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=spaced, strict=True)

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
        return [Row(self._lines.number, values, original, cells, self._other_names)]

    def _cells(self) -> list[str]:
        if self._delimiter == " ":
            return next(self._lines).split()
        # Many programs write TSV with no quoting, so there a quote that opens no proper field is text.
        may_be_unquoted = self._delimiter in ("\t", _NO_DELIMITER)
        try:
            cells = next(self._reader)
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
