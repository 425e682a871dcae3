"""Pairs of a source and a target, from lines with a tab or from two columns of a table."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeAlias

from charlm import limits
from charlm.errors import CharlmError, OptionError
from charlm.options import option
from charlm.text import files, progress
from charlm.text.cleaning import check_listed, clean_all, normalize
from charlm.text.files import PathLike, Reading

Pair: TypeAlias = tuple[str, str]

_QUOTED = re.compile('"((?:[^"]|"")*)"')


@dataclass(frozen=True, kw_only=True)
class PairReading(Reading):
    target_column: str | None = option(
        None, "For a translator: the field that holds the target. --column holds the source.", metavar="NAME"
    )


def read_pairs(paths: Iterable[PathLike], reading: PairReading) -> Iterator[list[Pair]]:
    """The pairs of files and folders, in batches. Neither side is empty, or has whitespace around it."""
    for path in paths:
        for file in files.files_in(path):
            if reading.column is None and reading.target_column is None:
                yield from (
                    [pair for pair in batch if pair] for batch in files.parse_lines(file, reading, _Lines().pair)
                )
            else:
                yield from _table_rows(file, reading)


def listed_pairs(texts: Iterable[str], targets: Iterable[str]) -> Iterator[Pair]:
    """Python's `texts=` and `targets=`."""
    check_listed(texts)
    check_listed(targets)
    ended: Any = object()
    for index, (text, target) in enumerate(zip_longest(texts, targets, fillvalue=ended)):
        if text is ended or target is ended:
            shorter = "texts" if text is ended else "targets"
            raise CharlmError(f"{shorter} ends first, after {index:,}. Give one target for each text.")
        sides = clean_all([text], index) + clean_all([target], index)
        try:
            if pair := _pair(*sides):
                yield pair
        except CharlmError as error:
            raise CharlmError(f"At position {index}, counting from 0: {error}") from None


def check_side(text: str, side: str) -> None:
    if len(text) > limits.SOURCE_CHARACTERS:
        raise CharlmError(
            f"the {side} has {len(text):,} characters, over the limit of {limits.SOURCE_CHARACTERS:,}. "
            "Split it into sentences."
        )


class _Lines:
    """A quote is text, unless a spreadsheet added it: around every field of the file, or around a doubled quote."""

    def __init__(self) -> None:
        self._all_are_quoted = True

    def pair(self, line: str, number: int) -> Pair | None:
        source, *rest = normalize(line).rstrip().split("\t")
        rest = [field for field in rest if field.strip()]
        if len(rest) > 1 or (source and "\t" not in line):
            raise CharlmError(
                f"{f'{len(rest) + 1} fields' if rest else 'no tab'}, but a pair is source<TAB>target. "
                "For a table with a header, add --column SOURCE --target-column TARGET."
            )
        sides = source, "".join(rest)
        self._all_are_quoted &= all(_QUOTED.fullmatch(side) for side in sides if side)
        return _pair(*map(self._unquoted, sides))

    def _unquoted(self, field: str) -> str:
        quoted = _QUOTED.fullmatch(field)
        return quoted[1].replace('""', '"') if quoted and (self._all_are_quoted or '""' in quoted[1]) else field


def _table_rows(file: PathLike, reading: PairReading) -> Iterator[list[Pair]]:
    if reading.column is None or reading.target_column is None:
        raise OptionError("A table of pairs needs both --column SOURCE and --target-column TARGET.")
    if reading.column.strip() == reading.target_column.strip():
        raise OptionError("--column and --target-column name the same field. Name the source's and the target's.")
    with progress.skipping(f"the pairs of {files.name_of(file)}", reading.skip_bad) as skipped:
        for rows in files.read_rows(file, reading, [reading.column, reading.target_column]):
            pairs = []
            for row in rows:
                try:
                    pairs.append(_pair(*row.values))
                except CharlmError as error:
                    refusal = CharlmError(f"{files.name_of(file)}, line {row.line}: {error}")
                    if skipped is None:
                        raise refusal from None
                    skipped.add(refusal)
            yield [pair for pair in pairs if pair]


def _pair(source: str, target: str) -> Pair | None:
    source, target = (files.joined_lines(side).strip() for side in (source, target))
    if not (source or target):
        return None
    for side, text in (("source", source), ("target", target)):
        if not text:
            raise CharlmError(f"the {side} is empty. Fill it in, remove the pair, or pass over it with --skip-bad.")
        check_side(text, side)
    return source, target
