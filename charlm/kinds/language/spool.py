"""A clean copy of the corpus on disk. Preparation takes several passes, and a pipe can be read only once."""

import hashlib
import json
import math
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import groupby, pairwise
from typing import IO, NamedTuple, TypeAlias

import numpy as np

from charlm.errors import CharlmError, OptionError
from charlm.text import files, formats, progress
from charlm.text.cleaning import clean, dehyphenate, hyphenated_words, strip_matches, unwrap
from charlm.text.files import PathLike
from charlm.text.formats import Passages
from charlm.text.labelled import labelled_files, labelled_lists, read_labelled
from charlm.text.labels import LabelCounts, Labelled
from charlm.text.records import refuse_or_skip
from charlm.training.events import Preparing, Report
from charlm.training.options import TrainOptions
from charlm.training.task import Sources

_BATCH_BYTES, _BATCH_TEXTS = 2**18, 2**14
_GROUPED_CHARACTERS = 2**23
_MOST_REPEATED_CHARACTERS = 2**22  # that --weight-column may add to a corpus
_FEWEST_PARAGRAPHS = 8
_INNER_BREAK = "\r"  # clean text has none, so on disk it can stand for a line break inside a whole sequence

_Batch: TypeAlias = tuple[Passages, str | None]  # with its label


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


class _Release2Options(TrainOptions):
    as_release_2 = True


def as_release_2(options: TrainOptions) -> TrainOptions:
    """The options that read a corpus as release 0.2.0 did: no formats, and records laid out as plain lines."""
    return replace(_Release2Options(**asdict(options)), raw=True)


def lines_of(sources: Sources, options: TrainOptions, labels: LabelCounts) -> Iterator[_Batch]:
    """The corpus's text. An empty batch marks the end of a file. `labels` is told of each label that comes."""
    if options.weight_column is not None:
        return _repeated(_weighted_rows(sources, options, labels))
    if sources.texts is None and options.label_column is None:
        return _passages_of_files(sources.paths, options, labels)
    if sources.texts is None:
        unit = options.unit or ("line" if options.as_release_2 else "paragraph")
        batches = _grouped(read_labelled(sources.paths, options, unit), labels)
        return ((_as_lines(batch) if options.as_release_2 else batch, label) for batch, label in batches)
    if "labels" in sources.answers:
        batches = _grouped(labelled_lists(sources.texts, sources.answers["labels"]), labels)
        return ((Passages("\n".join(batch.lines).split("\n")), label) for batch, label in batches)
    # The texts are one file, with an empty line after each.
    return ((Passages([*clean(text).split("\n"), ""]), None) for text in sources.texts)


def _as_lines(records: Passages) -> Passages:
    return Passages([line for text in records.texts for line in (*filter(None, text.split("\n")), "")])


def _files_of(paths: Sequence[PathLike], options: TrainOptions) -> list[tuple[PathLike, str | None]]:
    plain = ((file, None) for path in paths for file in files.files_in(path))
    return list(labelled_files(paths) if options.label_by_file else plain)


def _passages_of_files(paths: Sequence[PathLike], options: TrainOptions, labels: LabelCounts) -> Iterator[_Batch]:
    found = _files_of(paths, options)
    among = [file for file, _ in found]
    for file, label in found:
        if options.as_release_2:
            batches: Iterable[Passages] = map(Passages, files.read_lines(file, options, options.unit))
        else:
            batches = formats.read_passages(file, options, options.unit, among, can_weigh=True)
        for batch in batches:
            if label and (filled := list(filter(None, batch.texts))):
                labels.add(Labelled(filled, [label] * len(filled), files.name_of(file)))
            yield batch, label
        yield Passages([]), label


def _grouped(batches: Iterable[Labelled], labels: LabelCounts) -> Iterator[_Batch]:
    """Rows of a table, gathered by label so that every later pass works on long runs."""
    groups: dict[str, list[str]] = defaultdict(list)
    size = 0
    for batch in batches:
        labels.add(batch)
        for text, label in zip(batch.texts, batch.labels, strict=True):
            groups[label].append(text)
        if (size := size + sum(map(len, batch.texts))) > _GROUPED_CHARACTERS:
            yield from ((Passages(texts, whole=True), label) for label, texts in groups.items())
            groups, size = defaultdict(list), 0
    yield from ((Passages(texts, whole=True), label) for label, texts in groups.items())


