"""Corpora as people export them. A format is known by a file's opening, and says where its sequences begin and end."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise
from typing import NamedTuple, TypeVar

from charlm import limits
from charlm.errors import CharlmError
from charlm.text import columns, files, progress
from charlm.text.cleaning import unwrap
from charlm.text.files import PathLike, Reading, Records

_Reading = TypeVar("_Reading", bound=Reading)
_OPENING_CHARACTERS, _OPENING_LINES, _OPENING_BATCHES = 2**20, 1000, 32
_END_OF_TEXT = r"<\|(?:end|start|begin)_?of_?text\|>"
_DOC_TAG = r"^(?:<doc [^\n]*>|<doc>|</doc>)$"
_BOOK_START = r"\*\*\* ?START OF TH(?:E|IS) PROJECT GUTENBERG"
_BOOK_END = r"\*\*\* ?END OF TH(?:E|IS) PROJECT GUTENBERG|End of (?:the |this )?Project Gutenberg"
_TIMESTAMP = (
    r"\u200e?(?:\[?[A-Z]{4,8}\]?:? +)?(?:"  # a log may put its level first
    r"\[?\d{1,4}[-/.] ?(?:\d\d?|[A-Z][a-z]{2})[-/.] ?\d{1,4}\.?,?[ T:_-]+(?:\S{2,4} )?\d\d?[:.]\d\d"  # date and time
    r"|\[?(?:[A-Z][a-z]{2},? ){1,2} ?\d\d?,?(?: \d{4},?)? \d\d?:\d\d"  # Jan  5 12:00, as in syslog
    r"|\[?(?:[IWEF]\d{4} )?\d\d:\d\d:\d\d|\[\d\d?:\d\d\]|\[ *\d+\.\d{6}\])"  # a time alone
)
_NARROWEST_PAGE = 55


class Format(NamedTuple):
    note: str
    sequences: Callable[[Iterable[list[str]]], Iterator[list[str]]]  # from batches of clean lines
    continuous: bool = False  # each sequence goes on from the one before it


class Passages(NamedTuple):
    """A batch of plain lines, empty ones included, or else of whole sequences."""

    texts: list[str]
    whole: bool = False
    continuous: bool = False

    @property
    def lines(self) -> list[str]:
        return [line for text in self.texts for line in (text, "")] if self.whole else self.texts


def read_passages(
    file: PathLike, reading: Reading, unit: str | None, among: Sequence[PathLike] = (), can_weigh: bool = False
) -> Iterator[Passages]:
    """A file as training reads it. With `unit="line"`, no sequence has a line break. `among` are the corpus's files."""
    batches, form = files.split_lines(file, reading), None
    if reading.column is None and not reading.raw:
        glanced: list[list[str]] = []
        glance: Iterator[list[str]] = (glanced.append(batch) or batch for batch in batches)  # type: ignore[func-returns-value]
        if not reading.skip_bad:
            glance = files.checked_lines(glance, files.name_of(file), reading, None)
        reading, form = _recognize(glance, file, reading, among, can_weigh)
        batches = chain(glanced, batches)
    lines = (records.texts for records in files.read_records(file, reading, unit or "paragraph", batches))
    if form is None and reading.column is None:
        yield from map(Passages, lines)
        return
    for texts in form.sequences(lines) if form else lines:
        if unit == "line" and form:
            texts = [line for text in texts for line in text.split("\n")]
        if filled := list(filter(None, texts)):
            yield Passages(filled, True, bool(form and form.continuous))


def read_sequences(path: PathLike, reading: Reading, unit: str, of_records: bool = False) -> Iterator[list[str]]:
    """The sequences of a file or folder, for a model of this unit.

    A model `of_records` learnt whole records, so a plain file is cut at its empty lines only if it has any.
    """
    for file in (among := files.files_in(path)):
        batches = read_passages(file, reading, unit, among)
        opening = list(islice(batches, _OPENING_BATCHES if of_records else 1))
        texts = (batch.texts for batch in chain(opening, batches))
        is_list = of_records and "\n\n" not in "\n".join(line for batch in opening for line in batch.texts).strip()
        yield from texts if opening and opening[0].whole else files.sequences_of(texts, "line" if is_list else unit)


def read_inputs(path: PathLike, reading: Reading, unit: str, whole: bool = False) -> Iterator[Records]:
    """What gets one result each, as it arrives: each line or paragraph, or each sequence of a known format.

    With `whole`, a record keeps its line breaks whatever the unit.
    """
    for file in (among := files.files_in(path)):
        own, form = recognize(file, reading, among)
        whole_unit = "paragraph" if whole or unit == "paragraph" else "line"
        if form and (whole_unit == "paragraph" or form.sequences is not _messages):
            yield from (Records(each.texts, each.texts, whole=whole) for each in read_passages(file, own, whole_unit))
        else:
            yield from files.read_units(file, own, unit if own.column is None else whole_unit)


def recognize(file: PathLike, reading: _Reading, among: Sequence[PathLike] = ()) -> tuple[_Reading, Format | None]:
    """The reading, with its column if the file is a table, and any format. A pipe is not held up to be looked at."""
    if reading.column is not None or reading.raw or not files.can_reread(file):
        return reading, None
    return _recognize(_before_any_fault(files.split_lines(file, reading)), file, reading, among, can_weigh=False)


