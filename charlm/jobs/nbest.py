"""Reading n-best lists, and counting their word errors."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from charlm.errors import CharlmError
from charlm.jobs.arguments import in_batches
from charlm.text import files
from charlm.text.cleaning import clean
from charlm.text.files import PathLike, Reading, as_path
from charlm.text.tables import json_object

Lists: TypeAlias = PathLike | Iterable[Mapping[str, Any]]
_FORM = 'A list looks like {"id": "a", "hyps": [{"text": "some words", "score": -1.5}], "ref": "some words"}.'
_LARGEST_SCORE = 1e100  # its square must still be a number


class NBest(NamedTuple):
    id: str | int
    originals: list[str]
    texts: list[str]  # in the standard form
    scores: list[float]
    reference: str | None
    where: str


def read_lists(source: Lists, reading: Reading) -> Iterator[list[NBest]]:
    """Batches of lists, from JSON lines or from dicts of the same form."""
    if not isinstance(source, str | os.PathLike):
        number = 0
        for records in in_batches(source):
            yield [_checked(record, f"List {number + place}") for place, record in enumerate(records, 1)]
            number += len(records)
        return
    for file in files.files_in(as_path(source)):
        number = 0
        for lines in files.read_raw_lines(file, reading):
            batch = []
            try:
                for line in lines:
                    number += 1
                    if line := line.strip().removeprefix("\ufeff"):
                        where = f"{files.name_of(file)}, line {number}"
                        batch.append(_checked(json_object(line, where), where))
            except CharlmError:
                yield batch
                raise
            yield batch


def word_errors(reference: str, hypothesis: str) -> int:
    """Substitutions, deletions and insertions, of words between whitespace."""
    import jiwer

    expected, found = reference.split(), hypothesis.split()
    if not expected or not found:
        return len(expected) + len(found)
    counts = jiwer.process_words(" ".join(expected), " ".join(found))
    return counts.substitutions + counts.deletions + counts.insertions


def _checked(record: Any, where: str) -> NBest:
    def require(condition: Any, fault: str) -> None:
        if not condition:
            raise CharlmError(f"{where}: {fault}. {_FORM}")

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
    try:
        clean(str(name))
        texts = [clean(text).lstrip() for text in originals]  # decoders often leave a space in front
        reference = None if reference is None else clean(reference)
    except CharlmError as error:
        raise CharlmError(f"{where}: {error}") from None
    return NBest(name, originals, texts, [float(score) for score in scores], reference, where)


def _is_score(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and bool(abs(value) < _LARGEST_SCORE)
