"""Scores, labels and pronunciations in the forms that other tools read."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from charlm.arrays import Ids
from charlm.errors import CharlmError, OptionError
from charlm.jobs import ModelLike, as_model, clean_batches
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.options import ScoreOptions
from charlm.kinds.language.results import Score
from charlm.options import option, takes
from charlm.text.cleaning import single_spaced
from charlm.text.records import Row
from charlm.text.tokenizers import EOS, Tokenizer

if TYPE_CHECKING:
    from charlm.keywords import FormatKeywords

_SURPRISAL_HEADER = "sentence_id\ttoken_id\ttoken\tsurprisal"
_SPACES = re.compile(" +")
_FORMULA = re.compile(r" *[-=+@\t\r]")
_PLAIN_NUMBER = re.compile(r" *[-+][\d.,]*\d\.?([eE][-+]?\d+)?%? *")
_LEAST_LEXICON_PROB = 0.01  # the Montreal Forced Aligner takes no less, and Kaldi no zero
_RESERVED_WORDS = ("<s>", "</s>", "<eps>", "#0")  # by Kaldi


@dataclass(frozen=True, kw_only=True)
class FormatOptions(ScoreOptions):
    format: str | None = option(
        None, "Print the scores in another tool's format.", choices=("kenlm", "kaldi", "surprisal")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.format and self.tokens:
            raise OptionError("Give only one of --format and --tokens.")
        if self.format == "surprisal" and (self.context or not self.bos):
            raise OptionError("--format surprisal reads whole sentences. Leave out --context and --no-bos.")


@takes(FormatOptions)
def format_scores(
    model: ModelLike, texts: str | Iterable[str], format: str, **options: Unpack["FormatKeywords"]
) -> list[str]:
    """The lines that `charlm score --format` prints for these texts. `model` may be a path.

    Example:
        charlm.format_scores(model, ["emma"], "kenlm")
    """
    formatter = Formatter(as_model(model), FormatOptions.from_keywords({"format": str(format), **options}))
    batches = clean_batches([texts] if isinstance(texts, str) else texts)
    return [line for batch in batches for line in formatter.format(batch.texts)[1]]


class Formatter:
    """Formats one stream of texts, a batch at a time."""

    def __init__(self, model: LanguageModel, options: FormatOptions) -> None:
        self._model, self._options = model, options
        self._sentences = 0

    def format(self, texts: Sequence[str]) -> tuple[list[Score], list[str]]:
        """The scores of clean texts, and the lines to print."""
        formats = {"kenlm": self._kenlm, "kaldi": self._kaldi, "surprisal": self._surprisal}
        return formats[str(self._options.format)](texts)

    def _kenlm(self, texts: Sequence[str]) -> tuple[list[Score], list[str]]:
        scores = self._model.score_clean([_words_of(text) for text in texts], self._options)
        return scores, [f"Total: {score.log_prob / math.log(10):.6f} OOV: {score.unknown}" for score in scores]

    def _kaldi(self, texts: Sequence[str]) -> tuple[list[Score], list[str]]:
        utterances = [text.split(maxsplit=1) for text in texts if text]
        scores = self._model.score_clean([_words_of("".join(fields[1:])) for fields in utterances], self._options)
        pairs = zip(utterances, scores, strict=True)
        return scores, [f"{fields[0]} {abs(score.log_prob):.6f}" for fields, score in pairs]

    def _surprisal(self, texts: Sequence[str]) -> tuple[list[Score], list[str]]:
        # A model of Chinese or Japanese may know no space. There, spaces only mark the words.
        spaced = " " in self._model.stored.tokenizer.alphabet
        if not spaced:
            texts = list(map(self._model.runtime.as_scored, texts))
        unmarked = texts if spaced else [_SPACES.sub("", text) for text in texts]
        scores = self._model.score_clean(unmarked, replace(self._options, format=None, tokens=True))
        lines = [] if self._sentences else [_SURPRISAL_HEADER]
        for text, score in zip(texts, scores, strict=True):
            self._sentences += 1
            for number, (word, bits) in enumerate(self._word_bits(score, None if spaced else text), 1):
                lines.append(f"{self._sentences}\t{number}\t{_quoted(word)}\t{bits:.6f}")
        return scores, lines

    def _word_bits(self, score: Score, marked: str | None) -> Iterable[tuple[str, float]]:
        """A token counts toward the word in which it starts, or else the next: a word pays for the space before it."""
        tokenizer = self._model.stored.tokenizer
        words, ends, end = (score.text if marked is None else marked).split(), [], 0
        for word in words:
            # Without its spaces, a text may have lost more to --strip.
            end = min(max(score.text.find(word, end), end) + len(word), len(score.text))
            ends.append(end)
        words += [tokenizer.label(EOS)] * self._options.eos
        bits = [-step.log_prob / math.log(2) for step in score.steps or []]
        starts = np.append(0, token_ends(tokenizer, score.text))[: len(bits)]
        word_ends = byte_offsets(score.text)[ends]
        totals = np.bincount(word_ends.searchsorted(starts, side="right"), bits, len(words))
        return zip(words, totals.tolist(), strict=True)


def _words_of(text: str) -> str:
    """The line breaks inside a paragraph stay."""
    return "\n".join(map(single_spaced, text.split("\n")))


def _quoted(cell: str, special: str = "") -> str:
    """In quotes, if it has one or a `special` character. Python's `csv` leaves a CR bare, which would end the row."""
    return '"' + cell.replace('"', '""') + '"' if any(each in cell for each in '"' + special) else cell


