"""The sentences that a command is given: arguments, a file or stdin."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

import typer

from charlm.cli import console
from charlm.cli.flags import argument_text
from charlm.errors import OptionError
from charlm.text import files
from charlm.text.cleaning import clean
from charlm.text.files import Reading, Records

Sentences = Annotated[list[str] | None, typer.Argument(metavar="SENTENCE", help="Default: stdin's lines.")]


def sentence_batches(
    sentences: Sequence[str], file: str | None, reading: Reading, unit: str = "line"
) -> Iterator[list[str]]:
    """Clean texts, as they arrive: one for each argument, line or record, empty ones included, or each paragraph."""
    return (batch.texts for batch in record_batches(sentences, file, reading, unit))


def record_batches(
    sentences: Sequence[str], file: str | None, reading: Reading, unit: str = "line"
) -> Iterator[Records]:
    """The texts of `sentence_batches`, with the rows that they came from if there is a --column."""
    if sentences and file is not None:
        raise OptionError("Give sentences or -f FILE, not both.")
    if sentences and list(sentences) != [files.STDIN]:
        if reading.column is not None:
            raise OptionError("--column reads a file or stdin, not sentences. Name the file with -f FILE.")
        if named := [sentence for sentence in sentences if os.path.isfile(sentence)]:  # noqa: PTH113 - never raises
            console.note(f"{named[0]} is taken as text. To read that file, use -f {console.shell_quoted(named[0])}")
        texts = [clean(argument_text(sentence)) for sentence in sentences]
        if unit == "paragraph":
            texts = [part for text in texts for part in _paragraphs_of(text)]
        yield Records(texts, texts)
        return
    source = files.STDIN if file is None else file
    note_input(source, reading)
    for path in files.files_in(source):
        yield from (batch for batch in files.read_units(path, reading, unit) if batch.texts)


def with_records(objects: Iterable[dict[str, Any]], batch: Records) -> Iterable[dict[str, Any]]:
    """The JSON results of a batch, each with its row's other fields, if it came from a table."""
    if not batch.rows:
        return objects
    return (each | {"record": row.others} for each, row in zip(objects, batch.rows, strict=True))


def note_input(path: files.PathLike, reading: Reading) -> None:
    if note := files.column_note(path, reading):
        console.note(note)
    note_if_waiting(path)


def note_if_waiting(path: files.PathLike) -> None:
    if path == files.STDIN and sys.stdin is not None and sys.stdin.isatty():
        keys = "Ctrl-Z, then Enter," if console.ON_WINDOWS else "Ctrl-D"
        console.note(f"Waiting for lines on stdin. {keys} ends.")


def one_line(text: str) -> str:
    """A sentence as it is echoed beside its result."""
    return text.replace("\n", "\\n")


def _paragraphs_of(text: str) -> list[str]:
    return [paragraph for batch in files.sequences_of([text.split("\n")], "paragraph") for paragraph in batch] or [""]
