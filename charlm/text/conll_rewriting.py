"""CoNLL and CoNLL-U files that are to be tagged: they are read with all their lines, and written with new tags."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from charlm import limits
from charlm.errors import CharlmError
from charlm.text import progress
from charlm.text.cleaning import single_spaced
from charlm.text.columns import plain_suffix
from charlm.text.conll import CONLLU_COLUMNS, Advise, Block, Columns, Line, separates
from charlm.text.files import Reading
from charlm.text.records import refuse_or_skip
from charlm.text.spans import Bounds

_SUFFIXES = (".conll", ".conllu", ".conllx", ".iob", ".iob2", ".bio", ".bioes", ".bmes")
_OPENING_COMMENT = re.compile(r"# ?(newdoc|newpar|[\w.-]+ ?=)|-DOCSTART-")
_CONLLU_ROW = re.compile(r"[\d.-]+(\t[^\t]+){9}")
_UPOS = set("ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X".split())  # noqa: SIM905
_ENTITY = "NE="  # the attribute of MISC that holds a span's tag
_GLANCED_LINES = 5000
_LEAST_EVEN_SHARE, _LEAST_TAG_SHARE = 0.9, 0.7  # of lines with the usual number of cells, and of known tags in a column
_FEWEST_SPACED_ROWS = 3  # "Malcolm X" is no token and its tag


def conll_layout(
    source: str, batches: Iterator[list[str]], reading: Reading, tags: Collection[str], insist: bool = False
) -> tuple["TokenColumns | None", Iterator[list[str]]]:
    """A file's layout if it is CoNLL, and its batches of lines from the start. `tags` are those of the model.

    Plain text is known by its first batch, so that a pipe is not held up.
    """
    opening = list(next(batches, ()))
    is_conll = insist or plain_suffix(source) in _SUFFIXES
    if is_conll or (opening and _OPENING_COMMENT.match(opening[0])) or _looks_like_conll(opening, tags):
        while not _has_a_sentence(opening) and len(opening) < _GLANCED_LINES and (batch := next(batches, None)):
            opening += batch
        is_conll = (is_conll and not all(map(separates, opening))) or _looks_like_conll(opening, tags)
    numbered = list(enumerate(opening[:_GLANCED_LINES], 1))
    return TokenColumns(source, numbered, reading.column, tags) if is_conll else None, chain([opening], batches)


def _has_a_sentence(lines: list[str]) -> bool:
    return any(not after.strip() and not separates(line) and line[0] != "#" for line, after in pairwise(lines))


def _looks_like_conll(opening: Sequence[str], tags: Collection[str]) -> bool:
    lines = [line.rstrip() for line in opening[:_GLANCED_LINES] if not separates(line) and line[0] != "#"]
    if not lines or _CONLLU_ROW.fullmatch(lines[0]):
        return bool(lines)
    has_tabs = 2 * sum("\t" in line for line in lines) > len(lines)
    rows = [line.split("\t" if has_tabs else None) for line in lines]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    rows = [cells for cells in rows if len(cells) == width and " " not in "".join(cells)]
    if width < 2 or len(rows) < max(_LEAST_EVEN_SHARE * len(lines), 1 if has_tabs else _FEWEST_SPACED_ROWS):
        return False
    has_gaps = any(not line.strip() for line in opening[1:-1])
    return (has_tabs and has_gaps) or any(_holds(tags, cells) for cells in zip(*rows, strict=True))


def _holds(tags: Collection[str], cells: Sequence[str]) -> bool:
    """Whether a column has these tags. Pretokenized text can end each line with the tag ".", so that needs another."""
    known = [cell for cell in cells if cell in tags]
    return len(known) > _LEAST_TAG_SHARE * len(cells) and any(map(str.isalnum, "".join(known)))


class Chunk(NamedTuple):
    """The lines between two empty ones, and the sentences in them: usually one."""

    lines: list[Line]
    sentences: list[Block]

    @property
    def comments(self) -> str:
        """Those that describe its only sentence."""
        first = self.sentences[0].lines[0] if len(self.sentences) == 1 else 0
        return "".join(text + "\n" for number, text in self.lines if number < first and text[0] == "#")


class TokenColumns(Columns):
    """The layout of a file that need not have any tags."""

    least_width = 1

    def __init__(self, source: str, opening: list[Line], column: str | None, tags: Collection[str]) -> None:
        self._known_tags = tags
        super().__init__(source, opening, column, None, lambda tokens, _: f"--column {tokens}")
        self._sentence_per_line = False

    def chunks(self, batches: Iterable[list[str]], skip_bad: bool) -> Iterator[list[Chunk]]:
        """Those that each batch of lines completes."""
        lines: list[Line] = []
        number = size = 0
        with progress.skipping(self._source, skip_bad) as skipped:
            for batch in chain(batches, [[""]]):
                complete: list[Chunk] = []
                for text in batch:
                    number, size = number + 1, size + len(text)
                    if text.strip():
                        lines.append((number, text.rstrip("\r\n")))
                    elif lines:
                        try:
                            blocks = map(self.parsed, self.sentences(lines))
                            complete.append(Chunk(lines, [block for block in blocks if block.tokens]))
                        except CharlmError as error:
                            yield complete
                            complete = []
                            refuse_or_skip(str(error), skipped)
                        lines, size = [], 0
                yield complete
                if size > limits.SEQUENCE_CHARACTERS:
                    raise CharlmError(
                        f"{self._source}: a sentence is over the limit of {limits.SEQUENCE_CHARACTERS:,} characters. "
                        "Put an empty line after each sentence."
                    )

    def rewritten(self, chunk: Chunk, tags: Iterable[str], conllu_column: int | str) -> str:
        """The chunk with new tags. They replace a column that had the model's tags, or else follow the last."""
        numbers = chain.from_iterable(sentence.lines for sentence in chunk.sentences)
        by_line, lines = dict(zip(numbers, tags, strict=True)), []
        for number, text in chunk.lines:
            cells, tag = self._cells(text), by_line.get(number)
            if cells == self._header and self._written == self._width:
                tag = "tag"
            if tag is None:
                lines.append(text)
            elif self.is_conllu:
                lines.append(_conllu_row(cells, tag, conllu_column))
            else:
                cells[self._written : self._written + 1] = [tag]
                lines.append(("\t" if self._tabs or self._width == 1 else " ").join(cells))
        return "\n".join(lines) + "\n\n"

    def _places(
        self, rows: list[list[str]], column: str | None, label_column: str | None, advise: Advise
    ) -> tuple[int, int]:
        with_tags = [at for at, cells in enumerate(zip(*rows, strict=True)) if _holds(self._known_tags, cells)]
        token = self._named_token(column)
        if token is None:
            token = int(self._width > 1 and (self._has_ids or with_tags == [0]))
        self._written = next((at for at in with_tags if at != token), self._width)
        return token, self._written if self._written < self._width else self._width - 1

    def _is_comment(self, cells: list[str], opens_sentence: bool) -> bool:
        return len(cells) > 1 if self._width == 1 else super()._is_comment(cells, opens_sentence)


