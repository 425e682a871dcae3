"""Finding the lines that are least like a model's corpus, each with a p-value and its oddest part."""

import heapq
import json
import math
import os
import pickle
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
from rapidfuzz.distance import Indel

from charlm import limits
from charlm.errors import CharlmError, OptionError
from charlm.jobs import ModelLike, as_model, clean_batches, is_path
from charlm.jobs.filtering import check_header
from charlm.kinds.language.line_surprisal import calibration_of, measure
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.spool import scratch_file
from charlm.options import UNITS, ThreadOptions, option, takes
from charlm.text import files, formats
from charlm.text.cleaning import unwrap
from charlm.text.files import PathLike, Reading, as_path

if TYPE_CHECKING:
    from charlm.keywords import OutlierKeywords

_DEFAULT_RATE = 0.001
_TOO_LONG = f"over the limit of {limits.PROMPT_CHARACTERS:,} characters"
_INSIDE_WORD = re.compile(r"[^\W\u2e80-\u9fff]{2}")  # Chinese and Japanese have no spaces to stop at
# How a file may hold a clean text: as it is, decomposed, in a CSV cell, or in a JSON string.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: text.replace('"', '""'),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
)


@dataclass(frozen=True, kw_only=True)
class OutlierOptions(ThreadOptions, Reading):
    k: int | None = option(None, "List this many of the oddest lines, the worst first.", flags=["-k"], least=1)
    rate: float | None = option(
        None,
        f"List each line whose p-value is at most this, as it comes. Default: {_DEFAULT_RATE}.",
        metavar="P",
        above=0,
        most=1,
    )
    drop: bool = option(False, "Give all the other lines instead, in their order.")
    unit: str | None = option(
        None,
        "Judge each line, or each block between empty lines. Default: line, unless the model joins wrapped lines.",
        choices=UNITS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k is not None and self.rate is not None:
            raise OptionError("Give only one of -k and --rate.")


@dataclass(frozen=True, slots=True)
class Outlier:
    """A line with its number from 1, and its oddest part, `text[start:end]`."""

    line: int
    text: str
    start: int
    end: int
    p: float  # the share of ordinary lines that are at least as odd
    file: str | None = None  # if a folder was read

    def as_json(self) -> dict[str, Any]:
        keys = {"line": self.line, "text": self.text, "start": self.start, "end": self.end, "p": self.p}
        return keys | {"file": self.file} if self.file else keys


class Finding(NamedTuple):
    outlier: Outlier
    written: str  # with its line end
    rank: tuple[float, float, int]  # the oddest is lowest, and ties go to the earlier line


class _Unit(NamedTuple):
    """A line, a paragraph or a record."""

    line: int
    text: str  # in the standard form
    written: str
    file: str | None = None
    is_wrapped: bool = False  # it comes from an e-book, whose lines training joins


class _Verdict(NamedTuple):
    score: float
    seen: str  # the line as the tokenizer gives it back
    start: int
    end: int


@takes(OutlierOptions)
def outliers(
    model: ModelLike, lines: PathLike | Iterable[str], **options: Unpack["OutlierKeywords"]
) -> Iterator[Outlier]:
    """Lazily yield the lines that are least like a language model's corpus, for anomaly detection or data cleaning.

    `lines` is strings, a file or a folder. The model may be a path.

    Example:
        [(each.text, each.p) for each in charlm.outliers(model, ["emma", "xqzt"], k=1)]
    """
    settings = OutlierOptions.from_keywords(options)
    if (settings.column is not None or settings.unit) and not is_path(lines):
        raise OptionError("column= and unit= need a file, not a list of lines.")
    return (each.outlier for batch in OutlierFinder(as_model(model), settings).find(lines) for each in batch)


class OutlierFinder:
    """One run, which counts what it has `read` and found `odd`, and keeps a table's `header`."""

    def __init__(self, model: LanguageModel, options: OutlierOptions) -> None:
        self._model, self._options, self._strip = model, options, model.stored.corpus.strip
        self._calibration = calibration_of(model.runtime, options.thread_count)
        self.read = self.odd = 0
        self.header, self.unit = "", "line"

    def find(self, source: PathLike | Iterable[str]) -> Iterator[list[Finding]]:
        """Batches of the odd lines or, with `drop`, of the others."""
        batches, k = map(self._judged, self._units(source)), self._options.k
        if k is None:
            yield from self._sifted(batches, lambda each: each.outlier.p <= (self._options.rate or _DEFAULT_RATE))
        elif self._options.drop:
            with scratch_file() as spool:
                worst = {each.rank for each in _worst(_spooled(batches, spool), k)}
                yield from self._sifted(_unspooled(spool), lambda each: each.rank in worst)
        else:
            listed = _worst(batches, k)
            self.odd = len(listed)
            yield listed

    def _sifted(self, batches: Iterable[list[Finding]], is_odd: Callable[[Finding], bool]) -> Iterator[list[Finding]]:
        for batch in batches:
            self.odd += sum(map(is_odd, batch))
            yield [each for each in batch if is_odd(each) != self._options.drop]

    def _units(self, source: PathLike | Iterable[str]) -> Iterator[list[_Unit]]:
        if not is_path(source):
            for records in clean_batches(source):  # type: ignore[arg-type]
                pairs = enumerate(zip(records.texts, records.originals, strict=True), self.read + 1)
                yield [_Unit(number, text, written) for number, (text, written) in pairs]
            return
        corpus = self._model.stored.corpus
        for file in (among := files.files_in(as_path(source))):
            reading, form = formats.recognize(file, self._model.reading(self._options), among)
            name, is_book = os.fspath(file) if among != [source] else None, bool(form and form.continuous)
            if reading.column is None:
                self.unit = self._options.unit or ("paragraph" if corpus.unwrap or is_book else "line")
                lines = _numbered_lines(file, reading, name)
                yield from _paragraphs(lines, is_book) if self.unit == "paragraph" else lines
                continue
            self.unit = "record"
            for records in files.read_records(file, reading, self._options.unit or corpus.unit):
                self.header = check_header(self.header, records.header, file)
                rows = zip(records.texts, records.rows, strict=True)
                yield [_Unit(row.line, text, row.original, name) for text, row in rows]

    def _judged(self, units: Sequence[_Unit]) -> list[Finding]:
        runtime = self._model.runtime
        if long := next((unit for unit in units if len(unit.text) > limits.PROMPT_CHARACTERS), None):
            raise CharlmError(f"Line {long.line} is {_TOO_LONG}. Split it.")
        texts = [runtime.as_scored(unwrap(unit.text) if unit.is_wrapped else unit.text) for unit in units]
        lines = [[line for line in text.split("\n") if line] for text in texts]
        verdicts = self._verdicts(list(dict.fromkeys(chain.from_iterable(lines))))
        return [self._finding(unit, [verdicts[line] for line in own]) for unit, own in zip(units, lines, strict=True)]

    def _verdicts(self, lines: Sequence[str]) -> dict[str, _Verdict]:
        if not lines:
            return {}
        runtime, verdicts = self._model.runtime, {}
        measured = measure(runtime, runtime.tokenizer.encode(lines), self._options.thread_count)
        for line, surprisals in zip(lines, measured, strict=True):
            score, start, end = self._calibration.judge(surprisals)
            seen = surprisals.text.removesuffix("\n")
            start, end = _whole_words(seen, start, end)
            # A wrong word loses the model its place in a template, so the word after it is surprising too.
            if self._calibration.is_templated and len(words := seen[start:end].split()) == 2:
                end = start + len(words[0])
            verdicts[line] = _Verdict(score, seen, start, end)
        return verdicts

    def _finding(self, unit: _Unit, lines: Sequence[_Verdict]) -> Finding:
        """A unit of several lines is judged by the oddest."""
        self.read += 1
        text = unit.written.rstrip("\r\n")
        if not lines:
            return Finding(Outlier(unit.line, text, 0, 0, 1.0, unit.file), unit.written, (1.0, math.inf, self.read))
        oddest = max(lines, key=attrgetter("score"))
        p = self._calibration.p_value(oddest.score)
        if p < 1:
            p = -math.expm1(len(lines) * math.log1p(-p))  # that any of so many lines is as odd
        seen = "\n".join(line.seen for line in lines)
        before = sum(len(line.seen) + 1 for line in lines[: lines.index(oddest)])
        start, end = _unstripped(seen, unit.text, self._strip, before + oddest.start, before + oddest.end)
        start, end = _aligned(unit.text, text, start, end)
        outlier = Outlier(unit.line, text, start, end, float(f"{p:.3g}"), unit.file)
        return Finding(outlier, unit.written, (p, -oddest.score, self.read))


def _worst(batches: Iterable[list[Finding]], count: int) -> list[Finding]:
    with_text = (each for batch in batches for each in batch if each.rank[1] < math.inf)
    return heapq.nsmallest(count, with_text, key=attrgetter("rank"))


def _spooled(batches: Iterable[list[Finding]], file: IO[bytes]) -> Iterator[list[Finding]]:
    for batch in batches:
        pickle.dump(batch, file)
        yield batch


def _unspooled(file: IO[bytes]) -> Iterator[list[Finding]]:
    end, _ = file.tell(), file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)


