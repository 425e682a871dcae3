"""The figures of `evaluate` for labelled texts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Flags
from charlm.kinds.supervised.model import Confusion, Evaluation, LabelFigures, Threshold
from charlm.text.labels import LabelSpellings, labels_in
from charlm.text.records import listed

MULTI_LABEL_THRESHOLD = 0.5
_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def threshold_of(min_prob: float | None, multi_label: bool) -> float:
    usual = MULTI_LABEL_THRESHOLD if multi_label else 0.0
    return usual if min_prob is None else min_prob


class LabelTally:
    """Counts the outcomes of a test set, under `min_prob` and under each of the thresholds that it could be."""

    def __init__(self, labels: Sequence[str], multi_label: bool, min_prob: float | None) -> None:
        self._places, self._spellings = {label: place for place, label in enumerate(labels)}, LabelSpellings(labels)
        self._labels, self._multi_label, self._min_prob = labels, multi_label, min_prob
        self._least = threshold_of(min_prob, multi_label)
        self._thresholds = sorted({*_THRESHOLDS, self._least})
        # For each threshold: texts with a label, texts that are right, labels given, and right ones among them.
        self._outcomes = np.zeros((len(self._thresholds), 4), np.int64)
        self._pairs: Counter[tuple[str, str]] = Counter()  # of a wanted label and a given one, of which one may be ""
        self._texts = self._unknown_texts = 0

    def add(self, answers: Sequence[str], probs: NDArray[np.float64], is_known: Flags) -> None:
        answers = self._spellings.of(answers)
        marks, has_unseen = np.zeros(probs.shape, bool), np.zeros(len(probs), bool)
        for row, labels in enumerate(map(labels_in, answers)):
            marks[row, [self._places[label] for label in labels if label in self._places]] = True
            has_unseen[row] = any(label not in self._places for label in labels)
        best = probs.argmax(axis=1)
        offered = is_known[:, None] & (self._multi_label or np.arange(probs.shape[1]) == best[:, None])
        for outcomes, least in zip(self._outcomes, self._thresholds, strict=True):
            given = offered & (probs >= least)
            is_covered, is_chosen = given.any(axis=1), least == self._least
            # Giving no label predicts an unseen one, but only under a threshold, and where a text has just one.
            may_abstain = (self._min_prob is not None or not is_chosen) and not self._multi_label
            is_right = (given == marks).all(axis=1) & (~has_unseen | (~is_covered & may_abstain))
            outcomes += [each.sum() for each in (is_covered, is_right, given, given & marks)]
            if is_chosen:
                self._count_pairs(answers, given)
        self._texts += len(answers)
        self._unknown_texts += int((~is_known & marks.any(axis=1)).sum())

    def _count_pairs(self, answers: Sequence[str], given: Flags) -> None:
        for answer, row in zip(answers, given, strict=True):
            wanted, own = labels_in(answer), [self._labels[place] for place in row.nonzero()[0]]
            if self._multi_label:
                self._pairs.update((label, label if label in own else "") for label in wanted)
                self._pairs.update(("", label) for label in own if label not in wanted)
            else:
                self._pairs[answer, "".join(own)] += 1

    def evaluation(self) -> Evaluation:
        rows = [
            Threshold(least, 100 * covered / self._texts, 100 * right / self._texts, 100 * hits / max(given, 1))
            for least, (covered, right, given, hits) in zip(self._thresholds, self._outcomes.tolist(), strict=True)
        ]
        chosen, has_threshold = rows[self._thresholds.index(self._least)], self._min_prob is not None
        figures = evaluation_of(self._pairs, self._labels, has_threshold and not self._multi_label)
        if self._multi_label:
            hits = sum(count for pair, count in self._pairs.items() if all(pair))
            errors = self._pairs.total() - hits
            figures = replace(figures, micro_f1=100 * 2 * hits / max(2 * hits + errors, 1), confusions=())
        unknown = [f"Counted as wrong: {self._unknown_texts:,} with no known text."] if self._unknown_texts else []
        return replace(
            figures,
            examples=self._texts,
            accuracy=chosen.accuracy,
            coverage=chosen.coverage if has_threshold else None,
            thresholds=rows,
            notes=[*figures.notes, *unknown],
        )


def evaluation_of(pairs: Counter[tuple[str, str]], known: Sequence[str], may_abstain: bool = False) -> Evaluation:
    """From the count of each answer and given label, where "" is none. `macro_f1` is over the labels that are either.

    With `may_abstain`, to give none is to predict a label that is not `known`, in all but `accuracy`.
    """
    wanted: Counter[str] = Counter()
    given: Counter[str] = Counter()
    for (answer, label), count in pairs.items():
        wanted[answer] += count
        given[label] += count
    unseen = sorted(wanted.keys() - {"", *known})
    abstained = {label: pairs[label, ""] for label in unseen if may_abstain}
    by_label = {
        label: LabelFigures.of(pairs[label, label], given[label], wanted[label])
        for label in sorted(filter(None, wanted | given))
    }
    # The unseen labels share the blame for the texts that should have had a label.
    for label, count in abstained.items():
        by_label[label] = LabelFigures.of(count, given[""] * count / max(sum(abstained.values()), 1), wanted[label])
    notes = []
    if unseen:
        nearest = listed(get_close_matches(unseen[0][:100], known, n=3, cutoff=0))
        notes.append(
            f"Counted as {'right only if given no label' if may_abstain else 'wrong'}: "
            f"{sum(wanted[label] for label in unseen):,} with a label that the model has not seen ({listed(unseen)}). "
            f"Its nearest are {nearest}."
        )
    return Evaluation(
        examples=pairs.total(),
        accuracy=100 * sum(pairs[label, label] for label in wanted) / max(pairs.total(), 1),
        macro_f1=sum(figures.f1 for figures in by_label.values()) / max(len(by_label), 1),
        by_label=by_label,
        confusions=[
            Confusion(answer, label, count)
            for (answer, label), count in pairs.most_common()
            if answer != label and (label or answer not in abstained)
        ],
        notes=notes,
    )
