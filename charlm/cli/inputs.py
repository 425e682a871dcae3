"""The sentences that a command is given: arguments, a file or stdin."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

import typer

from charlm.cli import console
from charlm.cli.flags import argument_text
from charlm.errors import CharlmError, OptionError
from charlm.text import files, formats
from charlm.text.cleaning import clean
from charlm.text.files import Reading, Records

Sentences = Annotated[list[str] | None, typer.Argument(metavar="SENTENCE", help="Default: stdin's lines.")]


def record_batches(
    sentences: Sequence[str], file: str | None, reading: Reading, unit: str = "line", whole: bool = False
) -> Iterator[Records]:
    """Clean texts as they arrive: one for each argument, line, paragraph or record, with any rows that they came from.

    With `whole`, a record keeps its line breaks.
    """
    if sentences and file is not None:
        raise OptionError("Give sentences or -f FILE, not both.")
    if sentences and list(sentences) != [files.STDIN]:
        if reading.column is not None:
            raise OptionError("--column reads a file or stdin, not sentences. Name the file with -f FILE.")
        if named := [sentence for sentence in sentences if os.path.isfile(sentence)]:  # noqa: PTH113 - never raises
            raise CharlmError(
                f"{named[0]} is a file. To read it, use -f {console.shell_quoted(named[0])}. "
                "To take its name as text, send that on stdin."
            )
        texts = [clean(argument_text(sentence)) for sentence in sentences]
        if unit == "paragraph":
            texts = [part for text in texts for part in _paragraphs_of(text)]
        yield Records(texts, texts)
        return
    source = files.STDIN if file is None else file
    note_if_waiting(source)
    yield from (batch for batch in formats.read_inputs(source, reading, unit, whole) if batch.texts)


def with_records(objects: Iterable[dict[str, Any]], batch: Records) -> Iterable[dict[str, Any]]:
    """The JSON results of a batch, each with its row's other fields, if it came from a table."""
    if not batch.rows:
        return objects
    return (each | {"record": row.others} for each, row in zip(objects, batch.rows, strict=True))


def note_if_waiting(path: files.PathLike) -> None:
    if path == files.STDIN and sys.stdin is not None and sys.stdin.isatty():
        keys = "Ctrl-Z, then Enter," if console.ON_WINDOWS else "Ctrl-D"
        console.note(f"Waiting for lines on stdin. {keys} ends.")


def one_line(text: str) -> str:
    """A sentence as it is echoed beside its result."""
    return text.replace("\n", "\\n")


def _paragraphs_of(text: str) -> list[str]:
    return [paragraph for batch in files.sequences_of([text.split("\n")], "paragraph") for paragraph in batch] or [""]
