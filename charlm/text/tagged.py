"""Tagged sentences from CoNLL columns, CoNLL-U and JSON lines. The content shows the form, for a pipe has no name."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, zip_longest
from typing import Any, NamedTuple

from charlm.errors import CharlmError, OptionError
from charlm.text import progress
from charlm.text.cleaning import clean, normalize
from charlm.text.files import PathLike, Reading, name_of, read_raw_lines
from charlm.text.tables import Row, read_table

_CONLLU_WIDTH, _CONLLU_FORM, _CONLLU_UPOS = 10, 1, 3
_NO_WORD = re.compile(r"\d+[-.]\d+")  # the id of a range or of an empty node
_WORD_ID = re.compile(r"\d+([-.]\d+)?")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\[\s*$')
_SPACES = re.compile(r"[ \t]+")  # any other space may be a token
_DOCUMENT_START = "-DOCSTART-"


@dataclass(frozen=True, kw_only=True)
class TaggedReading(Reading):
    """How a tagger's files are read."""


class TaggedSentence(NamedTuple):
    tokens: list[str]
    tags: list[str]


def read_tagged(file: PathLike, reading: Reading, label_column: str | None = None) -> Iterator[TaggedSentence]:
    """A file's sentences, none of them empty. `reading.column` and `label_column` are JSON names, or numbers from 1."""
    source = name_of(file)
    lines = chain.from_iterable(read_raw_lines(file, reading))
    opening = []
    for line in lines:
        opening.append(line)
        if not _separates(line) and not line.startswith("#"):
            break
    first = next((line for line in reversed(opening) if not _separates(line)), None)
    if first is None:
        return
    lines = chain(opening, lines)
    with progress.skipping(source, reading.skip_bad) as skipped:
        parse: Callable[[Any], TaggedSentence]
        records: Iterable[Any]
        if first.startswith("```") or _JSON_START.match(first):
            names = [reading.column or "tokens", label_column or "tags"]
            batches = read_table(([line] for line in lines), names, source, True, skipped)
            records, parse = (row for batch in batches for row in batch.rows), partial(_from_json, source)
        else:
            parse = _Columns(source, normalize(first), opening.index(first) + 1, reading.column, label_column).sentence
            blocks = groupby(enumerate(map(normalize, lines), 1), key=lambda item: _separates(item[1]))
            records = (list(block) for is_blank, block in blocks if not is_blank)
        for record in records:
            try:
                if (sentence := parse(record)).tokens:
                    yield sentence
            except CharlmError as refusal:
                if skipped is None:
                    raise
                skipped.add(refusal)


def paired_with_tags(texts: Iterable[Any], tags: Iterable[Any]) -> Iterator[TaggedSentence]:
    """A caller's sentences and their tags. Each is a list, or a string with spaces between its items."""
    for number, pair in enumerate(zip_longest(texts, tags), 1):
        where = f"Sentence {number}"
        if any(items is None for items in pair):
            raise CharlmError(f"{where} lacks its tokens or its tags. Give one list of tags for each of texts.")
        lists = [items.split() if isinstance(items, str) else items for items in pair]
        if not all(isinstance(items, Iterable) for items in lists):
            raise CharlmError(f"{where}: give its tokens and its tags as lists of strings.")
        try:
            cleaned = [[clean(item) for item in items] for items in lists]
        except CharlmError as error:
            raise CharlmError(f"{where}: {error}") from None
        if (sentence := _checked(cleaned[0], cleaned[1], where)).tokens:
            yield sentence


def _from_json(source: str, row: Row) -> TaggedSentence:
    return _checked(row.values[0], row.values[1], f"{source}, line {row.line}")


def _checked(tokens: list[str], tags: list[str], where: str) -> TaggedSentence:
    if len(tokens) != len(tags):
        raise CharlmError(f"{where}: {len(tokens)} tokens, but {len(tags)} tags. Give each token one tag.")
    if not all(tags):
        raise CharlmError(f"{where}: token {tags.index('') + 1} has an empty tag. Give each token one tag.")
    # Cleaning leaves nothing of a token that is only space.
    return TaggedSentence([token or " " for token in tokens], tags)


