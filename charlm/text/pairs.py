"""Pairs of a source and a target: from lines with a tab, a table, a pronouncing dictionary, or two parallel files."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple, TypeAlias

from charlm import limits
from charlm.errors import CharlmError, OptionError
from charlm.options import option
from charlm.text import files
from charlm.text.cleaning import clean_all, normalize
from charlm.text.columns import plain_suffix
from charlm.text.examples import Header, paired, parsed
from charlm.text.files import PathLike, Reading
from charlm.text.records import FENCE
from charlm.text.tables import NUMBER, Row, csv_rows

Pair: TypeAlias = tuple[str, str]
_Entry: TypeAlias = tuple[str, str, float | None]  # a pair, and any probability that its lexicon gives it

_QUOTED = re.compile('"((?:[^"]|"")*)"')
_FEATURES = re.compile(r"[A-Z][\w.=]*([;|][^\s;|]+)+")  # as UniMorph and CoNLL-U write them
# A headword, the number of its variant, Kaldi's probabilities, the phones, and a comment.
_ENTRY = re.compile(r"(\S+?)(?:\(\d+\))?\s+(?:\d\.\d+ +)*([^\t]+?)(?: +#.*)?")
# An entry with its probability: between tabs and before any of MFA's for silences, or between spaces as in Kaldi.
_PROBABILITY = r"([01]|[01]?[.,]\d+|\d(?:\.\d+)?[eE][-+]?\d+)"
_TABBED_WEIGHT = re.compile(rf'([^\t]+)\t"?{_PROBABILITY}"?(?:\t"?[\d.,]+"?)*\t([^\t]+)')
_SPACED_WEIGHT = re.compile(rf"(\S+)\s+{_PROBABILITY}(?: +\d\.\d+)*\s+([^\t]+)")
_WEIGHTED_HEADER = re.compile(r'[^\t]+\t"?(prob|probability|weight)"?\t[^\t]+', re.IGNORECASE)
_LEAST_PROBABILITY = 1e-9  # stands for zero, which has no logarithm
_COMMENT = re.compile(r";;;|#+(\s|$)")
_COLUMN_FLAGS = ("--column", "--target-column", "--feature-column")
_LONGEST_MEAN_PHONE, _MOST_PHONES = 2.6, 300


@dataclass(frozen=True, kw_only=True)
class SourceReading(Reading):
    feature_column: str | None = option(
        None, "For a translator: a field with more source symbols, such as N;DAT;SG.", metavar="NAME"
    )

    def source_columns(self) -> list[str]:
        """With a numbered column of features, the source is by default in the first of the others."""
        if self.column is None and not (self.feature_column or "").isdecimal():
            raise OptionError("Name the field that holds the source too, with --column SOURCE.")
        source = self.column or ("2" if self.feature_column == "1" else "1")
        return [source] if self.feature_column is None else [source, self.feature_column]


@dataclass(frozen=True, kw_only=True)
class PairReading(SourceReading):
    target_column: str | None = option(
        None, "For a translator: the field that holds the target. --column holds the source.", metavar="NAME"
    )
    target_file: str | None = option(
        None, "For a translator: the targets, line by line beside the sources.", metavar="FILE", parse=os.fspath
    )


class _Line(NamedTuple):
    line: int
    text: str


def read_pairs(paths: Iterable[PathLike], reading: PairReading) -> Iterator[list[Pair]]:
    """The pairs of files and folders, in batches. Neither side is empty. A source's features follow it after a tab."""
    found = list(chain.from_iterable(map(files.files_in, paths)))
    is_table = (reading.column, reading.target_column, reading.feature_column) != (None, None, None)
    if reading.target_file is not None:
        if len(found) != 1 or is_table:
            raise OptionError("--target-file goes with one file of sources, one on each line, and with no columns.")
        return _parallel_lines(found[0], reading.target_file, reading)
    return chain.from_iterable((_table_rows if is_table else _lines)(file, reading) for file in found)


