"""Labelled text: two columns of a table, a file or a folder for each label, or fastText's lines."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from charlm import limits
from charlm.errors import CharlmError, OptionError
from charlm.options import option
from charlm.text import compression, files, progress
from charlm.text.cleaning import check_listed, clean_all, normalize
from charlm.text.files import PathLike, Reading
from charlm.text.tables import Row

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)\s*")
_BATCH_TEXTS = 4096
_FEWEST_TO_BE_IDS, _SHARE_OF_IDS = 10, 0.8


@dataclass(frozen=True, kw_only=True)
class LabelledReading(Reading):
    label_column: str | None = option(
        None, "The field that holds each text's label, or each token's tag.", metavar="NAME"
    )
    label_by_file: bool = option(
        False, "The label is the file's stem or, in a folder of folders, the subfolder's name."
    )
    drop_labels: bool = option(False, "With train --init: give up the model's labels that the corpus lacks.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_column is not None and self.label_by_file:
            raise OptionError("Give --label-column or --label-by-file, not both.")

    @property
    def names_labels(self) -> bool:
        return self.label_column is not None or self.label_by_file


class Labelled(NamedTuple):
    """A batch of texts in the standard form, none of them empty."""

    texts: list[str]
    labels: list[str]
    source: str
    lines: Sequence[int] = ()  # where the form gives each text a label of its own

    def where(self, index: int) -> str:
        return f"{self.source}, line {self.lines[index]}" if self.lines else self.source


def read_labelled(paths: Iterable[PathLike], reading: LabelledReading, unit: str = "line") -> Iterator[Labelled]:
    """The texts of files and folders, in batches that are never empty. With no flag, the lines are fastText's."""
    if reading.label_by_file:
        for file, label in labelled_files(paths):
            for texts in files.read_sequences(file, reading, unit):
                yield Labelled(texts, [label] * len(texts), files.name_of(file))
        return
    for path in paths:
        for file in files.files_in(path):
            is_table = reading.column is not None or reading.label_column is not None
            yield from _table_rows(file, reading, unit) if is_table else _fasttext_lines(file, reading)


def labelled_files(paths: Iterable[PathLike]) -> Iterator[tuple[PathLike, str]]:
    """Each file, with the label that --label-by-file gives it."""
    for path in paths:
        if os.fspath(path) == files.STDIN:
            raise OptionError("--label-by-file needs files, for stdin has no name. Or pipe in a table.")
        for file in files.files_in(path):
            *folders, _ = Path(file).relative_to(path).parts or [""]
            plain = Path(file).with_suffix("") if Path(file).suffix.lower() in compression.SUFFIXES else Path(file)
            name = folders[0] if folders else plain.stem
            yield file, _as_label(name, f"The name of {files.name_of(file)}")


def labelled_lists(texts: Iterable[str], labels: Iterable[str]) -> Iterator[Labelled]:
    """Python's `texts=` and `labels=`, in batches that are never empty."""
    check_listed(texts)
    check_listed(labels)
    ended: Any = object()
    pairs = enumerate(zip_longest(texts, labels, fillvalue=ended))
    while chunk := list(islice(pairs, _BATCH_TEXTS)):
        batch = Labelled([], [], "labels=")
        for index, (text, label) in chunk:
            if text is ended or label is ended:
                shorter = "texts" if text is ended else "labels"
                raise CharlmError(f"{shorter} ends first, after {index:,}. Give one label for each text.")
            if text := clean_all([text], index)[0]:
                batch.texts.append(text)
                batch.labels.append(_as_label(label, f"labels[{index}]"))
        if batch.texts:
            yield batch