class CsvTable:
    """Writes a table again, with more columns. A column that has the name of an added one gets `input_` before it."""

    def __init__(self, added: Sequence[str]) -> None:
        self._added = added
        self._columns: dict[tuple[str, int], None] = {}  # each name, with the number of times that it came before

    def text(self, rows: Iterable[Row | str], added: Iterable[Sequence[str]]) -> str:
        """The next lines, under the header if they are the first. A plain text is a row with the one column `text`."""
        records = [{("text", 0): row} if isinstance(row, str) else _by_name(row) for row in rows]
        lines: list[Sequence[Any]] = []
        if not self._columns:
            self._columns = dict.fromkeys(column for record in records for column in record)
            lines.append([*(self._renamed(name) for name, _ in self._columns), *self._added])
        for record, cells in zip(records, added, strict=True):
            if late := [column for column in record if column not in self._columns]:
                raise CharlmError(
                    f"The field {late[0][0]!r:.60} first comes after the CSV's header was written. "
                    "Give the first record every field, or use --json."
                )
            lines.append([*map(record.get, self._columns), *cells])
        return "".join(",".join(_quoted(_inert(cell), ",\r\n") for cell in line) + "\n" for line in lines)

    def _renamed(self, name: str) -> str:
        if name.casefold() in self._added:
            while (name, 0) in self._columns:
                name = f"input_{name}"
        return name


def _by_name(row: Row) -> dict[tuple[str, int], Any]:
    seen: Counter[str] = Counter()
    cells = {}
    for name, cell in zip(row.names, row.cells, strict=False):
        cells[name, seen[name]] = cell
        seen[name] += 1
    return cells


def _inert(cell: Any) -> str:
    """A cell that no spreadsheet runs as a formula: an apostrophe marks it as text."""
    text = cell if isinstance(cell, str) else "" if cell is None else json.dumps(cell, ensure_ascii=False)
    text = text.encode(errors="backslashreplace").decode()  # JSON can hold half of a surrogate pair
    return "'" + text if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


class LexiconWriter:
    """Writes Kaldi's lexiconp.txt, which the Montreal Forced Aligner reads too. Both cut a line at any space."""

    def __init__(self) -> None:
        self._words: set[str] = set()
        self._left_out: list[str] = []
        self._joined: list[str] = []

    def text(self, source: str, outputs: Iterable[tuple[str, float]]) -> str:
        """The lines of a source's outputs and their log probabilities. Kaldi refuses a repeated or an empty entry."""
        if not (word := "_".join(source.split())) or word in self._words:
            return ""
        self._words.add(word)
        probs: dict[str, float] = {}
        for output, log_prob in outputs:
            if output.strip() and word not in _RESERVED_WORDS:
                probs.setdefault(" ".join(output.split()), min(max(math.exp(log_prob), _LEAST_LEXICON_PROB), 1))
        if not probs:
            self._left_out.append(word)
        elif word != source.strip():
            self._joined.append(word)
        return "".join(f"{word}\t{prob:.6f}\t{output}\n" for output, prob in probs.items())

    def notes(self) -> list[str]:
        changes = {
            "Sources that were left out, because they have no output or Kaldi reserves them": self._left_out,
            "Sources whose spaces became underscores, because a lexicon's word has none": self._joined,
        }
        return [f"{what}: {len(words):,}, such as {words[0]!r:.60}." for what, words in changes.items() if words]


def token_ends(tokenizer: Tokenizer, text: str) -> Ids:
    """The offset in the text's UTF-8 after each of its tokens. EOS takes one byte past the end."""
    encoded, data = tokenizer.encode([text]), text.encode()
    surfaces = tokenizer.surfaces(encoded)[:-1]
    if not tokenizer.pretokenized:
        return np.cumsum([*map(len, surfaces), 1], dtype=np.int64)
    # Fields do not record the whitespace between them, and <unk> comes back in capitals.
    ends, data = [0], data.lower()
    for surface in surfaces:
        field = surface.removeprefix(b" ").lower()
        ends.append(data.index(field, ends[-1]) + len(field))
    return np.array([*ends[1:], len(data) + 1], np.int64)


def byte_offsets(text: str) -> Ids:
    """The offset in the text's UTF-8 of each character, and of its end."""
    data = np.frombuffer(text.encode() + b"\0", np.uint8)
    return np.flatnonzero(data & 0xC0 != 0x80)
