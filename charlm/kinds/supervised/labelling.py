"""`classify` and `evaluate`, for any model that gives each label a probability."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Flags
from charlm.errors import OptionError
from charlm.kinds.supervised.label_figures import LabelTally, threshold_of
from charlm.kinds.supervised.model import EvaluateOptions, Evaluation, EvaluationMixin, Example, in_runs, is_unknown
from charlm.options import ThreadOptions, option, takes
from charlm.text.cleaning import clean, clean_all
from charlm.text.labelled import labelled_lists, read_labelled, without_labels
from charlm.text.labels import Labelled
from charlm.training.task import Sources

if TYPE_CHECKING:
    from charlm.keywords import ClassifyKeywords

_BATCH_CHARACTERS = 2**16
_WINDOW_BATCH_CHARACTERS = 2**14
_LABELS_A_CHARACTER = 2  # in a batch, this many probabilities count as one character


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(ThreadOptions):
    min_prob: float | None = option(
        None,
        "Give no label whose probability is below this. Default: 0, or 0.5 for a multi-label model.",
        metavar="P",
        least=0,
        most=1,
    )


@dataclass(frozen=True, slots=True)
class Classified:
    text: str
    label: str | None  # the likeliest. None under `min_prob`, and for a text that is empty or wholly unknown
    probs: dict[str, float]
    labels: list[str] | None = None  # from a multi-label model: all that reach `min_prob`, the likeliest first

    def as_json(self) -> dict[str, Any]:
        several = {} if self.labels is None else {"labels": list(self.labels)}
        return {"text": self.text, "label": self.label, **several, "probs": dict(self.probs)}

    def described(self) -> str:
        """The decision, for people."""
        if self.labels is None:
            return f"{self.label or '?'} ({max(self.probs.values()):.0%})"
        return ", ".join(f"{label} ({self.probs[label]:.0%})" for label in self.labels) or "no label"


class ClassificationMixin(EvaluationMixin):
    """A model supplies `labels` and `label_scores`."""

    answers_keyword = "labels"
    reading_flags: ClassVar[tuple[str, ...]] = ("label_column", "label_by_file", "unit")
    multi_label = False

    @property
    @abstractmethod
    def labels(self) -> Sequence[str]:
        """In the order of `label_scores`."""

    @abstractmethod
    def label_scores(self, texts: Sequence[str], threads: int) -> NDArray[np.floating]:
        """[texts, labels]: log P(label | text), plus any constant for each text, or if `multi_label` the log odds.

        Texts are clean, and may be empty.
        """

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
        labels, least = self.needed_labels(), threshold_of(options.min_prob, self.multi_label)
        for batch in self._batches(map(without_labels, texts)):
            probs, is_known = self._probs(batch, options.thread_count)
            results = []
            for text, row, is_given in zip(batch, probs, (probs >= least) & is_known[:, None], strict=True):
                best = int(row.argmax())
                label, several = labels[best] if is_given[best] else None, None
                if self.multi_label:
                    several = [labels[place] for place in np.argsort(-row, kind="stable")[: is_given.sum()]]
                results.append(Classified(text, label, dict(zip(labels, row.tolist(), strict=True)), several))
            yield results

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

    def measure(self, batches: Iterable[list[Example]], options: EvaluateOptions) -> Evaluation:
        tally = LabelTally(self.labels, self.multi_label, options.min_prob)
        for examples in batches:
            answers = (answer for _, answer in examples)
            for texts in self._batches(text for text, _ in examples):
                tally.add(list(islice(answers, len(texts))), *self._probs(texts, options.thread_count))
        return tally.evaluation()

    def _probs(self, texts: Sequence[str], threads: int) -> tuple[NDArray[np.float64], Flags]:
        """[texts, labels], and whether the model knows anything of each text."""
        known = self.known_characters(set("".join(texts)))
        is_known = np.array([not is_unknown(text, known) for text in texts])
        return probabilities(self.label_scores(texts, threads), self.multi_label), is_known

    def _batches(self, texts: Iterable[str]) -> Iterator[list[str]]:
        return in_runs(texts, _BATCH_CHARACTERS, lambda text: len(text) + len(self.labels) // _LABELS_A_CHARACTER)


def labelled_batches(sources: Sources, reading: Any, may_be_several: bool = False) -> Iterator[Labelled]:
    if sources.texts is None:
        return read_labelled(sources.paths, reading, reading.unit or "line", may_be_several)
    return labelled_lists(sources.texts, sources.answers["labels"], reading.label_separator, may_be_several)


def in_windows(texts: Sequence[str], size: int) -> Iterator[tuple[list[int], list[str]]]:
    """The texts cut every `size` characters, in batches of bounded size: the places of their texts, and the windows."""
    starts = ((place, start) for place, text in enumerate(texts) for start in range(0, len(text) or 1, size))
    windows = ((place, texts[place][start : start + size]) for place, start in starts)
    for batch in in_runs(windows, _WINDOW_BATCH_CHARACTERS, lambda window: len(window[1])):
        yield [place for place, _ in batch], [window for _, window in batch]


def probabilities(scores: NDArray[np.floating], multi_label: bool) -> NDArray[np.float64]:
    """The softmax of each text's scores, or the sigmoid of each score."""
    scores = scores.astype(np.float64)
    probs: NDArray[np.float64]
    if multi_label:
        probs = np.exp(-np.logaddexp(0, -scores))
    else:
        probs = np.exp(scores - scores.max(axis=-1, keepdims=True))
        probs /= probs.sum(axis=-1, keepdims=True)
    return probs