def _numbered_lines(file: PathLike, reading: Reading, name: str | None) -> Iterator[list[_Unit]]:
    """Lines that --skip-bad passes over keep their numbers."""
    waiting: deque[str] = deque()
    number = 0

    def remembered() -> Iterator[list[str]]:
        for lines in files.split_lines(file, reading):
            waiting.extend(lines)
            yield lines

    for records in files.read_records(file, reading, batches=remembered()):
        units = []
        for text, written in zip(records.texts, records.originals, strict=True):
            number += 1
            while waiting.popleft() != written:
                number += 1
            units.append(_Unit(number, text, written, name))
        yield units


def _paragraphs(batches: Iterable[list[_Unit]], is_wrapped: bool) -> Iterator[list[_Unit]]:
    """Each run of lines with text, as one unit, and the empty lines between them."""
    held: list[_Unit] = []
    for lines in chain(batches, [[]]):
        runs = [list(run) for _, run in groupby(held + lines, key=lambda line: bool(line.text))]
        held = runs.pop() if lines and lines[-1].text else []
        if sum(len(line.text) for line in held) > limits.PROMPT_CHARACTERS:
            raise CharlmError(f"A paragraph is {_TOO_LONG}. Use --unit line.")
        yield [_joined(run, is_wrapped) for run in runs]