class LabelCounts:
    """Counts a corpus's labels as it is read, and refuses those that nothing could be learnt from."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._first_seen: dict[str, str] = {}

    def add(self, batch: Labelled) -> None:
        for index, label in enumerate(batch.labels):
            self.counts[label] += 1
            if label not in self._first_seen:
                self._first_seen[label] = batch.where(index)
                if len(self.counts) > limits.LABELS:
                    self._refuse_ids()
                    raise CharlmError(
                        f"{batch.where(index)}: {quoted([label])} is over the limit of {limits.LABELS:,} labels. "
                        "Merge or drop the rare ones."
                    )

    def finish(self, known: Iterable[str] = ()) -> list[str]:
        """Check the whole corpus, and return the notes on it. `known` are the labels of a model that trains on."""
        if not self.counts:
            raise CharlmError("The corpus is empty, or only whitespace. Give a file with labelled text in it.")
        labels = list(dict.fromkeys([*known, *self.counts]))
        if len(labels) == 1:
            raise CharlmError(
                f"{self._first_seen[labels[0]]}: every text from here on has the one label {quoted(labels)}. "
                "Add texts with another label, or check --label-column or --label-by-file."
            )
        if len(labels) > limits.LABELS:
            raise CharlmError(f"With the model's own, there are over {limits.LABELS:,} labels. Drop the rare ones.")
        self._refuse_ids()
        spellings = defaultdict(list)
        for label in labels:
            spellings[label.strip().casefold()].append(label)
        alike = [group for group in spellings.values() if len(group) > 1]
        notes = [
            f"The labels {quoted(group)} differ only by letter case or outer spaces, and are kept apart "
            f"({self._first_seen.get(group[-1], 'in the model')}). If they are one label, write them alike."
            for group in alike[:3]
        ]
        return notes + ([f"So do {len(alike) - 3:,} more groups of labels."] if len(alike) > 3 else [])

    def _refuse_ids(self) -> None:
        texts = self.counts.total()
        if texts >= _FEWEST_TO_BE_IDS and len(self.counts) > _SHARE_OF_IDS * texts:
            first = next(iter(self.counts))
            raise CharlmError(
                f"{self._first_seen[first]}: {texts:,} texts have {len(self.counts):,} distinct labels "
                f"({quoted(islice(self.counts, 3))}, ...), so these look like ids. Name the labels' column with "
                "--label-column, or give --label-by-file a folder that holds a subfolder for each label."
            )


def _table_rows(file: PathLike, reading: LabelledReading, unit: str) -> Iterator[Labelled]:
    if reading.column is None:
        raise OptionError("--label-column needs --column NAME, the field that holds the text.")
    if reading.label_column is None:
        raise OptionError("--column needs --label-column NAME, the field that holds the label, or --label-by-file.")
    if reading.column.strip() == reading.label_column.strip():
        raise OptionError("--column and --label-column name the same field. Name the text's and the label's.")
    joint, source = "\n" if unit == "paragraph" else " ", files.name_of(file)
    with progress.skipping(f"the labels of {source}", reading.skip_bad) as skipped:
        for rows in files.read_rows(file, reading, [reading.column, reading.label_column]):
            for row in (row for row in rows if row.values[0] and not row.values[1]):
                refusal = CharlmError(
                    f"{source}, line {row.line}: the row has text but no label in {reading.label_column!r}. "
                    "Fill it in, remove the row, or pass over such rows with --skip-bad."
                )
                if skipped is None:
                    raise refusal
                skipped.add(refusal)
            if rows := [row for row in rows if all(row.values)]:
                texts = [files.joined_lines(row.values[0], joint) for row in rows]
                yield Labelled(texts, [_label_of(row) for row in rows], source, [row.line for row in rows])


def _label_of(row: Row) -> str:
    """The label with the spaces at its end, which a clean value has lost."""
    label: str = row.values[1]
    asked_for = (cell for place, cell in enumerate(row.cells) if place not in row.other_names)
    written = (normalize(cell) for cell in asked_for if isinstance(cell, str))
    return next((cell for cell in written if cell.rstrip(" \t\xa0\u3000") == label), label)


def _fasttext_lines(file: PathLike, reading: Reading) -> Iterator[Labelled]:
    for lines in files.parse_lines(file, reading, _fasttext_line):
        if with_text := [line for line in lines if line[0]]:
            texts, labels, numbers = map(list, zip(*with_text, strict=True))
            yield Labelled(texts, labels, files.name_of(file), numbers)


def _fasttext_line(line: str, number: int) -> tuple[str, str, int]:
    line = normalize(line)
    labels = list(dict.fromkeys(filter(None, _FASTTEXT_LABEL.findall(line))))
    text = _FASTTEXT_LABEL.sub("", line).strip()
    if len(labels) > 1:
        raise CharlmError(
            f"several labels ({quoted(labels[:5])}), but a text takes one. "
            "Keep one, or train a classifier for each label."
        )
    if text and not labels:
        raise CharlmError(
            "text with no label. Start each line with __label__NAME; for a table, add --column TEXT --label-column "
            "LABEL; for a file for each label, add --label-by-file."
        )
    return text, "".join(labels), number


def _as_label(label: object, what: str) -> str:
    if not isinstance(label, str):
        raise CharlmError(f"{what} is {label!r:.40}, but a label is a string. Convert it with str().")
    if not label.strip():
        raise CharlmError(f"{what} is empty, so its text has no label. Give it one.")
    if any("\ud800" <= character <= "\udfff" for character in label):
        raise CharlmError(f"{what} is not valid Unicode, so it cannot be a label. Rename it.")
    return normalize(label)


def quoted(labels: Iterable[str], most: int = 5) -> str:
    shown = [repr(label[:40]) for label in islice(labels, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))
