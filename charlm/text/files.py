"""Files, folders and pipes as streams of lines or paragraphs.

Text comes in batches of whatever has arrived, so that a file is read quickly and a pipe is answered at once.
"""

import codecs
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeAlias, TypeVar, cast

from charlm import limits
from charlm.errors import CharlmError
from charlm.options import Options, option
from charlm.text import compression, progress
from charlm.text.cleaning import clean, normalize
from charlm.text.folders import text_files
from charlm.text.records import refuse_or_skip
from charlm.text.tables import Row, Rows, read_table

PathLike: TypeAlias = str | os.PathLike[str]
STDIN = "-"

_Parsed = TypeVar("_Parsed")
_READ_BYTES = 2**18
_GLANCED_CHARACTERS = 1000
# A bad byte is marked, not raised, so that the lines before it still count. No valid text has a lone surrogate.
_BAD_BYTE = "\udcff"
_NOT_TEXT = "[\0\ud800-\udfff]"
_STRAY_CR = re.compile(r"\r(?=[^\r\n])")
_IF_UTF_16 = "If it is UTF-16, add --encoding utf-16."
_IF_STRAY = "pass over bad bytes with --encoding-errors replace."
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
    column: str | None = option(
        None, "Read this field of a CSV, TSV or JSON file: a name, a number from 1, or a dotted path.", metavar="NAME"
    )
    skip_bad: bool = option(False, "Pass over records that cannot be read, and count them.")
    raw: bool = option(False, "Read the text as it is, though it looks like a table, an e-book or another format.")

    as_release_2: ClassVar[bool] = False  # a run that release 2 began must see the same corpus when it resumes


class Records(NamedTuple):
    """A batch of lines, or of one column's fields."""

    texts: list[str]  # in the standard form
    originals: list[str]  # whole and as written, with their line ends
    header: str = ""
    rows: Sequence[Row] = ()  # one for each text, from a table
    whole: bool = False  # each text is a whole sequence, which may have several lines


def as_path(path: PathLike) -> PathLike:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise CharlmError(f"Expected a path, not {path!r:.80}.")
    return path


def name_of(path: PathLike) -> str:
    return "stdin" if os.fspath(path) == STDIN else os.fspath(path)


def files_in(path: PathLike) -> list[PathLike]:
    """The path itself, or a folder's files in sorted order, without those that are no part of its text."""
    if os.fspath(path) == STDIN or not os.path.isdir(path):  # noqa: PTH112 - Path("") would name the current folder
        return [path]
    return [file.absolute() if str(file) == STDIN else file for file in text_files(Path(path))]


def can_reread(file: PathLike) -> bool:
    name = os.fspath(file)
    # On macOS, /dev/stdin and /dev/fd/N share their position with the open file.
    return name != STDIN and not name.startswith(("/dev/stdin", "/dev/fd/")) and os.path.isfile(name)  # noqa: PTH113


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
                lines = [line for text in lines for line in (*filter(None, text.split("\n")), "")]
        if lines:
            yield lines


def read_records(
    file: PathLike, reading: Reading, unit: str | None = None, batches: Iterable[list[str]] | None = None
) -> Iterator[Records]:
    """A file's lines or, with a column, its records. A field's line breaks become spaces, except in a paragraph.

    `batches` are the file's `split_lines`, if the caller has already begun to read them.
    """
    if reading.column is None:
        for lines in _sound_lines(file, reading, batches):
            yield Records([normalize(line).rstrip() for line in _without_stray_crs(lines)], lines)
        return
    whole = unit == "paragraph"
    for rows, header in _table(file, reading, [reading.column], batches=batches):
        if rows or header:
            texts = [joined_lines(row.values[0], "\n" if whole else " ") for row in rows]
            yield Records(texts, [row.original for row in rows], header, rows, whole)


def read_units(
    file: PathLike, reading: Reading, unit: str, split: Iterable[list[str]] | None = None
) -> Iterator[Records]:
    """What gets one result each: a record, else a line, empty ones included, or a paragraph.

    `split` is the file's lines, if the caller has begun to read them.
    """
    batches = read_records(file, reading, unit, split)
    if unit == "line" or reading.column is not None:
        return batches
    lines = ([line if text else "" for text, line in zip(each.texts, each.originals, strict=True)] for each in batches)
    # A CR is a line end only in a paragraph that has no LF.
    return (
        Records([clean(_STRAY_CR.sub(" ", each) if "\n" in each else each) for each in written], written)
        for written in _paragraphs(lines, joint="")
    )


