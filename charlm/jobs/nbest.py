"""Reading n-best lists, and counting their word errors."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from rapidfuzz.distance import Levenshtein

from charlm.errors import CharlmError
from charlm.jobs.arguments import in_batches
from charlm.text import files
from charlm.text.cleaning import clean, single_spaced
from charlm.text.files import PathLike, Reading, as_path
from charlm.text.json_fields import json_line

Lists: TypeAlias = PathLike | Iterable[Mapping[str, Any]]
_FORM = 'A list looks like {"id": "a", "hyps": [{"text": "some words", "score": -1.5}], "ref": "some words"}.'
_LARGEST_SCORE = 1e100  # its square must still be a number


class NBest(NamedTuple):
    id: str | int
    originals: list[str]
    texts: list[str]  # in the standard form, with one space between words
    scores: list[float]
    reference: str | None
    where: str


def read_lists(source: Lists, reading: Reading) -> Iterator[list[NBest]]:
    """Batches of lists, from JSON lines or from dicts of the same form."""
    if not isinstance(source, str | os.PathLike):
        number = 0
        for records in in_batches(source):
            yield [_from_caller(record, f"List {number + place}") for place, record in enumerate(records, 1)]
            number += len(records)
        return
    for file in files.files_in(as_path(source)):
        for batch in files.parse_lines(file, reading, partial(_parsed, file)):
            yield [each for each in batch if each]


def word_errors(reference: str, hypothesis: str) -> int:
    """Substitutions, deletions and insertions, of words between whitespace."""
    return Levenshtein.distance(reference.split(), hypothesis.split())


def _parsed(file: PathLike, line: str, number: int) -> NBest | None:
    line = line.strip().removeprefix("\ufeff")
    return _checked(json_line(line), f"{files.name_of(file)}, line {number}") if line else None


def _from_caller(record: Any, where: str) -> NBest:
    try:
        return _checked(record, where)
    except CharlmError as error:
        raise CharlmError(f"{where}: {error}") from None


def _checked(record: Any, where: str) -> NBest:
    def require(condition: Any, fault: str) -> None:
        if not condition:
            raise CharlmError(f"{fault}. {_FORM}")

    require(isinstance(record, Mapping), "not an object")
    name, hypotheses, reference = record.get("id"), record.get("hyps"), record.get("ref")
    require(isinstance(name, str | int), '"id" must be text or a whole number')
    require(isinstance(hypotheses, list | tuple) and hypotheses, '"hyps" must list at least one hypothesis')
    require(
        all(isinstance(each, Mapping) and isinstance(each.get("text"), str) for each in hypotheses),
        'each hypothesis needs a "text"',
    )
    require(reference is None or isinstance(reference, str), '"ref" must be text')
    scores = [each.get("score") for each in hypotheses]
    if all(score is None for score in scores):
        scores = [0.0] * len(scores)
    require(all(map(_is_score, scores)), '"score" must be a finite number, in every hypothesis of a list or in none')
    originals = [each["text"] for each in hypotheses]
    clean(str(name))
    texts = [single_spaced(clean(text)) for text in originals]
    reference = None if reference is None else clean(reference)
    return NBest(name, originals, texts, [float(score) for score in scores], reference, where)


def _is_score(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and bool(abs(value) < _LARGEST_SCORE)
