"""Reading labelled text: two columns of a table, a file or a folder for each label, or fastText's lines."""

import ast
import json
import os
import re
import shlex
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from charlm.errors import CharlmError, OptionError
from charlm.options import option
from charlm.text import compression, files, json_fields, progress
from charlm.text.cleaning import normalize
from charlm.text.examples import Header, paired, parsed
from charlm.text.files import PathLike, Reading
from charlm.text.labels import (
    JOINT,
    MISSING,
    NUMBER,
    PYTHON_SOURCE,
    Labelled,
    LabelSpellings,
    answer_of,
    as_label,
    labels_in,
    spaced,
)
from charlm.text.records import listed, refuse_or_skip
from charlm.text.tables import Row

_PREFIX = "__label__"
_FASTTEXT_LABEL = re.compile(rf'(?:^|[,;|]|(?<=[\s,;|]))"?{_PREFIX}([^\s,;|"]*)"?[,;|]?\s*')
_MISSING_NUMBERS = ("NA", "None", "?", ".", "-")  # among words, these may be real labels
_ZEROS_AND_ONES = {"0", "1", "0.0", "1.0", "true", "false"}
_NOT_A_LABEL_FILE = re.compile(r"(?i:read_?me)|LICEN[CS]E|COPYING|NOTICE|CITATION|CHANGELOG")
_TRAINING_PARTS, _OTHER_PARTS = ("train", "training"), ("valid", "validation", "val", "dev", "test", "testing", "eval")
_BATCH_TEXTS = 4096
_MOST_UNLABELLED = 10_000  # lines before the first label of a file of fastText's
_FEWEST_DOCUMENTS = 3  # with fewer files, holding one out would cost a label half of its text
_TAKES_ONE = "This model gives a text one label. For any number of them, train with --task classifier on such text."
_INDICATORS = "has a 0 or 1 for each label (one-hot). List the names of the labels that apply instead."


