"""The sentences that a command is given: arguments, a file or stdin."""

import os
import sys
from collections.abc import Iterator, Sequence

from charlm.cli import console
from charlm.cli.flags import argument_text
from charlm.errors import OptionError
from charlm.text import files
from charlm.text.cleaning import clean
from charlm.text.files import Reading


def sentence_batches(
    sentences: Sequence[str], file: str | None, reading: Reading, unit: str = "line"
) -> Iterator[list[str]]:
    """Clean texts, as they arrive: one for each argument, line or record, empty ones included, or each paragraph."""
    if sentences and file is not None:
        raise OptionError("Give sentences or -f FILE, not both.")
    if sentences and list(sentences) != [files.STDIN]:
        if reading.column is not None:
            raise OptionError("--column reads a file or stdin, not sentences. Name the file with -f FILE.")
        if named := [sentence for sentence in sentences if os.path.isfile(sentence)]:  # noqa: PTH113 - never raises
            console.note(f"{named[0]} is taken as text. To read that file, use -f {named[0]}")
        texts = [clean(argument_text(sentence)) for sentence in sentences]
        if unit == "paragraph":
            texts = [part for text in texts for part in _paragraphs_of(text)]
        yield texts
        return
    for path in files.files_in(files.STDIN if file is None else file):
        note_input(path, reading)
        if unit == "paragraph" and reading.column is None:
            yield from files.read_sequences(path, reading, unit)
        else:
            yield from (records.texts for records in files.read_records(path, reading, unit) if records.texts)


def note_input(path: files.PathLike, reading: Reading) -> None:
    if note := files.column_note(path, reading):
        console.note(note)
    note_if_waiting(path)


def note_if_waiting(path: files.PathLike) -> None:
    if path == files.STDIN and sys.stdin is not None and sys.stdin.isatty():
        console.note("Waiting for lines on stdin. Ctrl-D ends.")


def one_line(text: str) -> str:
    """A sentence as it is echoed beside its result."""
    return text.replace("\n", "\\n")


def _paragraphs_of(text: str) -> list[str]:
    return [paragraph for batch in files.sequences_of([text.split("\n")], "paragraph") for paragraph in batch] or [""]
