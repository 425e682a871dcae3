"""`charlm.audit`: find the rows of a labelled corpus that are most likely to be mislabelled.

Each row is judged by a classifier that never saw it, and ranked by the probability of its own label.
"""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import Field, asdict, dataclass, fields, replace
from itertools import compress, islice
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack, cast

import numpy as np

from charlm.arrays import Ids
from charlm.errors import CharlmError, OptionError, require
from charlm.kinds.classifier.dataset import ClassifierDataset
from charlm.kinds.classifier.model import Classifier
from charlm.kinds.supervised.label_figures import LabelTally
from charlm.kinds.supervised.labelling import Classified, ClassifyOptions, labelled_batches
from charlm.kinds.supervised.model import Evaluation, Labels
from charlm.kinds.supervised.split import folds_of
from charlm.kinds.train import Paths, train_model
from charlm.options import flag_of, option, takes
from charlm.text.features import distinct
from charlm.text.labels import JOINT, PYTHON_SOURCE, LabelCounts, LabelSpellings, labels_in
from charlm.training.events import Event, Note, Report, Stepped, ignore
from charlm.training.options import KIND_FLAGS, TrainOptions
from charlm.training.task import Sources

if TYPE_CHECKING:
    from charlm.keywords import AuditKeywords

_FILE_FLAGS = ("output", "overwrite", "resume", "with_corpus", "checkpoint_every")
_FOREIGN_FLAGS = (*_FILE_FLAGS, *(name for name in KIND_FLAGS if name not in ClassifierDataset.own_flags))