def _separates(line: str) -> bool:
    return not line.strip() or line.startswith(_DOCUMENT_START)


class _Columns:
    """The layout of a file with a token on each line, as its first row shows it."""

    def __init__(self, source: str, first: str, number: int, column: str | None, label_column: str | None) -> None:
        self._source, self._first_number = source, number
        self._tabs = "\t" in first.rstrip()
        cells = self._cells(first)
        self._width = len(cells)
        if self._width < 2:
            raise CharlmError(
                f"{source}, line {number}: expected a token and its tag, with a tab or a space between them. "
                "A tagger reads CoNLL columns, CoNLL-U, or JSON lines with lists of tokens and tags."
            )
        self._is_conllu = self._width == _CONLLU_WIDTH and bool(_WORD_ID.fullmatch(cells[0]))
        self._token = self._place("--column", column, _CONLLU_FORM if self._is_conllu else 0)
        self._tag = self._place("--label-column", label_column, _CONLLU_UPOS if self._is_conllu else self._width - 1)
        if self._token == self._tag:
            raise OptionError(
                f"Column {self._tag + 1} of {source} cannot be both the token and the tag. "
                "Give --column and --label-column."
            )
        self._seen_tags = {"#"}

    def sentence(self, lines: list[tuple[int, str]]) -> TaggedSentence:
        rows = [(number, self._cells(line)) for number, line in lines]
        self._seen_tags.update(cells[self._tag] for _, cells in rows if self._fits(cells) and cells[0][:1] != "#")
        tokens: list[str] = []
        tags = []
        for number, cells in rows:
            if cells[0].startswith("#") and self._is_comment(cells, opens_sentence=not tokens):
                continue
            if not self._fits(cells):
                raise self._ragged(number, cells)
            if self._token == 0 or not (self._is_conllu and _NO_WORD.fullmatch(cells[0])):
                tokens.append(cells[self._token].strip() or " ")
                tags.append(cells[self._tag].strip())
        return TaggedSentence(tokens, tags)

    def _cells(self, line: str) -> list[str]:
        return line.rstrip().split("\t") if self._tabs else _SPACES.split(line.strip(" \t\n"))

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) == self._width and bool(cells[self._token] and cells[self._tag].strip())

    def _is_comment(self, cells: list[str], opens_sentence: bool) -> bool:
        """Whether a line that starts with # is a comment, and not the row of a # or a hashtag."""
        if 0 not in (self._token, self._tag):
            return True
        if self._tabs:
            return cells[0].startswith("# ") or (len(cells) == 1 and opens_sentence)
        if not opens_sentence:
            return len(cells) > self._width
        if not self._fits(cells) or "=" in cells[1:]:
            return True
        # Between spaces, only the tag tells "# newdoc" from "# SYM".
        tag = cells[self._tag]
        return tag not in self._seen_tags and not tag.isupper()

    def _place(self, flag: str, given: str | None, default: int) -> int:
        if given is None:
            return default
        if given.strip() not in map(str, range(1, self._width + 1)):
            raise OptionError(
                f"{flag} cannot be {given!r}: {self._source} has {self._width} columns without names. "
                f"Give a number from 1 to {self._width}."
            )
        return int(given) - 1

    def _ragged(self, number: int, cells: list[str]) -> CharlmError:
        where = f"{self._source}, line {number}"
        if len(cells) == self._width:
            return CharlmError(f"{where}: the token or the tag is empty. Fill it in, or remove the line.")
        return CharlmError(
            f"{where}: {len(cells)} column{'s' * (len(cells) > 1)} between {'tabs' if self._tabs else 'spaces'}, "
            f"but line {self._first_number} has {self._width}. "
            "Write each token on a line with all its columns, and an empty line after each sentence."
        )