class _Weighted(NamedTuple):
    label: str
    text: str
    weight: float


def _weighted_rows(sources: Sources, options: TrainOptions, labels: LabelCounts) -> Iterator[list[_Weighted]]:
    if sources.texts is not None or options.column is None:
        raise OptionError("--weight-column needs a table, and --column NAME for the field that holds the text.")
    columns = [options.column, str(options.weight_column), *filter(None, [options.label_column])]
    for file, label in _files_of(sources.paths, options):
        name = files.name_of(file)
        with progress.skipping(f"the weights of {name}", options.skip_bad) as skipped:
            for rows in files.read_rows(file, options, columns):
                batch = []
                for row in (row for row in rows if row.values[0]):
                    text, cell, *named = row.values
                    if (weight := _weight(cell)) is None or not all(named):
                        fault = (
                            "the label is empty"
                            if weight is not None
                            else f"the weight {cell[:40]!r} is not a number from 0 up"
                        )
                        refuse_or_skip(f"{name}, line {row.line}: {fault}. Mend it, or add --skip-bad.", skipped)
                    elif weight:
                        text = files.joined_lines(text, " " if options.unit == "line" else "\n")
                        batch.append(_Weighted(label or "".join(named).strip(), text, weight))
                if options.names_labels:
                    labels.add(Labelled([row.text for row in batch], [row.label for row in batch], name))
                yield batch


