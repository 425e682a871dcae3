"""A clean copy of the corpus on disk. Preparation takes several passes, and a pipe can be read only once."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from charlm.errors import CharlmError
from charlm.text import files
from charlm.text.cleaning import clean
from charlm.text.files import PathLike
from charlm.training.events import Preparing, Report
from charlm.training.options import CorpusOptions

_BATCH_BYTES = 2**18
_FEWEST_PARAGRAPHS = 8


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """A file with no name, so that even `kill -9` leaves nothing behind."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        raise CharlmError(
            f"Cannot use the temporary folder: {error.strerror}. Point TMPDIR to one with room for the corpus."
        ) from None


def lines_of_files(paths: Sequence[PathLike], options: CorpusOptions) -> Iterator[list[str]]:
    """An empty batch marks the end of each file."""
    for file in [file for path in paths for file in files.files_in(path)]:
        yield from files.read_lines(file, options, options.unit)
        yield []


def lines_of_texts(texts: Iterable[str]) -> Iterator[list[str]]:
    """The texts as one file, with an empty line after each."""
    for text in texts:
        yield [*clean(text).split("\n"), ""]


class Spool:
    def __init__(self, file: IO[bytes], batches: Iterable[list[str]], report: Report) -> None:
        self._file, self._report = file, report
        self.characters = self.lines = self.blocks = 0
        previous = ""
        for lines in batches:
            if not lines:
                # A file's end ends a paragraph, but it is no sign that the corpus has any.
                file.write(b"\n")
                continue
            filled = len(lines) - lines.count("")
            if filled < len(lines) or not previous:
                self.blocks += sum(
                    1 for before, line in zip([previous, *lines], lines, strict=False) if line and not before
                )
            previous = lines[-1]
            self.lines += filled
            self.characters += sum(map(len, lines)) + filled
            file.write("\n".join([*lines, ""]).encode())
            report(Preparing("reading", self.characters, None))
        self._bytes = file.tell()

    def likely_unit(self) -> str:
        """Paragraphs, if empty lines cut the text into many short blocks of several lines."""
        lines_per_block = self.lines / self.blocks
        # Lines of one short word make a list, whose empty rows are strays unless they come very often.
        longest_block = 8 if self._bytes / self.lines < 12 else 25
        short = 1.5 <= lines_per_block <= min(longest_block, 2 * self.blocks)
        return "paragraph" if short and self.blocks >= _FEWEST_PARAGRAPHS else "line"

    def sequences(self, unit: str, stage: str) -> Iterator[list[str]]:
        done = 0
        for texts in files.sequences_of(self._lines(), unit):
            yield texts
            done += sum(map(len, texts)) + len(texts)
            self._report(Preparing(stage, done, self.characters))

    def survey(self, unit: str) -> tuple[int, int, str]:
        """The number of sequences, the length of the longest, and a digest of them all."""
        count, longest, digest = 0, 0, hashlib.sha256()
        for texts in self.sequences(unit, "checking"):
            count += len(texts)
            longest = max(longest, *map(len, texts))
            digest.update("\0".join([*texts, ""]).encode())
        return count, longest, digest.hexdigest()

    def _lines(self) -> Iterator[list[str]]:
        self._file.seek(0)
        while data := self._file.read(_BATCH_BYTES):
            yield (data + self._file.readline()).decode().split("\n")[:-1]