@dataclass(frozen=True, kw_only=True)
class AuditOptions(TrainOptions):
    folds: int = option(5, "The parts for cross-validation. A classifier is trained without each.", least=2, most=100)
    k: int | None = option(None, "List only this many rows. Default: all, or 20 on a terminal.", flags=("-k",), least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task not in (None, "classifier"):
            raise OptionError("audit checks a classifier's labels. Leave --task out.")
        usual = TrainOptions()
        if given := [name for name in _FOREIGN_FLAGS if getattr(self, name) != getattr(usual, name)]:
            raise OptionError(f"{flag_of(given[0])} is not for audit, which trains classifiers and keeps none.")

    @classmethod
    def sections(cls) -> dict[str, list[Field[Any]]]:
        own = [each for each in fields(cls) if not hasattr(TrainOptions, each.name)]
        sections = {"Cross-validation": own} | TrainOptions.sections()
        return {name: [each for each in sections[name] if each.name not in _FOREIGN_FLAGS] for name in sections}


@dataclass(frozen=True, slots=True)
class Audited:
    """One row. In a multi-label corpus, `label` and `predicted` are lists."""

    file: str | None
    line: int  # where the row starts, or its place in `texts`, from 1
    text: str
    label: str | list[str]
    predicted: str | list[str] | None
    prob: float  # of `label`

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


class _Row(NamedTuple):
    file: str | None
    line: int
    text: str
    answer: str
    document: str  # rows of one name share a fold


@takes(AuditOptions)
def audit(
    *corpus: Paths, texts: Iterable[str] | None = None, labels: Labels | None = None, **options: Unpack["AuditKeywords"]
) -> list[Audited]:
    """Cross-validate a classifier, and list the corpus's rows with the most likely to be mislabelled first.

    `corpus`, `texts` and `labels` are as for `train`. `time` is shared among the folds.

    Example:
        charlm.audit(texts=["good film", "good book", "bad film", "bad book"], labels=[1, 1, 0, 0], folds=2, epochs=5)
    """
    return cross_validate(Sources.of(corpus, texts, labels=labels), AuditOptions.from_keywords(options))[0]


def cross_validate(
    sources: Sources, options: AuditOptions, report: Report = ignore
) -> tuple[list[Audited], Evaluation]:
    """The rows, the most doubtful first, and the figures over all folds."""
    require("torch", "Training")
    deadline = time.monotonic() + (options.seconds or math.inf)
    counts = LabelCounts()
    rows = list(_read(sources, options, counts))
    for note in counts.finish():
        report(Note(note))
    separator = options.label_separator or (JOINT if counts.first_not_one else None)
    folds = _folds(rows, options.folds)
    report(Note(f"Training {options.folds} classifiers, each without its own part of the {len(rows):,} rows."))

    # A fold may hold the only rows of a label that the model of --init knows.
    training = {each.name: getattr(options, each.name) for each in fields(TrainOptions)}
    training |= {"task": "classifier", "label_separator": separator, "drop_labels": bool(options.init)}
    labels, audited = list(counts.counts), []
    tally = LabelTally(labels, separator is not None, None)
    for fold in range(options.folds):
        held, others = list(compress(rows, folds == fold)), list(compress(rows, folds != fold))
        if options.seconds:
            training["time"] = max((deadline - time.monotonic()) / (options.folds - fold), 0.1)
        lists = Sources([], [row.text for row in others], {"labels": [labels_in(row.answer) for row in others]})
        model = cast(Classifier, train_model(lists, TrainOptions(**training), _overall(report, fold, options.folds))[0])
        spelt, remaining = LabelSpellings(model.labels).of(labels), iter(held)
        for results in model.classified((row.text for row in held), ClassifyOptions(threads=options.threads)):
            own = list(islice(remaining, len(results)))
            probs = np.array([[result.probs.get(label, 0.0) for label in spelt] for result in results])
            tally.add([row.answer for row in own], probs, np.array([result.label is not None for result in results]))
            audited += [_judged(*each, labels) for each in zip(own, results, probs.tolist(), strict=True)]
    return sorted(audited, key=lambda row: row.prob)[: options.k], tally.evaluation()


def _read(sources: Sources, options: AuditOptions, counts: LabelCounts) -> Iterator[_Row]:
    if sources.texts is not None and not sources.answers:
        raise CharlmError("audit needs labels=[...] beside texts=[...].")
    for batch in labelled_batches(sources, options, may_be_several=True):
        counts.add(batch)
        file = None if batch.source == PYTHON_SOURCE else batch.source
        for line, text, answer in zip(batch.lines, batch.texts, batch.labels, strict=True):
            yield _Row(file, line, text, answer, f"file {file}" if batch.is_document else f"text {text}")


def _folds(rows: list[_Row], count: int) -> Ids:
    documents = distinct(row.document for row in rows)[1]
    strata = distinct(row.answer for row in rows)[1]
    folds = folds_of(lambda at: ClassifierDataset.group((rows[at].text, None)), strata, documents, count)
    if (found := folds.max() + 1) < count:
        raise CharlmError(
            f"The corpus has only {found} distinct texts or documents, too few for {count} folds. Lower --folds."
        )
    for fold in range(count):
        if len({label for row in compress(rows, folds != fold) for label in labels_in(row.answer)}) < 2:
            raise CharlmError("Cross-validation needs two labels that have several distinct texts each. Add texts.")
    return folds


def _overall(report: Report, fold: int, folds: int) -> Report:
    """Passes on a fold's steps as a part of the whole. Its plan and its notes would be the same each time."""
    began = time.monotonic()

    def passed_on(event: Event) -> None:
        if isinstance(event, Stepped):
            later = (folds - 1 - fold) * (time.monotonic() - began + event.seconds_left)
            report(replace(event, progress=(fold + event.progress) / folds, seconds_left=event.seconds_left + later))

    return passed_on


def _judged(row: _Row, result: Classified, probs: list[float], labels: list[str]) -> Audited:
    if result.labels is None:
        return Audited(row.file, row.line, row.text, row.answer, result.label, probs[labels.index(row.answer)])
    own = labels_in(row.answer)
    prob = math.prod(each if label in own else 1 - each for label, each in zip(labels, probs, strict=True))
    return Audited(row.file, row.line, row.text, own, result.labels, prob)
