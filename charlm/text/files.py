"""Files, folders and pipes as streams of lines or paragraphs.

Text comes in batches of whatever has arrived, so that a file is read quickly and a pipe is answered at once.
"""

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias, cast

from charlm import limits
from charlm.errors import CharlmError
from charlm.options import Options, option
from charlm.text.cleaning import normalize
from charlm.text.tables import Row, read_table

PathLike: TypeAlias = str | os.PathLike[str]
STDIN = "-"

_READ_BYTES = 2**18
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
# A bad byte is marked, not raised, so that the lines before it still count. No valid text has a lone surrogate.
_BAD_BYTE = "\udcff"
codecs.register_error("charlm-mark", lambda error: (_BAD_BYTE, cast(UnicodeDecodeError, error).end))


def _text_encoding(name: str) -> str:
    "a".encode(name)
    return name


@dataclass(frozen=True, kw_only=True)
class Reading(Options):
    encoding: str = option("utf-8", "The text's encoding, such as cp949.", metavar="NAME", parse=_text_encoding)
    encoding_errors: str = option(
        "strict", "What to do with a byte that does not decode.", choices=("strict", "replace", "ignore")
    )
    column: str | None = option(None, "Read this field of a CSV, TSV or JSON-lines file.", metavar="NAME")


class Records(NamedTuple):
    """A batch of lines, or of one column's fields."""

    texts: list[str]  # in the standard form
    originals: list[str]  # whole and as written, with their line ends
    header: str = ""
    rows: Sequence[Row] = ()  # one for each text, from a table


def as_path(path: PathLike) -> PathLike:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise CharlmError(f"Expected a path, not {path!r:.80}.")
    return path


def name_of(path: PathLike) -> str:
    return "stdin" if os.fspath(path) == STDIN else os.fspath(path)