def usual_conllu_column(tags: Sequence[str], mark_spans: bool) -> int | str:
    """For tags that were not learnt from CoNLL-U: their column, from 1, or the start of their attribute in MISC."""
    if mark_spans:
        return _ENTITY
    return CONLLU_COLUMNS.index("UPOS" if _holds(_UPOS, tags) else "XPOS") + 1


def conllu_sentence(text: str, tokens: list[str], bounds: Bounds, tags: list[str], column: int | str) -> str:
    """The rows of one sentence of `text`. Words that share their bounds are a multiword token.

    UD's evaluator refuses a sentence without a tree, so each word gets the first as its head, by the relation `dep`.
    """
    words = [word for word in zip(bounds, map(single_spaced, tokens), tags, strict=True) if word[1]]
    rows, number = [], 0
    for (start, end), group in groupby(words, lambda word: word[0]):
        own = list(group)
        misc = "SpaceAfter=No" if text[end : end + 1].strip() else "_"
        if len(own) > 1:
            rows.append("\t".join([f"{number + 1}-{number + len(own)}", text[start:end], *"_______", misc]))
        for _, token, tag in own:
            number += 1
            tree = ["0", "root"] if number == 1 else ["1", "dep"]
            rows.append(_conllu_row([str(number), token, *"____", *tree, "_", "_" if own[1:] else misc], tag, column))
    return "".join(row + "\n" for row in rows)


def _conllu_row(cells: list[str], tag: str, column: int | str) -> str:
    tag = "_".join(tag.split())
    if isinstance(column, int):
        return "\t".join([*cells[: column - 1], tag, *cells[column:]])
    others = [item for item in cells[-1].split("|") if item != "_" and not item.startswith(column)]
    return "\t".join([*cells[:-1], "|".join([column + tag, *others])])
