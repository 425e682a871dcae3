"""`classify` and `evaluate`, for any model that gives each label a probability."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from charlm.errors import OptionError
from charlm.kinds.supervised.model import (
    Confusion,
    Evaluation,
    EvaluationMixin,
    Example,
    LabelFigures,
    in_runs,
    is_unknown,
)
from charlm.options import ThreadOptions, option, takes
from charlm.text.cleaning import clean, clean_all
from charlm.text.labelled import Labelled, LabelSpellings, labelled_lists, quoted, read_labelled, without_labels
from charlm.training.task import Sources

if TYPE_CHECKING:
    from charlm.keywords import ClassifyKeywords

_BATCH_CHARACTERS = 2**16
_WINDOW_BATCH_CHARACTERS = 2**14
_BATCH_PROBABILITIES = 2**17


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(ThreadOptions):
    min_prob: float = option(
        0.0, "Abstain where the likeliest label's probability is below this.", metavar="P", least=0, most=1
    )


@dataclass(frozen=True, slots=True)
class Classified:
    text: str
    label: str | None  # None under `min_prob`, and for a text that is empty or wholly unknown
    probs: dict[str, float]

    def as_json(self) -> dict[str, Any]:
        return {"text": self.text, "label": self.label, "probs": dict(self.probs)}


class ClassificationMixin(EvaluationMixin):
    """A model supplies `labels` and `label_scores`."""

    answers_keyword = "labels"
    reading_flags = ("label_column", "label_by_file", "unit")

    @property
    @abstractmethod
    def labels(self) -> Sequence[str]:
        """In the order of `label_scores`."""

    @abstractmethod
    def label_scores(self, texts: Sequence[str], threads: int) -> NDArray[np.floating]:
        """[texts, labels]: log P(label | text), plus any constant for each text. Texts are clean, and may be empty."""

    def known_characters(self, characters: set[str]) -> set[str]:
        """Those of `characters` that were seen in training."""
        return characters

    @overload
    def classify(self, text: str, **options: Unpack["ClassifyKeywords"]) -> Classified: ...  # type: ignore[overload-overlap]
    @overload
    def classify(self, text: Iterable[str], **options: Unpack["ClassifyKeywords"]) -> list[Classified]: ...
    @takes(ClassifyOptions)
    def classify(
        self, text: str | Iterable[str], **options: Unpack["ClassifyKeywords"]
    ) -> Classified | list[Classified]:
        """The likeliest label of a text, and every label's probability. Several texts give a list.

        Example:
            classifier.classify("I loved it").label
        """
        settings = ClassifyOptions.from_keywords(options)
        texts = [clean(text)] if isinstance(text, str) else clean_all(text)
        results = [result for batch in self.classified(texts, settings) for result in batch]
        return results[0] if isinstance(text, str) else results

    def classified(self, texts: Iterable[str], options: ClassifyOptions) -> Iterator[list[Classified]]:
        """The results for clean texts, in batches of bounded size."""
        labels = self.needed_labels()
        for batch in self._batches(map(without_labels, texts)):
            probs = softmax(self.label_scores(batch, options.thread_count))
            yield [
                Classified(text, label if max(row) >= options.min_prob else None, dict(zip(labels, row, strict=True)))
                for text, label, row in zip(batch, self._decisions(batch, probs), probs.tolist(), strict=True)
            ]

    def needed_labels(self) -> Sequence[str]:
        if not self.labels:
            raise OptionError(
                "This language model has no labels. Train one with --label-by-file or --label-column. Or give "
                "`charlm classify` a model for each label, and at least two: -m A -m B. "
                "`charlm perplexity` measures this one."
            )
        return self.labels

    def check_reading(self, reading: Any) -> None:
        self.needed_labels()

    @staticmethod
    def read_examples(sources: Sources, reading: Any) -> Iterator[list[Example]]:
        return (list(zip(batch.texts, batch.labels, strict=True)) for batch in labelled_batches(sources, reading))

    def measure(self, batches: Iterable[list[Example]], threads: int) -> Evaluation:
        spellings = LabelSpellings(self.labels)
        pairs: Counter[tuple[str, Any]] = Counter()
        for examples in batches:
            texts, answers = zip(*examples, strict=True)
            given = (self._decisions(batch, self.label_scores(batch, threads)) for batch in self._batches(texts))
            pairs.update(zip(spellings.of(answers), chain.from_iterable(given), strict=True))
        return evaluation_of(pairs, self.labels)

    def _decisions(self, texts: Sequence[str], scores: NDArray[np.floating]) -> list[str | None]:
        labels, known = self.labels, self.known_characters(set("".join(texts)))
        best = scores.argmax(axis=1).tolist()
        return [None if is_unknown(text, known) else labels[place] for text, place in zip(texts, best, strict=True)]

    def _batches(self, texts: Iterable[str]) -> Iterator[list[str]]:
        probabilities = len(self.labels) * _BATCH_CHARACTERS // _BATCH_PROBABILITIES  # counted as characters
        return in_runs(texts, _BATCH_CHARACTERS, lambda text: len(text) + probabilities)


def labelled_batches(sources: Sources, reading: Any) -> Iterator[Labelled]:
    if sources.texts is None:
        return read_labelled(sources.paths, reading, reading.unit or "line")
    return labelled_lists(sources.texts, sources.answers["labels"])


def in_windows(texts: Sequence[str], size: int) -> Iterator[tuple[list[int], list[str]]]:
    """The texts cut every `size` characters, in batches of bounded size: the places of their texts, and the windows."""
    starts = ((place, start) for place, text in enumerate(texts) for start in range(0, len(text) or 1, size))
    windows = ((place, texts[place][start : start + size]) for place, start in starts)
    for batch in in_runs(windows, _WINDOW_BATCH_CHARACTERS, lambda window: len(window[1])):
        yield [place for place, _ in batch], [window for _, window in batch]


def softmax(scores: NDArray[np.floating]) -> NDArray[np.float64]:
    probs: NDArray[np.float64] = np.exp(scores - scores.max(axis=-1, keepdims=True), dtype=np.float64)
    probs /= probs.sum(axis=-1, keepdims=True)
    return probs


def evaluation_of(pairs: Counter[tuple[str, Any]], known: Sequence[str]) -> Evaluation:
    """From the count of each answer and given label. `macro_f1` is over the labels that are either.

    A text that was given no label has None, which counts as wrong.
    """
    wanted: Counter[str] = Counter()
    given: Counter[str] = Counter()
    for (answer, label), count in pairs.items():
        wanted[answer] += count
        given[label] += count
    unlabelled = given.pop(None, 0)  # type: ignore[call-overload]
    by_label = {
        label: LabelFigures.of(pairs[label, label], given[label], wanted[label]) for label in sorted(wanted | given)
    }
    return Evaluation(
        examples=pairs.total(),
        accuracy=100 * sum(pairs[label, label] for label in wanted) / pairs.total(),
        macro_f1=sum(figures.f1 for figures in by_label.values()) / len(by_label),
        by_label=by_label,
        confusions=[
            Confusion(answer, label or "", count) for (answer, label), count in pairs.most_common() if answer != label
        ],
        notes=_unseen_notes(wanted, known)
        + [f"Counted as wrong: {unlabelled:,} with no known text."] * bool(unlabelled),
    )


def _unseen_notes(wanted: Counter[str], known: Sequence[str]) -> list[str]:
    unseen = sorted(wanted.keys() - set(known))
    if not unseen:
        return []
    listed, nearest = quoted(unseen), quoted(get_close_matches(unseen[0][:100], known, n=3, cutoff=0))
    texts = sum(wanted[label] for label in unseen)
    return [
        f"Counted as wrong: {texts:,} with a label that the model has not seen ({listed}). Its nearest are {nearest}."
    ]
