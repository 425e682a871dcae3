"""A table that is given with no --column: which column is its text, or else what to tell the user."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import dropwhile, filterfalse, islice, pairwise
from pathlib import PurePath
from typing import Any, TypeAlias

from charlm.errors import CharlmError
from charlm.text import compression, json_fields, progress
from charlm.text.records import FENCE, LineBuffer, listed
from charlm.text.tables import DELIMITERS, NUMBER, USUAL_NAMES, csv_rows, read_table

Columns: TypeAlias = dict[str, list[str]]  # the first cells of each

_DELIMITED_SUFFIXES, _JSON_SUFFIXES = (".csv", ".tsv"), (".json", ".jsonl", ".ndjson")
SUFFIXES = _DELIMITED_SUFFIXES + _JSON_SUFFIXES
_SAMPLED_ROWS, _SAMPLED_LINES, _SAMPLED_FIELDS, _FEWEST_ROWS = 300, 20_000, 100_000, 5
_TITLE_LINES = 10
_NAME = re.compile(r"([^\W\d]\S{0,30}( \S{1,30}){0,2})?")
_TEXT_NAME = re.compile(
    r"(.*\.)?((full|review|comment)[_ ]?)?(text|content|body|sentence|document|review|lyrics)", re.I
)
_COUNT_NAME = re.compile(r"(.*\.)?(count|freq|frequency|weight|occurrences|n)s?", re.I)


class MissingFlagsError(CharlmError):
    """A file whose layout is in doubt. The same command would read it with `flags` added."""

    def __init__(self, message: str, flags: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.flags = flags


def text_column(batches: Iterable[list[str]], source: str, among: Iterable[str], can_weigh: bool) -> str | None:
    """The column that is plainly a table's text, or None for what is no table. Any other table is refused.

    `among` are the names of all the files that a --column would have to suit.
    """
    lines = LineBuffer(batches, lambda text: None)
    is_json = json_fields.starts_json(lines)
    columns = _json_columns(lines, source) if is_json else _delimited_columns(lines, source)
    if not columns:
        lines.take_back()
        first, suffix = lines.next_filled(), plain_suffix(source)
        if first and (suffix in _JSON_SUFFIXES or (suffix in SUFFIXES and not set(first).isdisjoint(DELIMITERS))):
            raise MissingFlagsError(
                f"{source} is named as a table, but its rows are missing, uneven or broken. "
                "Name its text with --column to see where, or add --raw to read its lines as they are.",
                ["--raw"],
            )
        return None
    numeric = [name for name, cells in columns.items() if all(map(NUMBER.fullmatch, filter(None, cells)))]
    texts = [name for name in columns if name and name not in numeric]
    named = list(filter(_TEXT_NAME.fullmatch, texts))
    longest = max(texts, key=lambda name: (_words(columns[name]), sum(map(len, columns[name]))), default="")
    counts = [name for name in numeric if can_weigh and texts and _are_counts(name, columns[name], columns[longest])]
    if (
        texts
        and not counts
        and (len(columns) == 1 or (len(named) == 1 and _words(columns[named[0]]) >= _words(columns[longest])))
    ):
        column = (named or texts)[0]
        progress.note("column", f"{source} is a table, so its column {column!r} is read. --column names another.")
        return column
    refusal = f"{source} is a table with the columns {listed(columns)}"
    column = (named or [longest])[0]
    alone = all(plain_suffix(name) == plain_suffix(source) for name in among)
    if not (column and alone and (is_json or _can_read(lines, column))):
        apart = "" if alone else ", or name it alone with --column"
        raise MissingFlagsError(f"{refusal}. To read its lines as they are, add --raw{apart}.", ["--raw"])
    flags = ["--column", column, *(["--weight-column", counts[0]] if counts else [])]
    what = "its text and how many times each row counts" if counts else "the one that holds the text"
    raise MissingFlagsError(
        f"{refusal}. Name {what}, as in {' '.join(flags)}, or add --raw to read whole lines.", flags
    )


def plain_suffix(name: str) -> str:
    """A file's suffix, under that of any compression."""
    path = PurePath(name.lower())
    return (PurePath(path.stem) if path.suffix in compression.SUFFIXES else path).suffix


def _json_columns(lines: LineBuffer, source: str) -> Columns:
    """Empty for text that only starts as JSON does, such as a program."""
    records: list[Any] = []
    if json_fields.starts_document(lines):
        try:
            records += (value for _, value in islice(json_fields.document_items(lines, source), _SAMPLED_ROWS))
        except CharlmError:
            return {}
    else:
        lines.take_back()
        sample = list(islice(filter(str.strip, lines), _SAMPLED_ROWS))
        for line in sample:
            with suppress(CharlmError):
                records.append(json_fields.json_line(line))
        if 2 * sum(isinstance(record, dict) for record in records) < len(sample):
            return {}
    columns: Columns = defaultdict(list)
    with suppress(RecursionError):
        for keys, value in islice(json_fields.fields_in(list(map(json_fields.as_object, records))), _SAMPLED_FIELDS):
            cells = json_fields.plain_items(value) or [value]
            if not isinstance(cells[0], list | dict | bool | None):
                columns[".".join(keys)] += map(str, cells)
    # The parts of a rich text are no column of their own.
    return {name: cells for name, cells in columns.items() if name.rpartition(".")[0] not in columns}