def _before_any_fault(batches: Iterator[list[str]]) -> Iterator[list[str]]:
    with suppress(CharlmError):  # the reader will say why, after the results before it
        yield from batches


def _recognize(
    batches: Iterator[list[str]], file: PathLike, reading: _Reading, among: Sequence[PathLike], can_weigh: bool
) -> tuple[_Reading, Format | None]:
    name, seen, size = files.name_of(file), [], 0
    while size < _OPENING_CHARACTERS and (lines := next(batches, None)):
        seen.append(lines)
        size += sum(map(len, lines))
    opening = "".join(chain.from_iterable(seen))[:_OPENING_CHARACTERS].replace("\r\n", "\n").replace("\r", "\n")
    is_table = columns.plain_suffix(name) in columns.SUFFIXES or opening.startswith('{"')
    if not is_table and (form := _format_of(opening)):
        if form.note:
            progress.note(form.note, f"{name} {form.note}. --raw reads it as it is.")
        return reading, form
    column = columns.text_column(chain(seen, batches), name, map(files.name_of, among), can_weigh)
    return reading if column is None else replace(reading, column=column), None


def _format_of(opening: str) -> Format | None:
    lines = [line.rstrip() for line in opening.split("\n", _OPENING_LINES)[:_OPENING_LINES] if line.strip()]
    if not lines:
        return None
    if any(re.match(_BOOK_START, line, re.IGNORECASE) for line in lines if line[0] == "*"):
        width = max(_NARROWEST_PAGE, sorted(map(len, lines))[len(lines) * 9 // 10])
        note = "is a Project Gutenberg e-book, so its licence is left out and its wrapped prose is joined"
        return Format(note, partial(_book, width), continuous=True)
    if re.match(_DOC_TAG, lines[0]):
        return Format("has <doc> tags, so each document is one sequence", partial(_between, _DOC_TAG))
    if "<|" in opening and len(re.findall(rf"(?<![\"'`]){_END_OF_TEXT}", opening)) > ("\n<|endoftext|>" not in opening):
        return Format("has <|endoftext|> marks, so each ends a sequence", partial(_between, _END_OF_TEXT))
    if (
        lines[0][0] == ">"
        and (residues := [line for line in lines if line[0] not in ">;"])
        and all(map(_are_residues, residues))
    ):
        return Format("is FASTA, so each record is one sequence, without its header", _fasta)
    unindented = [line for line in lines if not line[0].isspace()]
    if 2 * sum(map(bool, map(re.compile(_TIMESTAMP).match, unindented))) > len(unindented):
        return Format("", _messages)
    return None


def _between(mark: str, batches: Iterable[list[str]]) -> Iterator[list[str]]:
    """The texts between the matches of `mark`, which lie within a line. Empty lines at their edges are dropped."""
    unfinished: list[str] = []
    length = 0
    for lines in chain(batches, [[]]):
        first, *later = re.split(mark, "\n".join([*lines, ""]), flags=re.MULTILINE) if lines else ["", ""]
        unfinished.append(first)
        if (length := length + len(first)) > limits.SEQUENCE_CHARACTERS:
            raise CharlmError(
                f"A record is over the limit of {limits.SEQUENCE_CHARACTERS:,} characters. Split it, or add --raw."
            )
        if later:
            yield [text.lstrip("\n").rstrip() for text in ("".join(unfinished), *later[:-1])]
            unfinished, length = later[-1:], len(later[-1])


def _messages(batches: Iterable[list[str]]) -> Iterator[list[str]]:
    return _between(f"^(?={_TIMESTAMP})", batches)


def _fasta(batches: Iterable[list[str]]) -> Iterator[list[str]]:
    return ([text.replace("\n", "") for text in texts] for texts in _between("^[>;].*", batches))


def _are_residues(line: str) -> bool:
    return bool(re.fullmatch(r"[A-Z*.-]+|[ACGTUNacgtun-]+|[A-Za-z*.-]{30,}", line))


def _book(width: int, batches: Iterable[list[str]]) -> Iterator[list[str]]:
    for paragraphs in files.sequences_of(_without_licence(batches), "paragraph"):
        yield [unwrap(text) if _is_wrapped(text.split("\n"), width) else text for text in paragraphs]


def _without_licence(batches: Iterable[list[str]]) -> Iterator[list[str]]:
    marks = re.compile(f"({_BOOK_START})|{_BOOK_END}", re.IGNORECASE)
    inside = in_mark = False
    for lines in batches:
        kept = []
        for line in lines:
            if mark := marks.match(line):
                inside = in_mark = bool(mark[1])
            kept.append(line if inside and not in_mark else "")
            in_mark = in_mark and bool(line) and not line.endswith("***")  # a long title wraps
        yield kept


def _is_wrapped(lines: list[str], width: int) -> bool:
    """Prose breaks a line only when the next word does not fit. Verse is shorter, indented, or starts with capitals."""
    if len(lines) < 2 or lines[1][0].isspace():
        return False
    lengths = [len(line) + 1 + len(following.split()[0]) for line, following in pairwise(lines)]
    fullness = sum(lengths) / len(lengths) / width
    if all(line.lstrip("\"'“‘(_")[:1].isupper() for line in lines[1:]):
        return len(lines) < 4 and fullness > 0.95
    return fullness > 0.85
