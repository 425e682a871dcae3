"""What a label is: its spellings, and the checks on a corpus's labels.

A text's answer is one string. Where it may have several labels, they stand in it sorted, with `JOINT` between them.
"""

import numbers
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from charlm import limits
from charlm.errors import CharlmError
from charlm.text.cleaning import normalize
from charlm.text.records import listed

JOINT = "\x1f"  # ASCII's unit separator, which counts as a space and so is in no label
PYTHON_SOURCE = "labels="

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u2060"))
NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.[0-9]{0,9})?")
MISSING = re.compile(r"NaN|nan|NAN|NaT|<NA>|#?N/A|n/a|NULL|null|\\N|#(REF!|VALUE!|DIV/0!|NUM!|NULL!|NAME\?)")
_FEWEST_TO_BE_IDS, _SHARE_OF_IDS = 10, 0.8


class Labelled(NamedTuple):
    """A batch of texts in the standard form, none of them empty."""

    texts: list[str]
    labels: list[str]
    source: str
    lines: Sequence[int] = ()  # from 1: where each text starts, or its place in a Python list
    is_document: bool = False  # the source is one of its label's several files

    def where(self, index: int) -> str:
        has_lines = self.lines and self.source != PYTHON_SOURCE
        return f"{self.source}, line {self.lines[index]}" if has_lines else self.source


def labels_in(answer: str) -> list[str]:
    return answer.split(JOINT) if answer else []


def answer_of(labels: Iterable[str]) -> str:
    return JOINT.join(sorted(set(filter(None, labels))))


class LabelSpellings:
    """Gives labels that are equal as numbers, or but for their spaces, one spelling: the first that it meets."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._exact = {label: label for label in known}
        self._by_value = {_value_of(label): label for label in reversed(self._exact)}

    def of(self, answers: Sequence[str]) -> list[str]:
        sets = {answer: labels_in(answer) for answer in set(answers)}
        for label in sorted(set(chain(*sets.values())) - self._exact.keys(), key=lambda label: (len(label), label)):
            self._exact[label] = self._by_value.setdefault(_value_of(label), label)
        spelt = {answer: answer_of(map(self._exact.__getitem__, labels)) for answer, labels in sets.items()}
        return [spelt[answer] for answer in answers]


class LabelCounts:
    """Counts a corpus's labels as it is read, and refuses those that nothing could be learnt from."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.first_not_one: str | None = None  # where a text first has several labels, or none
        self._first_seen: dict[str, str] = {}
        self._texts = 0

    def add(self, batch: Labelled) -> None:
        for index, answer in enumerate(batch.labels):
            self._texts += 1
            if len(labels := labels_in(answer)) != 1:
                self.first_not_one = self.first_not_one or batch.where(index)
            for label in labels:
                self.counts[label] += 1
                if label not in self._first_seen:
                    self._first_seen[label] = batch.where(index)
                if len(self.counts) > limits.LABELS:
                    self._refuse_ids()
                    raise CharlmError(
                        f"{batch.where(index)}: {listed([label])} is over the limit of {limits.LABELS:,} labels. "
                        "Merge or drop the rare ones."
                    )

    def finish(self, known: Iterable[str] = ()) -> list[str]:
        """Check the whole corpus, and return the notes on it. `known` are the labels of a model that trains on."""
        if not self.counts:
            fault = "has no label" if self._texts else "is empty, or only whitespace"
            raise CharlmError(f"The corpus {fault}. Give a file with labelled text in it.")
        labels = list(dict.fromkeys([*known, *self.counts]))
        if len(labels) == 1:
            raise CharlmError(
                f"{self._first_seen[labels[0]]}: every text from here on has the one label {listed(labels)}"
                f"{' or none' * bool(self.first_not_one)}. "
                "Add texts with another label, or check --label-column or --label-by-file."
            )
        if self.first_not_one and min(self.counts[label] for label in labels) == self._texts:
            raise CharlmError(f"Every text has the same labels ({listed(labels)}). List only those that apply to each.")
        if len(labels) > limits.LABELS:
            raise CharlmError(f"With the model's own, there are over {limits.LABELS:,} labels. Drop the rare ones.")
        self._refuse_ids()
        spellings = defaultdict(list)
        for label in labels:
            spellings[label.casefold()].append(label)
        alike = [group for group in spellings.values() if len(group) > 1]
        notes = [
            f"The labels {listed(group)} differ only by letter case, and are kept apart "
            f"({self._first_seen.get(group[-1], 'in the model')}). If they are one label, write them alike."
            for group in alike[:3]
        ]
        return notes + ([f"So do {len(alike) - 3:,} more groups of labels."] if len(alike) > 3 else [])

    def separator_advice(self) -> str:
        """What to say if labels seem to be several in one, because their parts are labels too."""
        for separator in "|;, ":
            joined = [label for label in self.counts if separator in label]
            parts = Counter(part.strip() for label in joined for part in label.split(separator))
            if sum(part in self.counts for part in parts) > len(parts) / 2 and len(joined) > 1:
                return (
                    f"Labels such as {listed(joined[:1])} look like several in one cell. If they are, add "
                    f"--label-separator {shlex.quote(separator)} to a classifier."
                )
        return ""

    def _refuse_ids(self) -> None:
        texts = max(self._texts, self.counts.total())
        if texts >= _FEWEST_TO_BE_IDS and len(self.counts) > _SHARE_OF_IDS * texts:
            first = next(iter(self.counts))
            raise CharlmError(
                f"{self._first_seen[first]}: {texts:,} texts have {len(self.counts):,} distinct labels "
                f"({listed(islice(self.counts, 3))}, ...), so these look like ids. Name the labels' column with "
                "--label-column, or give --label-by-file a folder that holds a subfolder for each label. "
                f"{self.separator_advice()}".rstrip()
            )


@lru_cache(maxsize=limits.LABELS)
def spaced(label: str) -> str:
    """With single, plain spaces and no invisible characters."""
    return " ".join(label.translate(_INVISIBLE).split())


def _value_of(label: str) -> str | Decimal:
    label = spaced(label)
    return Decimal(label) if NUMBER.fullmatch(label) else label


def as_label(label: object, what: str) -> str:
    if isinstance(label, numbers.Integral) or getattr(label, "dtype", None) == "bool":
        label = str(label)
    elif isinstance(label, float) and label.is_integer():
        label = str(int(label))
    if not isinstance(label, str):
        is_missing = label is None or MISSING.fullmatch(str(label))
        fix = "Drop its text, or give it a label." if is_missing else "Convert it with str()."
        raise CharlmError(f"{what} is {label!r:.40}, but a label is a string or an integer. {fix}")
    if any("\ud800" <= character <= "\udfff" for character in label):
        raise CharlmError(f"{what} is not valid Unicode, so it cannot be a label. Rename it.")
    if not (label := spaced(normalize(label))):
        raise CharlmError(f"{what} is empty, so its text has no label. Give it one.")
    return label


def refuse_forgetting(labels: Sequence[str]) -> None:
    """`labels` are those of the model of --init that the corpus lacks."""
    if labels:
        raise CharlmError(
            f"The corpus has no example of {len(labels):,} label{'s' * (len(labels) > 1)} that the model of --init "
            f"knows ({listed(labels)}), so training would unlearn them. Add examples of each, for instance by "
            "naming the model's own corpus too, or add --drop-labels to go on without them."
        )