def _delimited_columns(lines: LineBuffer, source: str) -> Columns:
    """Under any name but .csv and .tsv, a table needs even rows, and a header, numbers or several tabs."""
    is_named = plain_suffix(source) in _DELIMITED_SUFFIXES
    lines.take_back()
    # A table has its delimiter in its first row, which may stand under a title or a fence.
    top = "".join(islice(filter(str.strip, lines), _TITLE_LINES if is_named else 2))
    for delimiter in [each for each in DELIMITERS if each in top] + [" "] * (len(top.split("\n")[0].split()) == 2):
        try:
            rows = _rows(lines, delimiter)
        except csv.Error:
            continue
        if is_named:
            rows = list(dropwhile(_is_title, rows))
        width, count = next(iter(Counter(map(len, rows)).most_common(1)), (0, 0))
        if width < 2 or count < (0.6 if is_named else 0.95) * (len(rows) - 1) or count < 2:
            continue
        first, *below = rows = [row for row in rows if len(row) == width]
        numeric = [all(map(NUMBER.fullmatch, cells)) for cells in zip(*below, strict=True)]
        numbered = {str(number): list(cells) for number, cells in enumerate(zip(*rows, strict=True), 1)}
        has_fields = delimiter == "\t" and width > 2 and all(map(all, rows))
        if delimiter == " ":
            counts = [cells for cells, is_numeric in zip(numbered.values(), numeric, strict=True) if is_numeric]
            if width == 2 and count >= _FEWEST_ROWS and len(counts) == 1 and _falls(counts[0]):  # a frequency list
                return numbered
        elif _is_header(first, below, any(numeric), is_named):
            return {name: list(cells) for name, *cells in zip(first, *below, strict=True)}
        elif is_named or (count >= _FEWEST_ROWS and (has_fields or (any(numeric) and not all(numeric)))):
            return numbered
    name = top.partition("\n")[0].strip().strip('"')
    return {name: [name]} if is_named and name.casefold() in USUAL_NAMES else {}


def _rows(lines: LineBuffer, delimiter: str) -> list[list[str]]:
    lines.take_back()
    sample = filterfalse(FENCE.fullmatch, islice(lines, _SAMPLED_LINES))
    rows = map(str.split, sample) if delimiter == " " else csv_rows(sample, delimiter)
    return [[cell.strip() for cell in row] for row in islice(filter(any, rows), _SAMPLED_ROWS)]


def _is_title(row: list[str]) -> bool:
    return len(set(filter(None, row))) < 2


def _is_header(first: list[str], below: list[list[str]], has_numbers: bool, is_named: bool) -> bool:
    """Short names that do not come again, of which one is a usual name, or stands above numbers or long texts."""
    columns = list(zip(first, *below, strict=True))
    if not all(_NAME.fullmatch(name) and name not in filter(None, cells) for name, *cells in columns):
        return False
    above_texts = is_named and any(
        len("".join(cells)) / len(cells) > max(25, 3 * len(name)) for name, *cells in columns
    )
    return has_numbers or above_texts or any(name.casefold() in USUAL_NAMES for name in first)


def _words(cells: list[str]) -> int:
    return sum(len(cell.split()) for cell in cells)


def _are_counts(name: str, cells: list[str], texts: list[str]) -> bool:
    """Whether numbers say how often each text comes, and are not ids, labels or ratings."""
    if not all(re.fullmatch(r"\d+(\.\d+)?(e-?\d+)?", cell) for cell in cells):
        return False
    if not name.isdecimal():
        return bool(_COUNT_NAME.fullmatch(name))
    are_words = _words(texts) < 2 * len(texts)
    return _falls(cells) or (are_words and max(map(float, cells)) > 10 and not _falls(cells[::-1]))


def _falls(cells: list[str]) -> bool:
    try:
        return len(set(cells)) > 2 and all(first >= second for first, second in pairwise(map(float, cells)))
    except ValueError:
        return False


def _can_read(lines: LineBuffer, column: str) -> bool:
    """Whether the advice to name this column holds for the first rows."""
    lines.take_back()
    batches = ([line] for line in lines)
    try:
        return bool(list(islice(read_table(batches, [column], ""), _SAMPLED_ROWS)))
    except CharlmError:
        return False