def _joined(lines: list[_Unit], is_wrapped: bool) -> _Unit:
    text, written = "\n".join(line.text for line in lines), "".join(line.written for line in lines)
    return lines[0]._replace(text=text, written=written, is_wrapped=is_wrapped)


def _whole_words(line: str, start: int, end: int) -> tuple[int, int]:
    """A part, widened to whole words and without spaces at its ends. A surprising space marks the word before it."""
    part = line[start:end]
    if part.strip():
        start, end = start + len(part) - len(part.lstrip()), start + len(part.rstrip())
    elif start > 0:
        start, end = start - 1, start
    while start > 0 and _INSIDE_WORD.match(line, start - 1):
        start -= 1
    while _INSIDE_WORD.match(line, end - 1):
        end += 1
    return start, end


def _unstripped(seen: str, text: str, pattern: str, start: int, end: int) -> tuple[int, int]:
    """Where `seen[start:end]` lies in `text`, from which the model saw what --strip leaves."""
    if not pattern:
        return _aligned(seen, text, start, end)
    is_kept = np.ones(len(text), bool)
    for match in re.finditer(pattern, text, re.MULTILINE):
        is_kept[match.start() : match.end()] = False
    start, end = _aligned(seen, re.sub(pattern, "", text, flags=re.MULTILINE), start, end)
    places = np.flatnonzero(is_kept)[start:end].tolist() or [0, len(text) - 1]
    return places[0], places[-1] + 1


def _aligned(copy: str, source: str, start: int, end: int) -> tuple[int, int]:
    """Where `copy[start:end]` lies in `source`, which may have more text, other spacing or another normal form."""
    for written in _SPELLINGS:
        if (offset := source.find(written(copy))) >= 0:
            return offset + len(written(copy[:start])), offset + len(written(copy[:end]))
    blocks = Indel.opcodes(copy, source).as_matching_blocks()
    first = max((each.b + min(start - each.a, each.size) for each in blocks if each.a <= start), default=0)
    last = min(each.b + max(end - each.a, 0) for each in blocks if each.a + each.size >= end)
    return first, last