def read_lexicon(
    path: PathLike, reading: Reading, columns: Sequence[str], has_features: bool
) -> dict[str, dict[str, float]]:
    """Each source's targets and their log probabilities, the likeliest first. With none given, they share equally."""
    reading = Reading(encoding=reading.encoding, encoding_errors=reading.encoding_errors, skip_bad=reading.skip_bad)
    entries: dict[str, dict[str, float | None]] = {}
    for file in files.files_in(path):
        for source, target, prob in chain.from_iterable(_entries(file, reading, columns, has_features)):
            entries.setdefault(source, {}).setdefault(target, prob)
    if not entries:
        raise CharlmError(f"{files.name_of(path)} is empty, or only whitespace. Give --lexicon a file of pairs.")
    return {source: _ranked(targets) for source, targets in entries.items()}


def _ranked(targets: dict[str, float | None]) -> dict[str, float]:
    log_probs = {target: math.log(prob or 1 / len(targets)) for target, prob in targets.items()}
    return dict(sorted(log_probs.items(), key=lambda item: -item[1]))


def _entries(file: PathLike, reading: Reading, columns: Sequence[str], has_features: bool) -> Iterator[list[_Entry]]:
    """`columns` are those of the source, the target and any features. Without them, the first lines show the layout."""
    if not columns:
        batches, name = _numbered_lines(file, reading), files.name_of(file)
        first = next(batches, [])
        sample = [line.text for line in first if not (_COMMENT.match(line.text) or FENCE.fullmatch(line.text))]
        delimiter = _delimiter_of(sample, name)
        if (likely := _table_columns(sample, delimiter)) is None:
            return parsed(chain([first], batches), _entry_parser(sample, delimiter), file, reading)
        if len(columns := likely) != 2 + has_features or not files.can_reread(file):
            raise CharlmError(f"{name} is a table. Name its columns with --lexicon-columns SOURCE,TARGET.")
    named: dict[str, Any] = dict(zip(("column", "target_column", "feature_column"), columns, strict=False))
    return ([(*pair, None) for pair in batch] for batch in _table_rows(file, PairReading(**asdict(reading) | named)))


def _delimiter_of(lines: Sequence[str], name: str) -> str | None:
    """That of a CSV, which ends the first cell of most lines. Unless the file's name says so, that cell is one word."""
    bare = r"[^,;|]*" if plain_suffix(name) == ".csv" else r"[^\s,;|]+"
    found = [match[1] for line in lines if (match := re.fullmatch(rf'(?:"[^\t]*?"|{bare})([,;|])[^\t]*', line))]
    return mode(found) if 2 * len(found) > len(lines) else None


def _tabbed(line: str, delimiter: str | None) -> str:
    return "\t".join(next(csv_rows([line], delimiter, skipinitialspace=True))) if delimiter else line


def _table_columns(lines: Sequence[str], delimiter: str | None) -> list[str] | None:
    """The columns that could hold a lexicon's pairs, or None if each line is an entry."""
    if lines and re.match(r'\[?\s*(\{"|\{?$)', lines[0]):
        return list(dict.fromkeys(re.findall(r'"([^"]*)"\s*:', "".join(lines))))
    rows = [_tabbed(line, delimiter) for line in lines]
    wide = [row for row in rows if len(_fields(row)) > 2 and not _TABBED_WEIGHT.fullmatch(row)]
    if 2 * len(wide) <= len(rows):
        return None
    return _likely_columns(wide[-1]) if len(_likely_columns(wide[-1])) == len(_fields(wide[-1])) else []


def _entry_parser(lines: Sequence[str], delimiter: str | None) -> Callable[[_Line], _Entry | None]:
    sample = [_tabbed(line, delimiter) for line in lines]
    is_spaced = all(map(_SPACED_WEIGHT.fullmatch, sample)) and not any(map(_TABBED_WEIGHT.fullmatch, sample))
    weighted = _SPACED_WEIGHT if is_spaced else _TABBED_WEIGHT
    parser = _LineParser([weighted.sub(r"\1\t\3", line) for line in sample], spaces_separate=True)

    def entry(line: _Line) -> _Entry | None:
        text, prob = _tabbed(line.text, delimiter), None
        if match := weighted.fullmatch(text):
            text, prob = f"{match[1]}\t{match[3]}", min(float(match[2].replace(",", ".")), 1) or _LEAST_PROBABILITY
        pair = None if _WEIGHTED_HEADER.fullmatch(text) else parser.pair(_Line(line.line, text))
        return (*pair, prob) if pair else None

    return entry


