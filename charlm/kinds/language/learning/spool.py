"""A clean copy of the corpus on disk. Preparation takes several passes, and a pipe can be read only once."""

import hashlib
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import IO, NamedTuple

from charlm.errors import CharlmError
from charlm.text import files
from charlm.text.cleaning import clean, unwrap
from charlm.text.files import PathLike
from charlm.text.labelled import LabelCounts, Labelled, labelled_files, labelled_lists, read_labelled
from charlm.training.events import Preparing, Report
from charlm.training.options import TrainOptions
from charlm.training.task import Sources

_BATCH_BYTES = 2**18
_GROUPED_CHARACTERS = 2**23
_FEWEST_PARAGRAPHS = 8


class Texts(NamedTuple):
    """Lines or sequences that have one label, or none."""

    texts: list[str]
    label: str | None = None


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


def lines_of(sources: Sources, options: TrainOptions, labels: LabelCounts) -> Iterator[Texts]:
    """The corpus's lines. An empty batch marks the end of a file. `labels` is told of each label that comes."""
    if sources.texts is None and options.label_column is None:
        return _lines_of_files(sources.paths, options, labels)
    if sources.texts is None:
        return _grouped(read_labelled(sources.paths, options, options.unit or "line"), labels)
    if "labels" in sources.beside:
        return _grouped(labelled_lists(sources.texts, sources.beside["labels"]), labels)
    # The texts are one file, with an empty line after each.
    return (Texts([*clean(text).split("\n"), ""]) for text in sources.texts)


def _lines_of_files(paths: Sequence[PathLike], options: TrainOptions, labels: LabelCounts) -> Iterator[Texts]:
    plain = ((file, None) for path in paths for file in files.files_in(path))
    for file, label in list(labelled_files(paths) if options.label_by_file else plain):
        for lines in files.read_lines(file, options, options.unit):
            if label and (filled := list(filter(None, lines))):
                labels.add(Labelled(filled, [label] * len(filled), files.name_of(file)))
            yield Texts(lines, label)
        yield Texts([], label)


def _grouped(batches: Iterable[Labelled], labels: LabelCounts) -> Iterator[Texts]:
    """Rows of a table, gathered by label so that every later pass works on long runs."""
    groups: dict[str, list[str]] = defaultdict(list)
    size = 0
    for batch in batches:
        labels.add(batch)
        for text, label in zip(batch.texts, batch.labels, strict=True):
            groups[label] += [*text.split("\n"), ""]
        if (size := size + sum(map(len, batch.texts))) > _GROUPED_CHARACTERS:
            yield from (Texts(lines, label) for label, lines in groups.items())
            groups, size = defaultdict(list), 0
    yield from (Texts(lines, label) for label, lines in groups.items())


class Spool:
    def __init__(self, file: IO[bytes], batches: Iterable[Texts], report: Report, unwrapped: bool = False) -> None:
        self._file, self._report, self._unwrapped = file, report, unwrapped
        self.characters = self.lines = self.blocks = 0
        self._runs: list[tuple[int, str | None]] = []  # where each run of one label starts
        previous = ""
        for lines, label in batches:
            if not self._runs or self._runs[-1][1] != label:
                self._runs.append((file.tell(), label))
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

    def sequences(self, unit: str, stage: str, only: Collection[str | None] | None = None) -> Iterator[Texts]:
        """The corpus's sequences, or those with the labels in `only`."""
        done = 0
        for (start, label), (end, _) in pairwise([*self._runs, (self._bytes, None)]):
            if only is not None and label not in only:
                continue
            for texts in files.sequences_of(self._lines(start, end), unit):
                yield Texts(list(map(unwrap, texts)) if self._unwrapped else texts, label)
                done += sum(map(len, texts)) + len(texts)
                self._report(Preparing(stage, done, self.characters))

    def survey(self, unit: str) -> "Survey":
        counts: Counter[str | None] = Counter()
        characters, longest, digest = 0, 0, hashlib.sha256()
        for texts, label in self.sequences(unit, "checking"):
            counts[label] += len(texts)
            characters += sum(map(len, texts)) + len(texts)
            longest = max(longest, *map(len, texts))
            digest.update((f"\0{label}\0" if label else "\0").join([*texts, ""]).encode())
        return Survey(counts, characters, longest, digest.hexdigest())

    def _lines(self, start: int, end: int) -> Iterator[list[str]]:
        self._file.seek(start)
        while data := self._file.read(min(_BATCH_BYTES, end - self._file.tell())):
            yield (data if data.endswith(b"\n") else data + self._file.readline()).decode().split("\n")[:-1]


class Survey(NamedTuple):
    sequences: Counter[str | None]  # by label
    characters: int
    longest: int
    digest: str