def _weight(cell: str) -> float | None:
    try:
        weight = float(cell.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", cell) else cell)
    except ValueError:
        return None
    return weight if weight == 0 or 1e-100 < weight < 1e100 else None


def _repeated(batches: Iterable[list[_Weighted]]) -> Iterator[_Batch]:
    """Each record as many times as its weight, scaled so that the total is bounded."""
    with scratch_file() as file:
        plain, weighted, least, whole_numbers = 0, 0.0, math.inf, True
        for batch in filter(None, batches):
            plain += sum(len(row.text) + 1 for row in batch)
            weighted += sum((len(row.text) + 1) * row.weight for row in batch)
            least = min(least, *(row.weight for row in batch))
            whole_numbers &= all(row.weight.is_integer() for row in batch)
            file.write(json.dumps(batch).encode() + b"\n")
        scale = min(1 if whole_numbers else 10 / least, (plain + _MOST_REPEATED_CHARACTERS) / (weighted or 1))
        random, owed = np.random.default_rng(0), 0.5
        file.seek(0)
        for line in file:
            for label, group in groupby(sorted(json.loads(line)), key=lambda row: row[0]):
                _, texts, weights = zip(*group, strict=True)
                # Rounding the running total keeps the share of the many rare records, as rounding each would not.
                totals = owed + np.cumsum(weights) * scale
                counts, owed = np.diff(totals.astype(np.int64), prepend=0), totals[-1] % 1
                order = random.permutation(np.arange(len(texts)).repeat(counts))
                for start in range(0, len(order), _BATCH_TEXTS):
                    yield (
                        Passages([texts[at] for at in order[start : start + _BATCH_TEXTS].tolist()], True),
                        label or None,
                    )


class _Run(NamedTuple):
    """A stretch of the spool with one label, of whole sequences or of plain lines."""

    start: int
    label: str | None
    whole: bool


class Spool:
    def __init__(self, file: IO[bytes], batches: Iterable[_Batch], report: Report, options: TrainOptions) -> None:
        self._file, self._report, self._options = file, report, options
        self.characters = self._plain_bytes = self._plain_lines = self._blocks = 0
        self._has_long_records = self._is_continuous = False
        self._hyphenated: set[str] = set()
        self._runs: list[_Run] = []
        self.example = ""  # the first sequence, once they have been read
        self._has_matches = False
        previous = ""
        for (lines, whole, continuous), label in batches:
            if lines and (not self._runs or self._runs[-1][1:] != (label, whole)):
                self._runs.append(_Run(file.tell(), label, whole))
            # A file's end ends a paragraph, but it is no sign that the corpus has any.
            text = "\n".join([*lines, ""]) or "\n"
            filled = len(lines) - lines.count("")
            if whole and text.count("\n") > len(lines):
                text = "".join(line.replace("\n", _INNER_BREAK) + "\n" for line in lines)
                self._has_long_records = True
            written = file.write(text.encode())
            if not whole:
                if filled < len(lines) or not previous:
                    self._blocks += sum(1 for before, line in pairwise([previous, *lines]) if line and not before)
                previous = lines[-1] if lines else previous
                self._plain_lines += filled
                self._plain_bytes += written
            if options.unwrap:
                self._hyphenated |= hyphenated_words(lines)
            self._is_continuous |= continuous
            self.characters += sum(map(len, lines)) + filled
            report(Preparing("reading", self.characters, None))
        self._bytes = file.tell()

    @property
    def layout(self) -> str:
        """See `CorpusFacts`."""
        if self._options.as_release_2:
            return ""
        return (
            "records" if self._has_long_records and not self._is_continuous else "raw" if self._options.raw else "text"
        )

    def likely_unit(self) -> str:
        return "paragraph" if self._has_long_records or self._is_continuous else self._unit_of_plain_lines()

    def _unit_of_plain_lines(self) -> str:
        """Paragraphs, if empty lines cut the text into many short blocks of several lines."""
        if self._blocks < _FEWEST_PARAGRAPHS:
            return "line"
        # Lines of one short word make a list, whose empty rows are strays unless they come very often.
        longest_block = 8 if self._plain_bytes / self._plain_lines < 12 else 25
        return (
            "paragraph" if 1.5 <= self._plain_lines / self._blocks <= min(longest_block, 2 * self._blocks) else "line"
        )

    def sequences(self, unit: str, stage: str, only: Collection[str | None] | None = None) -> Iterator[Texts]:
        """The corpus's sequences, or those with the labels in `only`."""
        # Records make the unit a paragraph, but a plain list beside them is still a list.
        plain_unit = self._unit_of_plain_lines() if self.layout == "records" and not self._options.unwrap else unit
        done = 0
        for (start, label, whole), (end, *_) in pairwise([*self._runs, (self._bytes, None, False)]):
            if only is not None and label not in only:
                continue
            for texts in files.sequences_of(self._lines(start, end), "line" if whole else plain_unit):
                done += sum(map(len, texts)) + len(texts)
                if kept := self._cleaned([text.replace(_INNER_BREAK, "\n") for text in texts] if whole else texts):
                    self.example = self.example or kept[0]
                    yield Texts(kept, label)
                self._report(Preparing(stage, done, self.characters))
        if not self.example:
            raise CharlmError("--strip leaves nothing of the text. Give a pattern that matches less.")

    def _cleaned(self, texts: list[str]) -> list[str]:
        options = self._options
        if options.strip:
            stripped = [strip_matches(text, options.strip) for text in texts]
            self._has_matches |= stripped != texts
            texts = list(filter(None, stripped))
        if options.unwrap and not options.as_release_2:
            texts = [dehyphenate(text, self._hyphenated) for text in texts]
        return list(map(unwrap, texts)) if options.unwrap else texts

    def survey(self, unit: str) -> "Survey":
        counts: Counter[str | None] = Counter()
        characters, longest, digest = 0, 0, hashlib.sha256()
        for texts, label in self.sequences(unit, "checking"):
            counts[label] += len(texts)
            characters += sum(map(len, texts)) + len(texts)
            longest = max(longest, *map(len, texts))
            digest.update((f"\0{label}\0" if label else "\0").join([*texts, ""]).encode())
        if self._options.strip and not self._has_matches:
            progress.note("strip", "--strip matches nothing in the corpus. Compare it with the example below.")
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