def targets_beside(sources: PathLike, target_file: str) -> str | None:
    """The targets of a second file of sources, if they are named alike: dev.fr for dev.en, as for train.fr."""
    sibling = Path(sources).with_suffix(Path(target_file).suffix) if Path(sources).name else Path(sources)
    return str(sibling) if sibling != Path(sources) and sibling.is_file() else None


def listed_pairs(texts: Iterable[str], targets: Iterable[str]) -> Iterator[Pair]:
    """Python's `texts=` and `targets=`."""
    for index, text, target in paired(texts, targets, "targets"):
        target = clean_all([target], index)[0]
        try:
            if pair := _pair(text, target):
                yield pair
        except CharlmError as error:
            raise CharlmError(f"At position {index}, counting from 0: {error}") from None


def with_features(source: str, features: str = "") -> str:
    return f"{source}\t{' '.join(features.split())}" if source and features else source


def length_fault(text: str, side: str) -> str | None:
    if len(text) <= limits.SOURCE_CHARACTERS:
        return None
    return (
        f"the {side} has {len(text):,} characters, over the limit of {limits.SOURCE_CHARACTERS:,}. "
        "Split it into sentences."
    )


def _numbered_lines(file: PathLike, reading: Reading) -> Iterator[list[_Line]]:
    """Those that are not empty."""
    batches = files.parse_lines(file, reading, lambda line, number: _Line(number, normalize(line).rstrip()))
    return filter(None, ([line for line in batch if line.text] for batch in batches))


def _lines(file: PathLike, reading: Reading) -> Iterator[list[Pair]]:
    """The first lines show the layout."""
    batches = _numbered_lines(file, reading)
    first = next(batches, [])
    sample = [line for line in first if not _COMMENT.match(line.text)]
    wide = [line for line in sample if len(_fields(line.text)) > 2]
    if 2 * len(wide) > len(sample):
        columns = _likely_columns(wide[-1].text)
        raise CharlmError(
            f"{files.name_of(file)}, line {wide[0].line}: {len(_fields(wide[0].text))} fields, but a pair is "
            f"source<TAB>target. Name the columns: {' '.join(map('{} {}'.format, _COLUMN_FLAGS, columns))}"
        )
    return parsed(chain([first], batches), _LineParser([line.text for line in sample]).pair, file, reading)


class _LineParser:
    """A quote is text, unless a spreadsheet added it: around every field of the file, or around a doubled quote."""

    def __init__(self, sample: Sequence[str], spaces_separate: bool = False) -> None:
        """With `spaces_separate`, a file without tabs is a lexicon whatever its targets look like."""
        self._has_tabs = 2 * sum("\t" in line for line in sample) >= len(sample)
        self._is_lexicon = (spaces_separate and not self._has_tabs) or _is_lexicon(sample)
        self._all_are_quoted, self._header = True, Header()

    def pair(self, line: _Line) -> Pair | None:
        fields = _fields(line.text)
        if len(fields) == 1 and (line.text.startswith("```") or (self._is_lexicon and _COMMENT.match(line.text))):
            return None
        if self._is_lexicon and (entry := _ENTRY.fullmatch(line.text)):
            fields = [re.sub(r"(?<=.)\(\d\)$", "", fields[0]), *fields[1:]] if self._has_tabs else [*entry.groups()]
        if len(fields) == 1 and not self._has_tabs and not self._is_lexicon:
            raise CharlmError(
                "no tab, but a pair is source<TAB>target. If the targets are in another file, add --target-file FILE. "
                "For a CSV or JSON file, add --column SOURCE --target-column TARGET, by name or by number."
            )
        if len(fields) != 2:
            fault = f"{len(fields)} fields" if fields[1:] else "no tab, or the target is empty"
            raise CharlmError(f"{fault}. A pair is source<TAB>target. Mend the line, or pass over it with --skip-bad.")
        self._all_are_quoted &= all(_QUOTED.fullmatch(field) for field in fields if field)
        sides = list(map(self._unquoted, fields))
        return None if self._header.matches(sides) else _pair(*sides)

    def _unquoted(self, field: str) -> str:
        quoted = _QUOTED.fullmatch(field)
        return quoted[1].replace('""', '"') if quoted and (self._all_are_quoted or '""' in quoted[1]) else field