def read_rows(
    file: PathLike, reading: Reading, columns: Sequence[str], lists: bool = False, as_is: Collection[str] = ()
) -> Iterator[list[Row]]:
    """Several columns of a table at once, in batches that are never empty. See `read_table`."""
    return (batch.rows for batch in _table(file, reading, columns, lists, as_is) if batch.rows)


def parse_lines(file: PathLike, reading: Reading, parse: Callable[[str, int], _Parsed]) -> Iterator[list[_Parsed]]:
    """Batches of `parse(line, number)`, for each line as it is written. A CharlmError there marks a bad record."""
    number = 0
    with progress.skipping(name_of(file), reading.skip_bad) as skipped:
        for lines in map(_without_stray_crs, split_lines(file, reading)):
            batch = []
            for line in lines:
                number += 1
                try:
                    if fault := _fault_in(line, reading):
                        raise CharlmError(fault)
                    batch.append(parse(line, number))
                except CharlmError as error:
                    refusal = CharlmError(f"{name_of(file)}, line {number}: {error}")
                    if skipped is None:
                        yield batch
                        raise refusal from None
                    skipped.add(refusal)
            yield batch


def joined_lines(field: str, joint: str = " ") -> str:
    """A field with its line breaks as spaces, or else with them kept."""
    return field.lstrip("\n") if joint == "\n" else joint.join(filter(None, field.split("\n")))


def read_raw_lines(file: PathLike, reading: Reading) -> Iterator[list[str]]:
    """All of a file's lines with their line ends, decoded, and without a byte order mark or a stray CR."""
    return map(_without_stray_crs, checked_lines(split_lines(file, reading), name_of(file), reading, None))


def sequences_of(batches: Iterable[list[str]], unit: str) -> Iterator[list[str]]:
    """Group lines into sequences. No batch is empty."""
    grouped = _paragraphs(batches) if unit == "paragraph" else ([line for line in lines if line] for lines in batches)
    return filter(None, grouped)


def _paragraphs(batches: Iterable[list[str]], joint: str = "\n") -> Iterator[list[str]]:
    block: list[str] = []
    length = 0
    for lines in batches:
        paragraphs = []
        for line in lines:
            if line:
                block.append(line)
                length += len(line) + len(joint)
            elif block:
                paragraphs.append(joint.join(block))
                block, length = [], 0
        yield paragraphs
        if length > limits.SEQUENCE_CHARACTERS:
            raise CharlmError(
                f"A paragraph is over the limit of {limits.SEQUENCE_CHARACTERS:,} characters. Use --unit line."
            )
    if block:
        yield [joint.join(block)]


def _table(
    file: PathLike,
    reading: Reading,
    columns: Sequence[str],
    lists: bool = False,
    as_is: Collection[str] = (),
    batches: Iterable[list[str]] | None = None,
) -> Iterator[Rows]:
    name, batches = name_of(file), map(_without_stray_crs, batches or split_lines(file, reading))
    with progress.skipping(name, reading.skip_bad) as skipped:
        # A bad byte takes its whole record with it, and only the table knows where that ends.
        lines = checked_lines(batches, name, reading, None) if skipped is None else batches
        yield from read_table(lines, columns, name, lists, skipped, partial(_fault_in, reading=reading), as_is)


def _sound_lines(file: PathLike, reading: Reading, batches: Iterable[list[str]] | None) -> Iterator[list[str]]:
    with progress.skipping(name_of(file), reading.skip_bad) as skipped:
        yield from checked_lines(batches or split_lines(file, reading), name_of(file), reading, skipped)


def checked_lines(
    batches: Iterable[list[str]], name: str, reading: Reading, skipped: progress.Skipped | None
) -> Iterator[list[str]]:
    """The lines that are text. Any other is refused, after those before it, or else skipped."""
    first = 1
    for lines in batches:
        start = 0
        for place, line in enumerate(lines if _fault_in("".join(lines), reading) else ()):
            if fault := _fault_in(line, reading):
                yield from filter(None, [lines[start:place]])
                refuse_or_skip(f"{name}, line {first + place}: {fault}", skipped)
                start = place + 1
        yield from filter(None, [lines[start:]])
        first += len(lines)


