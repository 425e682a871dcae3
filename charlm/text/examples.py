"""What the readers of labelled text and of pairs share: turning records into examples, one at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, Protocol, TypeVar

from charlm.errors import CharlmError
from charlm.text import files, progress
from charlm.text.cleaning import check_listed, clean_all
from charlm.text.files import PathLike, Reading
from charlm.text.records import refuse_or_skip

_HEADING = re.compile(
    r"(text|sentence|review|message|document|utterance|query|question|tweet|comment|content|phrase|word|lemma|form"
    r"|label|class|category|intent|topic|sentiment|tag|answer|source|target|src|tgt|trg|input|output|original"
    r"|translation|transliteration|romani[sz]ation|pronunciation|transcription|ipa|phone|phoneme|grapheme|feature"
    r"|english|french|german|spanish|italian|portuguese|russian|korean|chinese|japanese|hindi|arabic"
    r"|en|eng|fr|fra|deu|es|spa|ru|ko|kor|zh)s?([_ -]?(text|sentence|word|name))?",
    re.IGNORECASE,
)


class _Numbered(Protocol):
    @property
    def line(self) -> int: ...


_Record = TypeVar("_Record", bound=_Numbered)
_Example = TypeVar("_Example")


def parsed(
    batches: Iterable[Sequence[_Record]], parse: Callable[[_Record], _Example | None], file: PathLike, reading: Reading
) -> Iterator[list[_Example]]:
    """Batches of `parse(record)`, without those that give None. A CharlmError marks a record to refuse or skip."""
    name = files.name_of(file)
    with progress.skipping(f"the examples of {name}", reading.skip_bad) as skipped:
        for records in batches:
            examples = []
            for record in records:
                try:
                    examples.append(parse(record))
                except CharlmError as error:
                    refuse_or_skip(f"{name}, line {record.line}: {error}", skipped)
            if found := [example for example in examples if example is not None]:
                yield found


class Header:
    """Spots a header that was read as a record: above numbered columns, or repeated where two tables were joined."""

    def __init__(self, columns: Sequence[str] = ()) -> None:
        self._is_expected = all(column.strip().isdecimal() for column in columns)
        names = [] if self._is_expected else [column.strip().casefold() for column in columns[:2]]
        self._known = [names, ["text", "label"], ["source", "target"]]

    def matches(self, values: Sequence[str]) -> bool:
        names = [value[:100].strip().casefold() for value in values[:2]]
        if self._is_expected and len(set(names)) == 2 and all(map(_HEADING.fullmatch, names)):
            self._known.append(names)
        self._is_expected = False
        return names in self._known


def paired(
    texts: Iterable[Any], answers: Iterable[Any], keyword: str, cleaned: bool = True
) -> Iterator[tuple[int, Any, Any]]:
    """Python's `texts=` with the list beside it, such as `labels=`: each position, its text and its answer."""
    check_listed(texts)
    check_listed(answers)
    ended: Any = object()
    for index, (text, answer) in enumerate(zip_longest(texts, answers, fillvalue=ended)):
        if text is ended or answer is ended:
            shorter = "texts" if text is ended else keyword
            raise CharlmError(f"{shorter} ends first, after {index:,}. Give one {keyword[:-1]} for each text.")
        yield index, clean_all([text], index)[0] if cleaned else text, answer
