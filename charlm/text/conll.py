"""Tokens and tags in columns between tabs or spaces: CoNLL, CoNLL-U and their many variants."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise
from typing import NamedTuple, TypeAlias, TypeVar

from charlm.errors import CharlmError, OptionError
from charlm.text.records import FENCE, places
from charlm.text.spans import stray_tags

Line: TypeAlias = tuple[int, str]  # its number, and its text
Contraction: TypeAlias = tuple[int, int, str]  # the tokens from one place up to another, and how text spells them
Advise: TypeAlias = Callable[[str, str], str]  # from a column of tokens and one of tags to a command that reads them
_Row = TypeVar("_Row")

TOKEN_NAMES = ("tokens", "token", "words", "word", "form", "orth", "char", "text", "content", "sentence")  # best first
_TAG_NAME = re.compile(r"(\w+[ _-])?(tags?|labels?)|ner?|[ux]?pos|entity|bio|iob2?|chunk", re.IGNORECASE)
CONLLU_COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_WORD_ID = re.compile(r"(\d{1,9})(?:([-.])(\d{1,9}))?")  # 3, the range 3-4, or the empty node 3.1
_SPACES = re.compile(r"[ \t]+")  # any other space may be a token
_COMMENT_MARKS = "#;$%"
_SPACED_MARK = re.compile(rf"[{_COMMENT_MARKS}]+ ")
_LITERAL = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d++"""
_GLANCED_MARKS = 200


class Block(NamedTuple):
    """A sentence as a file has it, not yet checked."""

    lines: Sequence[int]  # of each token, or only the first
    tokens: list[str]
    tags: list[str]
    contractions: Sequence[Contraction] = ()
    conllu_column: int | None = None  # that of the tags, counted from 1


def separates(line: str) -> bool:
    return not line.strip() or line.startswith("-DOCSTART-") or (line[0] == "`" and bool(FENCE.fullmatch(line)))


def blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    return (list(block) for is_gap, block in groupby(lines, lambda line: separates(line[1])) if not is_gap)


def items_of(cell: str) -> list[str]:
    """The tokens or tags in one cell: between spaces, or in a list as pandas writes it: ['a', 'b']."""
    if not re.fullmatch(rf"\[(({_LITERAL})[,\s]*)*\]", cell):
        return cell.split()
    return [
        re.sub(r"\\([\\'\"])", r"\1", item[1:-1]) if item[0] in "'\"" else item for item in re.findall(_LITERAL, cell)
    ]


def token_name(names: Iterable[str]) -> str | None:
    by_lower = {name.lower(): name for name in names}
    return next((by_lower[usual] for usual in TOKEN_NAMES if usual in by_lower), None)


def tag_names_in(names: Iterable[str]) -> list[str]:
    return list(filter(_TAG_NAME.fullmatch, names))


def marked_sentences(rows: Iterable[_Row], mark_of: Callable[[_Row], str]) -> Iterator[list[_Row]]:
    """Rows grouped by a column that numbers the sentences, is filled where one starts, or counts each one's tokens."""
    rows = iter(rows)
    opening = list(islice(rows, _GLANCED_MARKS))
    marks = list(map(mark_of, opening))
    counts_tokens, is_marker = _counts_tokens(marks), are_marks(marks)
    sentence: list[_Row] = []
    before = ""
    for row in chain(opening, rows):
        mark = mark_of(row)
        starts = (len(mark), mark) <= (len(before), before) if counts_tokens else mark not in ("", before)
        if sentence and is_marker and starts:
            yield sentence
            sentence = []
        sentence.append(row)
        before = mark
    if sentence:
        yield sentence


def are_marks(cells: list[str]) -> bool:
    """Whether a column that starts with these cells shows where sentences start."""
    has_runs = 2 * sum(cell in ("", before) for before, cell in pairwise(cells)) >= len(cells) - 1
    is_filled = "" in cells or all(re.search(r"\d", cell) for cell in cells)
    return any(cells) and is_filled and (has_runs or _counts_tokens(cells))