def _without_stray_crs(lines: list[str]) -> list[str]:
    """A CR inside a line becomes a space, and one before a line is dropped."""
    if "\r" not in (text := "".join(lines)) or not _STRAY_CR.search(text):
        return lines
    return [_STRAY_CR.sub(" ", line.lstrip("\r") or line) for line in lines]


def split_lines(file: PathLike, reading: Reading) -> Iterator[list[str]]:
    """Batches of lines with their ends, which may still hold stray CRs and the marks of bad bytes."""
    unfinished: list[str] = []
    unfinished_length = 0
    number = 1
    newline = "" if reading.as_release_2 else None  # as `open` takes it: "" lets a lone CR end a line
    reported = progress.begin(name_of(file))
    for text, share in _decoded(file, reading):
        if number == 1 and not unfinished_length:
            text = text.removeprefix("\ufeff")
        if newline is None and ("\n" in text or "\r" in text):
            newline = "" if text.count("\r") > 4 * text.count("\n") else "\n"
        lines = io.StringIO(text, newline=newline).readlines()
        rest = lines.pop() if lines and lines[-1][-1] not in (newline or "\r\n") else ""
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
            reported.lines, reported.share = number - 1, share
        unfinished.append(rest)
        unfinished_length += len(rest)
        # A binary file may never end its line.
        if not reading.skip_bad and (fault := _fault_in(rest, reading)):
            raise CharlmError(f"{name_of(file)}, line {number}: {fault}")
    if (last := "".join(unfinished)) not in ("", "\ufeff"):
        yield [last]


def _decoded(file: PathLike, reading: Reading) -> Iterator[tuple[str, float | None]]:
    """Pieces of text, each with the share of the file that has been read, where that is known."""
    name, strict = name_of(file), reading.encoding_errors == "strict"
    errors = "charlm-mark" if strict else reading.encoding_errors
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(reading.encoding)(errors), translate=False)
    try:
        with _open(file) as stream:
            size = _size_of(stream)
            for count, data in enumerate(compression.chunks(stream, name, _READ_BYTES)):
                text = decoder.decode(data)
                if not count and _is_full_of_zeros(text):
                    raise CharlmError(f"{name}, line 1: zero bytes, so this is a binary file. {_IF_UTF_16}")
                yield _mended(text, reading), stream.tell() / size if size else None
            yield _mended(decoder.decode(b"", final=True), reading), 1.0
    except UnicodeError as error:
        raise CharlmError(f"{name} is not {reading.encoding}: {error}. Check --encoding.") from None
    except OSError as error:
        raise CharlmError(f"Cannot read {name}: {error.strerror or error}.") from None


def _open(file: PathLike) -> AbstractContextManager[io.BufferedReader]:
    if os.fspath(file) != STDIN:
        return Path(file).open("rb")
    if sys.stdin is None:
        raise CharlmError("Cannot read stdin: it is closed.")
    return nullcontext(cast(io.BufferedReader, sys.stdin.buffer))


def _size_of(stream: io.BufferedReader) -> int:
    """Zero for a pipe."""
    with suppress(OSError):
        status = os.fstat(stream.fileno())
        return status.st_size if stat.S_ISREG(status.st_mode) else 0
    return 0


def _is_full_of_zeros(text: str) -> bool:
    """Whether zeros are all through the start of a text, so that passing over them would only make nonsense."""
    start = text[:_GLANCED_CHARACTERS]
    return len(re.findall("\0+", start)) > max(3, len(start) // 10)


def _mended(text: str, reading: Reading) -> str:
    """Zeros, and the lone surrogates that a codec such as UTF-7 lets through, go the way of other bad bytes."""
    if reading.encoding_errors == "strict" or not _fault_in(text, reading):
        return text
    return re.sub(_NOT_TEXT, "\ufffd" if reading.encoding_errors == "replace" else "", text)


def _fault_in(text: str, reading: Reading) -> str | None:
    try:
        text.encode()
    except UnicodeEncodeError:
        return f"not {reading.encoding} text. Name its encoding with --encoding (cp949, cp1252, utf-16), or {_IF_STRAY}"
    if "\0" in text:
        return f"a zero byte, so this may be a binary file. {_IF_UTF_16} Otherwise, {_IF_STRAY}"
    return None