def files_in(path: PathLike) -> list[PathLike]:
    """The path itself, or a folder's files in sorted order, without hidden entries."""
    if os.fspath(path) == STDIN or not os.path.isdir(path):  # noqa: PTH112 - Path("") would name the current folder
        return [path]
    try:
        entries = sorted(entry for entry in Path(path).iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise CharlmError(f"Cannot read the folder {path}: {error.strerror}.") from None
    # A link back to an enclosing folder would never end.
    enclosing = {folder.resolve() for folder in (Path(path), *Path(path).resolve().parents)}
    return [file for entry in entries if entry.resolve() not in enclosing for file in files_in(entry)]


def read_sequences(path: PathLike, reading: Reading, unit: str) -> Iterator[list[str]]:
    """The non-empty lines or the paragraphs of a file or folder."""
    for file in files_in(path):
        yield from sequences_of(read_lines(file, reading, unit), unit)


def read_lines(file: PathLike, reading: Reading, unit: str | None = None) -> Iterator[list[str]]:
    """A file's lines in the standard form, empty ones included. A column is laid out as one `unit` for each record."""
    for records in read_records(file, reading, unit):
        lines = records.texts
        if reading.column is not None:
            lines = [text for text in lines if text]
            if unit == "paragraph":
                lines = [line for text in lines for line in (*text.split("\n"), "")]
        if lines:
            yield lines


def read_records(file: PathLike, reading: Reading, unit: str | None = None) -> Iterator[Records]:
    """A file's lines or, with a column, its records. A field's line breaks become spaces, except in a paragraph."""
    batches = read_raw_lines(file, reading)
    if reading.column is None:
        for lines in batches:
            yield Records([normalize(line).rstrip() for line in lines], lines)
        return
    joint = "\n" if unit == "paragraph" else " "
    for rows, header in read_table(batches, [reading.column], name_of(file)):
        if rows or header:
            texts = [joined_lines(row.values[0], joint) for row in rows]
            yield Records(texts, [row.original for row in rows], header, rows)


def read_rows(file: PathLike, reading: Reading, columns: Sequence[str], lists: bool = False) -> Iterator[list[Row]]:
    """Several columns of a table at once, in batches that are never empty. With `lists`, each holds a JSON list."""
    batches = read_table(read_raw_lines(file, reading), columns, name_of(file), lists)
    return (batch.rows for batch in batches if batch.rows)


def joined_lines(field: str, joint: str = " ") -> str:
    """A field with its line breaks as spaces, or without its empty lines."""
    return joint.join(filter(None, field.split("\n")))


def column_note(file: PathLike, reading: Reading) -> str | None:
    """What to say of a table that is about to be read as plain lines."""
    if reading.column is None and os.fspath(file).lower().removesuffix(".gz").endswith(_TABLE_SUFFIXES):
        return f"{name_of(file)} is read as plain lines, with all its fields. To read one field, add --column NAME."
    return None


def read_raw_lines(file: PathLike, reading: Reading) -> Iterator[list[str]]:
    """A file's lines as they are written, with their line ends, but decoded and without a byte order mark."""
    unfinished: list[str] = []
    unfinished_length = 0
    number = 1
    for text in _decoded(file, reading):
        if number == 1 and not unfinished_length:
            text = text.removeprefix("\ufeff")
        faults = [index for index in (text.find(_BAD_BYTE), text.find("\0")) if index >= 0]
        lines = io.StringIO(text[: min(faults, default=None)], newline="").readlines()
        rest = lines.pop() if lines and lines[-1][-1] not in "\r\n" else ""
        if unfinished_length + len(lines[0].rstrip("\r\n") if lines else rest) > limits.SEQUENCE_CHARACTERS:
            raise CharlmError(
                f"{name_of(file)}, line {number}: the line is over the limit of "
                f"{limits.SEQUENCE_CHARACTERS:,} characters. Split it."
            )
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished, unfinished_length = [], 0
            number += len(lines)
            yield lines
        if faults:
            raise _not_text(file, number, reading, binary=text[min(faults)] == "\0")
        unfinished.append(rest)
        unfinished_length += len(rest)
    if (last := "".join(unfinished)) not in ("", "\ufeff"):
        yield [last]


def sequences_of(batches: Iterable[list[str]], unit: str) -> Iterator[list[str]]:
    """Group lines into sequences. No batch is empty."""
    grouped = _paragraphs(batches) if unit == "paragraph" else ([line for line in lines if line] for lines in batches)
    return filter(None, grouped)


def _paragraphs(batches: Iterable[list[str]]) -> Iterator[list[str]]:
    block: list[str] = []
    length = 0
    for lines in batches:
        paragraphs = []
        for line in lines:
            if line:
                block.append(line)
                length += len(line) + 1
            elif block:
                paragraphs.append("\n".join(block))
                block, length = [], 0
        yield paragraphs
        if length > limits.SEQUENCE_CHARACTERS:
            raise CharlmError(
                f"A paragraph is over the limit of {limits.SEQUENCE_CHARACTERS:,} characters. Use --unit line."
            )
    if block:
        yield ["\n".join(block)]


def _decoded(file: PathLike, reading: Reading) -> Iterator[str]:
    errors = "charlm-mark" if reading.encoding_errors == "strict" else reading.encoding_errors
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(reading.encoding)(errors), translate=False)
    try:
        with _open(file) as stream:
            while data := stream.read1(_READ_BYTES):
                yield decoder.decode(data)
            yield decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise CharlmError(f"{name_of(file)} is not {reading.encoding}: {error}. Check --encoding.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise CharlmError(f"Cannot read {name_of(file)}: {getattr(error, 'strerror', None) or error}.") from None


def _open(file: PathLike) -> AbstractContextManager[io.BufferedIOBase]:
    if os.fspath(file) == STDIN:
        if sys.stdin is None:
            raise CharlmError("Cannot read stdin: it is closed.")
        return nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer))
    return gzip.GzipFile(file) if Path(file).suffix.lower() == ".gz" else Path(file).open("rb")


def _not_text(file: PathLike, line: int, reading: Reading, binary: bool) -> CharlmError:
    where = f"{name_of(file)}, line {line}"
    if binary:
        return CharlmError(f"{where}: a zero byte, so this is a binary file. If it is UTF-16, add --encoding utf-16.")
    return CharlmError(
        f"{where}: not {reading.encoding} text. Name its encoding with --encoding (cp949, cp1252, utf-16), "
        "or pass over bad bytes with --encoding-errors replace."
    )