def _counts_tokens(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and 2 * _steps(cells).count(1) >= len(cells)


def marker_place(names: Sequence[str], taken: Sequence[int]) -> int | None:
    """The column that may mark sentences: one that is named so, or else the first."""
    named = [place for place, name in enumerate(names) if "sent" in name.lower()]
    return next((place for place in (*named, 0) if place not in taken), None)


def _steps(ids: Sequence[str]) -> list[int]:
    return [int(later[-9:]) - int(earlier[-9:]) for earlier, later in pairwise(filter(str.isdecimal, ids))]


class Columns:
    """The layout that most of a file's `opening` lines have."""

    least_width = 2

    def __init__(
        self, source: str, opening: list[Line], column: str | None, label_column: str | None, advise: Advise
    ) -> None:
        self._source = source
        filled = [line for line in opening if not separates(line[1])]
        plain = [line for line in filled if line[1][0] not in _COMMENT_MARKS] or filled[-1:]
        self._tabs = 2 * sum("\t" in text.rstrip() for _, text in plain) >= len(plain)
        self._width = Counter(len(self._cells(text)) for _, text in plain).most_common(1)[0][0]
        numbered = [(number, cells) for number, text in plain if len(cells := self._cells(text)) == self._width]
        self._first_number, rows = numbered[0][0], [cells for _, cells in numbered]
        if self._width < self.least_width:
            raise CharlmError(
                f"{source}, line {self._first_number}: expected a token and its tag, with a tab or a space between "
                "them. A tagger reads CoNLL columns, word/TAG lines, CSV with a header, and JSON with tags or spans."
            )
        self._header = rows.pop(0) if _is_header(rows, [column, label_column]) else []
        ids = [cells[0] for cells in rows]
        self._has_ids = all(map(_WORD_ID.fullmatch, ids)) and self._are_ids(ids, column)
        self.is_conllu = self._has_ids and self._width == len(CONLLU_COLUMNS) and not self._header
        self._token, self._tag = self._places(rows, column, label_column, advise)
        self._seen_tags = {"#", *(cells[self._tag] for cells in rows)}
        spaced = sum(" " in cells[self._tag].strip() and " " in cells[self._token] for cells in rows)
        self._sentence_per_line = 3 * spaced > len(rows)

        first_blocks = list(blocks(opening))
        self._has_gaps = len(first_blocks) > 1 and len(filled) < _GLANCED_MARKS * len(first_blocks)
        # Other marks than # are often tokens, so they start comments only where most sentences open with them.
        heads = Counter(mark for block in first_blocks for mark in {text[0] for _, text in block[:3]})
        self._marks = ("#", *(mark for mark in _COMMENT_MARKS if 2 * heads[mark] > len(first_blocks)))

    def sentences(self, lines: Iterable[Line]) -> Iterator[list[Line]]:
        """The lines of each sentence."""
        marker = None if self._has_gaps else marker_place(self._header, (self._token, self._tag))
        for block in blocks(lines):
            rows = [line for line in block if self._cells(line[1]) != self._header] if self._header else block
            if self._sentence_per_line:
                yield from ([row] for row in rows)
            elif marker is None or self._width == len(CONLLU_COLUMNS):
                yield rows
            else:
                rows = [row for row in rows if self._token == 0 or not row[1].startswith(self._marks)]
                yield from marked_sentences(rows, lambda row: "".join(self._cells(row[1])[marker : marker + 1]))

    def parsed(self, lines: list[Line]) -> Block:
        numbers: list[int] = []
        tokens: list[str] = []
        tags, contractions = [], []
        for number, text in lines:
            cells = self._cells(text)
            if text.startswith(self._marks) and self._is_comment(cells, opens_sentence=not tokens):
                continue
            word_id = _WORD_ID.fullmatch(cells[0]) if self._has_ids and not cells[0].isdecimal() else None
            if word_id and len(cells) > self._token:
                if word_id[2] == "-":
                    end = len(tokens) + int(word_id[3]) - int(word_id[1]) + 1
                    contractions.append((len(tokens), end, cells[self._token]))
                continue
            if not self._fits(cells):
                raise self._ragged(number, cells)
            if self._sentence_per_line:
                return Block([number], items_of(cells[self._token]), items_of(cells[self._tag]))
            numbers.append(number)
            tokens.append(cells[self._token].strip())
            tags.append(cells[self._tag].strip())
        contractions = [each for each in contractions if each[0] + 1 < each[1] <= len(tokens)]
        return Block(numbers, tokens, tags, contractions, self._tag + 1 if self.is_conllu else None)

    def _cells(self, line: str) -> list[str]:
        return line.rstrip().split("\t") if self._tabs else _SPACES.split(line.strip(" \t\n"))

    def _are_ids(self, numbers: list[str], column: str | None) -> bool:
        """Whether a first column of numbers counts rows or sentences, and so holds no tokens."""
        steps = _steps(numbers)
        return column != "1" and (self._width > 2 or 2 * steps.count(1) >= len(steps) > 0)

    def _places(
        self, rows: list[list[str]], column: str | None, label_column: str | None, advise: Advise
    ) -> tuple[int, int]:
        """The columns of the tokens and of the tags."""
        last = self._width - 1
        of_spans = [at for at, cells in enumerate(zip(*rows, strict=True)) if stray_tags(Counter(cells)) is not None]
        tag = self._place("--label-column", label_column)
        token = self._named_token(column)
        if token is None:
            tags_come_first = tag == 0 or (tag is None and of_spans == [0])
            is_marked = self._width > 2 and 2 * sum(not cells[0] for cells in rows) > len(rows)
            token = int(self._has_ids or tags_come_first or is_marked)
        if tag is None:
            others = [at for at in range(self._has_ids, self._width) if at != token]
            named = [self._header.index(name) for name in tag_names_in(self._header)]
            if not others:
                raise CharlmError(
                    f"{self._source} numbers its rows, and has no column of tags. "
                    f"If those numbers are the tokens: {advise('1', '2')}"
                )
            if self.is_conllu:
                choices = [CONLLU_COLUMNS.index("UPOS")]
            elif token == 0 and len(named) != 1:
                choices = [last]
            else:
                choices = [at for at in named or of_spans if at != token] or others
            if len(choices) > 1:
                tag = max(choices, key=lambda at: len({cells[at] for cells in rows}) > 1)
                shown = ", ".join(f"{at + 1} ({rows[0][at][:20]!r})" for at in choices)
                raise CharlmError(
                    f"{self._source}: the tags could be in any of the columns {shown}. "
                    f"Name one, as in: {advise(str(token + 1), str(tag + 1))}"
                )
            tag = choices[0]
        if token == tag:
            raise OptionError(
                f"Column {tag + 1} of {self._source} cannot be both the token and the tag. "
                "Give --column and --label-column."
            )
        return token, tag

    def _named_token(self, column: str | None) -> int | None:
        return self._place("--column", column or token_name(self._header))

    def _place(self, flag: str, given: str | None) -> int | None:
        if given is None:
            return None
        numbers = [str(number + 1) for number in range(self._width)]
        header = CONLLU_COLUMNS if self.is_conllu else self._header
        if found := places(given.strip(), header) or places(given.strip(), numbers):
            return found[0]
        names = f"named {', '.join(map(repr, header))}" if header else "without names"
        raise OptionError(
            f"{flag} cannot be {given!r}: {self._source} has {self._width} columns {names}. "
            f"Give a number from 1 to {self._width}."
        )

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) == self._width and bool(cells[self._token] and cells[self._tag].strip())

    def _is_comment(self, cells: list[str], opens_sentence: bool) -> bool:
        """Whether a line that starts with a mark is a comment, and not the row of a # or a hashtag."""
        if self._token != 0:
            return True
        if self._sentence_per_line:
            return len(cells) == 1
        if not opens_sentence:
            return cells[0].startswith("# ") if self._tabs else cells[0][0] == "#" and len(cells) > self._width
        if self._tabs:
            return len(cells) == 1 or bool(_SPACED_MARK.match(cells[0])) or " " in cells[-1].strip()
        # Between spaces, only the tag tells "# newdoc" from "# SYM".
        if not self._fits(cells) or "=" in cells[1:]:
            return True
        return cells[self._tag] not in self._seen_tags and not cells[self._tag].isupper()

    def _ragged(self, number: int, cells: list[str]) -> CharlmError:
        where = f"{self._source}, line {number}"
        if len(cells) == self._width:
            return CharlmError(f"{where}: the token or the tag is empty. Fill it in, or remove the line.")
        return CharlmError(
            f"{where}: {len(cells)} column{'s' * (len(cells) > 1)} between {'tabs' if self._tabs else 'spaces'}, "
            f"but line {self._first_number} has {self._width}. "
            "Write each token on a line with all its columns, and an empty line after each sentence."
        )


def _is_header(rows: list[list[str]], flags: Sequence[str | None]) -> bool:
    """Whether the first row holds names: those that the flags give, or usual ones above other values."""
    first, others = rows[0], [cells for cells in rows if cells != rows[0]]
    if not others or any(places(flag, first) for flag in flags if flag and not flag.isdecimal()):
        return bool(others)
    below = [Counter(cells) for cells in zip(*others, strict=True)]
    if len(others) > 2 and not _WORD_ID.fullmatch(first[0]) and all(map(str.isdecimal, below[0])):
        return True
    unique = [at for at in range(1, len(first)) if first[at] not in below[at]]
    names_tags = any(_TAG_NAME.fullmatch(first[at]) for at in unique)
    if token_name(first) is None:
        return names_tags and len(others) > _GLANCED_MARKS
    return names_tags or any(first[at] in (stray_tags(below[at] + Counter([first[at]])) or ()) for at in unique)
