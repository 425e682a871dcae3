"""Keeping the lines that a model finds likeliest. Memory holds one number for each line, and never the text."""

import json
import math
import os
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from typing import IO, TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import NDArray

from charlm.errors import CharlmError, OptionError
from charlm.jobs import ModelLike, as_model, clean_batches, is_path
from charlm.kinds.language.leave_one_out import bits_as_new
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.options import ScoreOptions
from charlm.kinds.language.spool import scratch_file
from charlm.options import UNITS, ThreadOptions, option, takes
from charlm.text import files, formats
from charlm.text.files import PathLike, Reading, Records, as_path

if TYPE_CHECKING:
    from charlm.keywords import FilterKeywords

_AMOUNT = r"\d{1,18}|(\d{1,30}(\.\d{0,30})?|\.\d{1,30})%"


def _amount(value: str | int) -> str:
    text = str(value).replace(" ", "")
    if not re.fullmatch(_AMOUNT, text) or (text[-1] == "%" and float(text[:-1]) > 100):
        raise ValueError("write a number of lines like 500, or a share of at most 100% like 10%")
    return text


@dataclass(frozen=True, kw_only=True)
class FilterOptions(ThreadOptions, Reading):
    keep: str | None = option(None, "Keep this many lines, or this share of them.", metavar="N|P%", parse=_amount)
    max_bits: float | None = option(
        None, "Keep lines of at most this many bits per character, after subtracting those of --against."
    )
    unit: str = option("line", "Rank each line, or each block between empty lines.", choices=UNITS)
    invert: bool = option(False, "Give the lines that would be dropped instead.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.keep is None) == (self.max_bits is None):
            raise OptionError("Give one of --keep and --max-bits, such as --keep 10%.")


@takes(FilterOptions)
def filter(
    model: ModelLike,
    lines: PathLike | Iterable[str],
    *,
    against: ModelLike | None = None,
    **options: Unpack["FilterKeywords"],
) -> Iterator[str]:
    """Lazily yield the lines that a language model finds likeliest, in their order.

    `lines` is strings, or a file, whose lines come without their line ends. With a general model as `against`, lines
    are ranked by their cross-entropy difference (Moore-Lewis selection). Each model may be a path.

    Example:
        list(charlm.filter(model, ["emma", "xqzt"], keep="50%"))
    """
    settings = FilterOptions.from_keywords(options)
    if settings.column is not None and not is_path(lines):
        raise OptionError("column= needs a file, not a list of lines.")
    line_filter = LineFilter(as_model(model), None if against is None else as_model(against), settings)
    kept = (line for batch in line_filter.select(lines) for line in batch)
    return (line.rstrip("\r\n") for line in kept) if is_path(lines) else kept


class LineFilter:
    """One run of the filter, which counts what it has `read` and `passed`."""

    def __init__(self, model: LanguageModel, against: LanguageModel | None, options: FilterOptions) -> None:
        self._model, self._against, self._options = model, against, options
        self.read = self.passed = 0
        self.unit = options.unit  # what is counted

    def select(self, source: PathLike | Iterable[str]) -> Iterator[list[str]]:
        """Batches of lines or records as they were written, after the header if there is one."""
        for records, kept in self._ranked(source) if self._options.keep else self._streamed(source):
            lines = list(compress(records.originals, (kept != self._options.invert).tolist()))
            self.read += len(kept)
            self.passed += len(lines)
            yield [records.header, *lines] if records.header else lines

    def _streamed(self, source: PathLike | Iterable[str]) -> Iterator[tuple[Records, NDArray[np.bool_]]]:
        for records in self._records(source):
            yield records, np.less_equal(self._bits(records.texts), self._options.max_bits or 0.0)

    def _ranked(self, source: PathLike | Iterable[str]) -> Iterator[tuple[Records, NDArray[np.bool_]]]:
        """Score in one pass and print in a second. Input that cannot be reread goes to a temporary file."""
        with ExitStack() as stack:
            spool = None if _can_reread(source) else stack.enter_context(scratch_file())
            bits = array("d")
            for records in self._records(source):
                bits.extend(self._bits(records.texts))
                if spool:
                    spool.write(json.dumps([records.originals, records.header], ensure_ascii=False).encode() + b"\n")
            kept, done = _best(np.asarray(bits), str(self._options.keep)), 0
            for records in _unspool(spool) if spool else self._records(source):
                start, done = done, done + len(records.originals)
                if done > len(kept):
                    break
                yield records, kept[start:done]
            if done != len(kept):
                raise CharlmError(f"{source} changed while it was read. Write the output to another file.")

    def _records(self, source: PathLike | Iterable[str]) -> Iterator[Records]:
        if not isinstance(source, str | os.PathLike):
            yield from clean_batches(source)
            return
        header, whole = "", self._model.stored.corpus.layout == "records"
        for file in (among := files.files_in(as_path(source))):
            reading, _ = formats.recognize(file, self._model.reading(self._options), among)
            self.unit = self._options.unit if reading.column is None else "record"
            for records in files.read_units(
                file, reading, "paragraph" if whole and reading.column else self._options.unit
            ):
                if not (header and records.header):
                    yield records
                header = check_header(header, records.header, file)

    def _bits(self, texts: Sequence[str]) -> list[float]:
        """Bits per character, or their difference between the models. An empty line ranks last."""
        options = ScoreOptions(threads=self._options.threads, unit=self._options.unit)
        scores = self._model.score_clean(texts, options)
        bits = bits_as_new(self._model.runtime, scores, options.unit, options.thread_count)
        if against := self._against:
            bits -= bits_as_new(
                against.runtime, against.score_clean(texts, options), options.unit, options.thread_count
            )
        return [each if score.text else math.inf for score, each in zip(scores, bits.tolist(), strict=True)]


def check_header(earlier: str, header: str, file: PathLike) -> str:
    """The one header of a folder's tables."""
    if earlier and header and header.rstrip() != earlier.rstrip():
        raise CharlmError(f"{file} has another header than the files before it. Filter each on its own.")
    return earlier or header


def _best(bits: NDArray[np.float64], amount: str) -> NDArray[np.bool_]:
    """Which lines are among the best. Ties go to the earlier line, and a share is of the lines with text."""
    if amount.endswith("%"):
        share = Fraction(amount[:-1]) / 100
        count = len(bits) if share == 1 else math.floor(share * int(np.isfinite(bits).sum()) + Fraction(1, 2))
    else:
        count = int(amount)
    kept = np.zeros(len(bits), bool)
    kept[bits.argsort(kind="stable")[:count]] = True
    return kept


def _can_reread(source: PathLike | Iterable[str]) -> bool:
    return is_path(source) and all(map(files.can_reread, files.files_in(as_path(source))))


def _unspool(file: IO[bytes]) -> Iterator[Records]:
    file.seek(0)
    return (Records([], *json.loads(line)) for line in file)