def _fields(line: str) -> list[str]:
    source, *rest = line.split("\t")
    return [source, *(field for field in rest if field.strip())]


def _is_lexicon(lines: Sequence[str]) -> bool:
    """Whether each line is a word and then its phones: short symbols from a small set, which prose is not."""
    entries = [entry for line in lines if (entry := _ENTRY.fullmatch(line))]
    phones = [phone for entry in entries for phone in entry[2].split()]
    if len(entries) < 0.9 * len(lines) or len(phones) <= 1.5 * len(entries):
        return False
    # Marks of length, tone and position, as in aː and AH0_B, do not make a phone long.
    letters = sum(len(re.sub(r"_[BIES]$|[\W\d\u02b0-\u02ff]", "", phone)) for phone in phones)
    words = {entry[1] for entry in entries if not re.search("[,;|]", entry[1])}  # those would be the cells of a CSV
    has_headwords = len(words) > len(entries) / 4 and not any(map(NUMBER.fullmatch, phones))
    return has_headwords and letters <= _LONGEST_MEAN_PHONE * len(phones) and len(set(phones)) <= _MOST_PHONES


def _likely_columns(line: str) -> list[str]:
    """Of a row: its first two fields that are neither numbers nor features, and then any features."""
    fields = {number: field.strip() for number, field in enumerate(line.split("\t"), 1) if field.strip()}
    features = [number for number, field in fields.items() if number > 1 and _FEATURES.fullmatch(field)][:1]
    others = [number for number in fields if number not in features]
    source, target = sorted(sorted(others, key=lambda number: bool(NUMBER.fullmatch(fields[number])))[:2])
    return list(map(str, [source, target, *features]))


def _table_rows(file: PathLike, reading: PairReading) -> Iterator[list[Pair]]:
    if reading.feature_column is None and None in (reading.column, reading.target_column):
        raise OptionError("A table of pairs needs both --column SOURCE and --target-column TARGET.")
    source, *features = taken = reading.source_columns()
    if reading.target_column is None and not all(map(str.isdecimal, taken)):
        raise OptionError("Name the field that holds the target too, with --target-column TARGET.")
    columns = [source, reading.target_column or next(each for each in "123" if each not in taken), *features]
    if len({column.strip() for column in columns}) < len(columns):
        raise OptionError("Two of --column, --target-column and --feature-column name the same field. Change one.")
    header = Header(columns)

    def example(row: Row) -> Pair | None:
        if header.matches(row.values) or not (pair := _pair(*row.values[:2])):
            return None
        if not all(row.values):
            raise CharlmError("the features are empty. Fill them in, or pass over the pair with --skip-bad.")
        return with_features(pair[0], *row.values[2:]), pair[1]

    return parsed(files.read_rows(file, reading, columns), example, file, reading)


def _parallel_lines(source_file: PathLike, target_file: str, reading: Reading) -> Iterator[list[Pair]]:
    sources, targets = (dict(chain(*_numbered_lines(file, reading))) for file in (source_file, target_file))
    length, other = max(sources, default=0), max(targets, default=0)
    if length != other:
        raise CharlmError(
            f"{files.name_of(source_file)} has {length:,} lines and {files.name_of(target_file)} has {other:,}, so "
            "they do not line up. Give each source its target on the line with the same number."
        )
    lines = [_Line(number, sources.get(number, "")) for number in sorted(sources.keys() | targets.keys())]
    return parsed([lines], lambda line: _pair(line.text, targets.get(line.line, "")), source_file, reading)


def _pair(source: str, target: str) -> Pair | None:
    source, target = (files.joined_lines(side).strip() for side in (source, target))
    if not (source or target):
        return None
    for side, text in (("source", source), ("target", target)):
        if not text:
            raise CharlmError(f"the {side} is empty. Fill it in, remove the pair, or pass over it with --skip-bad.")
        if fault := length_fault(text, side):
            raise CharlmError(fault)
    return source, target