@dataclass(frozen=True, kw_only=True)
class LabelledReading(Reading):
    label_column: str | None = option(
        None, "The field that holds each text's label, or each token's tag.", metavar="NAME"
    )
    label_by_file: bool = option(
        False, "The label is the file's stem or, in a folder of folders, the subfolder's name."
    )
    label_separator: str | None = option(
        None, "For a classifier: a cell holds any number of labels, with this between them.", metavar="TEXT"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_column is not None and self.label_by_file:
            raise OptionError("Give --label-column or --label-by-file, not both.")
        if self.label_separator == "":
            raise OptionError("--label-separator is empty. Give the text between two labels, such as '|'.")

    @property
    def names_labels(self) -> bool:
        return self.label_column is not None or self.label_by_file


class _Example(NamedTuple):
    text: str
    answer: str
    line: int


def read_labelled(
    paths: Iterable[PathLike], reading: LabelledReading, unit: str = "line", may_be_several: bool = False
) -> Iterator[Labelled]:
    """The texts of files and folders, in batches that are never empty. With no flag, the lines are fastText's.

    Each has one label, unless `reading` has a separator, or else they `may_be_several` and some text has several.
    """
    if reading.label_by_file:
        return _by_file(labelled_files(paths), reading, unit)
    found = chain.from_iterable(map(files.files_in, paths))
    read = _fasttext_lines if reading.column is None and reading.label_column is None else _table_rows
    batches = ((file, rows) for file in found for rows in read(_unless_yaml(file), reading, unit))
    return _checked(batches, reading, may_be_several)


def _checked(
    batches: Iterable[tuple[PathLike, list[_Example]]], reading: LabelledReading, may_be_several: bool
) -> Iterator[Labelled]:
    """Whether a text with no label is a mistake depends on the rest of the corpus, so its batch may have to wait."""
    spellings, is_several = LabelSpellings(), reading.label_separator is not None
    waiting: deque[tuple[PathLike, list[_Example]]] = deque()

    def released() -> Iterator[Labelled]:
        while waiting:
            file, rows = waiting.popleft()
            name = files.name_of(file)
            if not is_several:
                for row in (row for row in rows if not row.answer or JOINT in row.answer):
                    refuse_or_skip(f"{name}, line {row.line}: {_not_one_label(row, file, reading)}", skipped)
                rows = [row for row in rows if row.answer and JOINT not in row.answer]
            if rows:
                texts, answers, lines = map(list, zip(*rows, strict=True))
                yield Labelled(texts, spellings.of(answers), name, lines)

    with progress.skipping("the labels", reading.skip_bad) as skipped:
        for file, rows in batches:
            waiting.append((file, rows))
            is_several = is_several or (may_be_several and any(JOINT in row.answer for row in rows))
            if is_several or not may_be_several or all(row.answer for row in waiting[0][1]):
                yield from released()
        yield from released()


def labelled_files(paths: Iterable[PathLike]) -> list[tuple[PathLike, str]]:
    """Each file, with the label that --label-by-file gives it."""
    named: list[tuple[PathLike, str]] = []
    for path in paths:
        if os.fspath(path) == files.STDIN:
            raise OptionError("--label-by-file needs files, for stdin has no name. Or pipe in a table.")
        found = files.files_in(path)
        if found == [path]:
            named.append((path, _stem(path)))
            continue
        found = [file for file in found if not _NOT_A_LABEL_FILE.fullmatch(Path(file).name.partition(".")[0])]
        inner = [Path(file).absolute().relative_to(Path(path).absolute()) for file in found]
        _check_layout(Path(path), inner)
        names = (each.parts[0] if each.parent.name else _stem(each) for each in inner)
        named += zip(found, names, strict=True)
    labels = LabelSpellings().of([as_label(name, f"The name of {files.name_of(file)}") for file, name in named])
    return [(file, label) for (file, _), label in zip(named, labels, strict=True)]


def labelled_lists(
    texts: Iterable[str], labels: Iterable[Any], separator: str | None = None, may_be_several: bool = False
) -> Iterator[Labelled]:
    """Python's `texts=` and `labels=`, in batches that are never empty. A text's several labels are a list."""

    def answer(given: Any, what: str) -> str:
        if separator is not None and isinstance(given, str):
            given = filter(str.strip, given.split(separator))
        if isinstance(given, str | bytes) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
            return as_label(given, what)
        own = [as_label(label, what) for label in given]
        if len(own) != 1 and separator is None and not may_be_several:
            raise CharlmError(f"{what} holds {len(own)} labels. {_TAKES_ONE}")
        if _are_indicators(own):
            raise CharlmError(f"{what} {_INDICATORS}")
        return answer_of(own)

    spellings = LabelSpellings()
    examples = (
        (bare, answer(label, f"labels[{index}]"), index + 1)
        for index, text, label in paired(texts, labels, "labels")
        if (bare := without_labels(text))
    )
    while batch := list(islice(examples, _BATCH_TEXTS)):
        own_texts, answers, places = map(list, zip(*batch, strict=True))
        yield Labelled(own_texts, spellings.of(answers), PYTHON_SOURCE, places)


def without_labels(text: str) -> str:
    """A text without fastText's labels, which would give its answer away."""
    if _PREFIX not in text:
        return text
    bare = _FASTTEXT_LABEL.sub("", text).strip()
    is_csv_field = re.search(rf'{_PREFIX}[^\s,]*,"|","?{_PREFIX}', text) and bare[:1] == bare[-1:] == '"'
    return bare[1:-1].replace('""', '"') if is_csv_field else bare


def _by_file(named: list[tuple[PathLike, str]], reading: Reading, unit: str) -> Iterator[Labelled]:
    files_of = Counter(label for _, label in named)
    for file, label in named:
        for batch in _numbered_sequences(_unless_yaml(file), reading, unit):
            if found := [(bare, line) for text, line in batch if (bare := without_labels(text))]:
                texts, lines = map(list, zip(*found, strict=True))
                is_document = files_of[label] >= _FEWEST_DOCUMENTS
                yield Labelled(texts, [label] * len(texts), files.name_of(file), lines, is_document)


def _numbered_sequences(file: PathLike, reading: Reading, unit: str) -> Iterator[list[tuple[str, int]]]:
    """A file's records, lines or paragraphs, each with the line where it starts."""
    if reading.column is not None:
        for records in files.read_records(file, reading, unit):
            pairs = zip(records.texts, records.rows, strict=True)
            yield [(re.sub("\n+", "\n", text), row.line) for text, row in pairs]
        return
    starts: deque[int] = deque()
    previous = ""

    def line_of(line: str, number: int) -> str:
        nonlocal previous
        if (line := normalize(line).rstrip()) and not (previous and unit == "paragraph"):
            starts.append(number)
        return (previous := line)

    for texts in files.sequences_of(files.parse_lines(file, reading, line_of), unit):
        yield [(text, starts.popleft()) for text in texts]


def _stem(file: PathLike) -> str:
    path = Path(file)
    return (path.with_suffix("") if path.suffix.lower() in compression.SUFFIXES else path).stem


def _check_layout(folder: Path, inner: list[Path]) -> None:
    """Refuse a folder whose top level holds anything but labels."""
    folders = {file.parts[0].lower(): folder / file.parts[0] for file in inner if file.parent.name}
    loose = {_stem(file).lower(): folder / file for file in inner if not file.parent.name}
    entries = loose | folders
    training, other = (
        next((entries[name] for name in names if name in entries), None) for names in (_TRAINING_PARTS, _OTHER_PARTS)
    )
    is_nested = bool(training) and any(folder / file.parts[0] == training and len(file.parts) > 2 for file in inner)
    if training and (other or (is_nested and len(folders) == 1)):
        fix = "Make a file or a folder for each label, or leave --label-by-file out and name one of these files."
        if training.is_dir():
            first, second = (shlex.quote(str(path)) for path in (training, other or training))
            fix = (
                f"Name one part: `charlm train {first} --label-by-file --task classifier`, "
                f"and then `charlm evaluate {second} --label-by-file`."
            )
        raise CharlmError(f"{folder} is split into parts such as {training.name!r}, which are not labels. {fix}")
    if folders and loose:
        raise CharlmError(
            f"{folder} has a subfolder for each label, but {next(iter(loose.values()))} is in none of them. "
            f"Move each such file into its label's subfolder, or out of {folder}."
        )


def _unless_yaml(file: PathLike) -> PathLike:
    if Path(file).suffix.lower() in (".yml", ".yaml"):
        raise CharlmError(
            f"{files.name_of(file)} is YAML, such as Rasa's training data, which charlm does not read. Write each "
            "example on a line of a text file, as `__label__INTENT text`."
        )
    return file


def _table_rows(file: PathLike, reading: LabelledReading, unit: str) -> Iterator[list[_Example]]:
    if reading.column is None:
        raise OptionError("--label-column needs --column NAME, the field that holds the text.")
    if reading.label_column is None:
        raise OptionError("--column needs --label-column NAME, the field that holds the label, or --label-by-file.")
    if reading.column.strip() == reading.label_column.strip():
        raise OptionError("--column and --label-column name the same field. Name the text's and the label's.")
    columns, joint = [reading.column, reading.label_column], "\n" if unit == "paragraph" else " "
    header, seen = Header(columns), set[str]()

    def example(row: Row) -> _Example | None:
        if not (text := without_labels(files.joined_lines(row.values[0], joint))):
            return None
        labels = _labels_in_cell(row.values[1], columns[1], reading.label_separator)
        if header.matches([text, " ".join(labels)]):
            return None
        for label in labels:
            is_no_number = label in _MISSING_NUMBERS and len(seen) > 1 and all(map(NUMBER.fullmatch, seen))
            if is_no_number or (label not in seen and MISSING.fullmatch(label)):
                raise CharlmError(_no_label_in(columns[1], f", only the missing value {label!r}"))
            seen.add(label)
        return _Example(text, answer_of(labels), row.line)

    return parsed(files.read_rows(file, reading, columns, as_is=columns[1:]), example, file, reading)


def _labels_in_cell(cell: Any, column: str, separator: str | None) -> list[str]:
    # A list, as pandas writes one into a CSV. One of numbers could also be the name of a range.
    if isinstance(cell, str) and cell.startswith(("['", '["', "[]") if separator in (None, JOINT) else "["):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = ast.literal_eval(cell)
    if isinstance(cell, list):
        labels = [json_fields.text_of(item, column) for item in cell]
        if _are_indicators(labels):
            raise CharlmError(f"{column!r} {_INDICATORS}")
    else:
        text = json_fields.text_of(cell, column)
        labels = [text] if separator is None else text.split(separator)
    return list(filter(None, map(spaced, labels)))


def _are_indicators(labels: Sequence[str]) -> bool:
    return len(set(labels)) < len(labels) and {label.lower() for label in labels} <= _ZEROS_AND_ONES


def _fasttext_lines(file: PathLike, reading: LabelledReading, unit: str) -> Iterator[list[_Example]]:
    def example(line: str, number: int) -> _Example:
        line = normalize(line).strip()
        return _Example(without_labels(line), answer_of(map(spaced, _FASTTEXT_LABEL.findall(line))), number)

    batches = ([row for row in rows if row.text] for rows in files.parse_lines(file, reading, example))
    opening: list[_Example] = []
    for rows in batches:
        opening += rows
        if any(row.answer for row in rows) or len(opening) > _MOST_UNLABELLED:
            break
    if opening and not (reading.skip_bad or any(row.answer for row in opening)):
        raise CharlmError(f"{files.name_of(file)}, line {opening[0].line}: {_not_one_label(opening[0], file, reading)}")
    return chain([opening], batches)


def _not_one_label(row: _Example, file: PathLike, reading: LabelledReading) -> str:
    if row.answer:
        return f"several labels ({listed(labels_in(row.answer))}). {_TAKES_ONE}"
    if reading.label_column is None:
        return f"text with no label. {_advice(row.text, file, reading, row.line)}"
    return f"{_no_label_in(reading.label_column)} If a text may have any number of labels, add --label-separator."


def _no_label_in(column: str, detail: str = "") -> str:
    return (
        f"the row has text but no label in {column!r}{detail}. "
        "Fill it in, remove the row, or pass over such rows with --skip-bad."
    )


def _advice(line: str, file: PathLike, reading: Reading, number: int) -> str:
    if re.match(r"version: ['\"]?\d|nlu:$|- intent: ", line):
        return "This looks like Rasa's YAML, which charlm does not read. Write each example as `__label__INTENT text`."
    if number == 1 and files.can_reread(file):
        with suppress(CharlmError, ValueError, RecursionError):
            text, label = map(shlex.quote, _likely_columns(file, Reading(encoding=reading.encoding)))
            return f"This looks like a table, so name its columns: --column {text} --label-column {label}"
    return (
        "Start each line with __label__NAME; for a table, add --column TEXT --label-column LABEL; "
        "for a file for each label, add --label-by-file."
    )


def _likely_columns(file: PathLike, reading: Reading) -> tuple[str, str]:
    """The column with the longest values, and the one with the fewest distinct ones. A ValueError if there are none."""
    lines = next(files.read_raw_lines(file, reading))
    if lines[0].startswith("{"):
        records = [json_fields.as_object(json.loads(line)) for line in lines if line.strip()]
        columns = {name: [str(record.get(name)) for record in records] for name in records[0]}
    else:
        cells = zip(*(row.cells for row in next(files.read_rows(file, reading, ["1"]), [])), strict=False)
        columns = {str(number): list(map(str, values)) for number, values in enumerate(cells, 1)}
    text = max(columns, key=lambda name: sum(map(len, columns[name])))
    kinds = {name: len(set(values)) for name, values in columns.items() if name != text}
    few = [name for name in kinds if 2 * kinds[name] <= len(columns[name])]
    label = min(few, key=lambda name: (kinds[name] < 2, kinds[name]))
    has_header = label.isdecimal() and columns[label].count(columns[label][0]) == 1 and " " not in columns[text][0]
    return (columns[text][0], columns[label][0]) if has_header else (text, label)
