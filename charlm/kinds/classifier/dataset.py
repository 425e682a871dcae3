"""A classifier's labelled texts, and their features batch by batch."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from charlm.arrays import Flags, Floats, Ids, Tensors
from charlm.errors import OptionError
from charlm.kinds.classifier.config import StoredClassifier
from charlm.kinds.classifier.features import WINDOW, Bags, FeatureSettings, FeatureVocabulary, TextFeatures
from charlm.kinds.classifier.model import Classifier
from charlm.kinds.supervised.dataset import Document, SupervisedDataset, runs
from charlm.kinds.supervised.labelling import labelled_batches
from charlm.kinds.supervised.model import Example, in_runs
from charlm.text.labels import JOINT, LabelCounts, LabelSpellings, labels_in
from charlm.training.events import Note, Report
from charlm.training.options import TrainOptions
from charlm.training.task import PriorModel, Sources

_RUN_CHARACTERS = 2**18
_CACHED_CHARACTERS = 2**22  # features take about 40 bytes for each character
_SAMPLED_CHARACTERS = 2**24  # enough to find and weigh as many features as a file has room for
_ADDED_COUNT = 0.3  # smooths naive Bayes's counts


class FeatureCounts(NamedTuple):
    """How many of some `texts` have each feature."""

    by_label: Floats  # [features, the linear model's columns]
    overall: Floats
    texts: int

    def scales(self) -> Floats:
        """How much each feature counts: more if it is rare, or if naive Bayes finds that it tells labels apart."""
        rarity = 1 + np.log(self.texts / self.overall.clip(min=1))
        spread = np.log((self.by_label + 1) / (self.by_label + 1).sum(axis=0)).std(axis=1)
        scales: Floats = np.sqrt(rarity * (spread + 0.01)).astype(np.float16).astype(np.float32)
        return scales

    def log_ratios(self) -> Floats:
        """Naive Bayes's evidence of each feature for each label, against the texts without that label."""
        inside = self.by_label + _ADDED_COUNT
        outside = (self.overall[:, None] - self.by_label).clip(min=0) + _ADDED_COUNT
        ratios: Floats = np.log(inside / inside.sum(axis=0) * outside.sum(axis=0) / outside)
        return ratios


class TrainingTexts:
    """The features of a small corpus are worked out once, and those of a large one for each batch."""

    def __init__(self, texts: Sequence[str], vocabulary: FeatureVocabulary) -> None:
        self._texts, self._vocabulary = texts, vocabulary
        self._sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        self._cache: TextFeatures | None = None
        if self._sizes.sum() <= _CACHED_CHARACTERS:
            self._cache = seen = TextFeatures.joined(map(vocabulary.read_whole, in_text_runs(texts)))
            self._token_bounds, self._text_bounds = _bounds(seen.lengths), _bounds(seen.by_text.sizes)
            self._vector_bounds = _bounds(seen.by_token.sizes)[self._token_bounds]
            tokens = seen.lengths
        else:
            sample = [text[:1000] for text in texts[:: len(texts) // 200 + 1]]
            tokens = np.ceil(self._sizes * (vocabulary.read(sample).lengths.sum() / sum(map(len, sample))))
        # The tokens that the recurrent network reads of each text, which for a large corpus are estimates.
        self.lengths: Ids = _in_one_window(tokens, self._sizes)

    def batch(self, places: Ids, random: np.random.Generator) -> TextFeatures:
        """The linear model gets all of a long text, and the recurrent network one window from a random place in it."""
        seen = self._whole(places)
        lengths = _in_one_window(seen.lengths, self._sizes[places])
        if (lengths == seen.lengths).all():
            return seen
        kept = runs(_bounds(seen.lengths)[:-1] + random.integers(seen.lengths - lengths + 1), lengths)
        rows, sizes = seen.by_token
        return TextFeatures(lengths, Bags(rows[runs(_bounds(sizes)[kept], sizes[kept])], sizes[kept]), seen.by_text)

    def feature_counts(self, answers: "Answers", shape: tuple[int, ...]) -> FeatureCounts:
        """Of texts from all over the corpus. `shape` is that of the linear model."""
        by_label, overall = np.zeros(shape, np.float32), np.zeros(shape[0], np.float32)
        sample = even_sample(self._texts)
        for run in map(np.array, in_runs(sample, _RUN_CHARACTERS, lambda place: len(self._texts[place]))):
            bags, own = self._whole(run).by_text, answers.of(run)
            sizes = bags.sizes[own.owners()]
            rows = bags.rows[runs(_bounds(bags.sizes)[own.owners()], sizes)]
            np.add.at(by_label.reshape(-1), rows * shape[1] + np.repeat(own.rows % shape[1], sizes), np.float32(1))
            overall += np.bincount(bags.rows, minlength=shape[0])
        return FeatureCounts(by_label, overall, len(sample))

    def _whole(self, places: Ids) -> TextFeatures:
        if (seen := self._cache) is None:
            seen = self._vocabulary.read_whole([self._texts[place] for place in places.tolist()])
            return TextFeatures(seen.lengths, *(Bags(rows.astype(np.int64), sizes) for rows, sizes in seen[1:]))
        by_token = Bags(
            _slices(seen.by_token.rows, self._vector_bounds, places),
            _slices(seen.by_token.sizes, self._token_bounds, places),
        )
        by_text = Bags(_slices(seen.by_text.rows, self._text_bounds, places), seen.by_text.sizes[places])
        return TextFeatures(seen.lengths[places], by_token, by_text)


def even_sample(texts: Sequence[str]) -> list[int]:
    """The places of all the texts or, in a large corpus, of a random part. Every nth could be all of one label."""
    wanted = math.ceil(len(texts) * _SAMPLED_CHARACTERS / sum(map(len, texts)))
    places: list[int] = np.sort(np.random.default_rng(0).permutation(len(texts))[: max(wanted, 2)]).tolist()
    return places


def in_text_runs(texts: Iterable[str]) -> Iterator[list[str]]:
    return in_runs(texts, _RUN_CHARACTERS)


def _in_one_window(tokens: Any, characters: Ids) -> Ids:
    lengths: Ids = np.ceil(tokens * np.minimum(1, WINDOW / characters)).astype(np.int64)
    return lengths


def _bounds(sizes: Ids) -> Ids:
    return np.append(0, sizes.cumsum())


def _slices(values: Any, bounds: Ids, places: Ids) -> Ids:
    """The values of the texts at `places`, end to end. Text n has those from `bounds[n]` to `bounds[n + 1]`."""
    pairs = zip(bounds[places].tolist(), bounds[places + 1].tolist(), strict=True)
    return np.concatenate([values[start:end] for start, end in pairs], dtype=np.int64)


class ClassifierDataset(SupervisedDataset):
    model_class = Classifier
    stored_class = StoredClassifier
    own_flags = (*Classifier.reading_flags, "bidirectional", "drop_labels", "balance")
    answers_keyword = Classifier.answers_keyword

    _texts: TrainingTexts | None = None

    def __init__(self, examples: list[Example], *others: Any) -> None:
        self.multi_label = any(len(labels_in(answer)) != 1 for _, answer in examples)
        self.label_counts = Counter(label for _, answer in examples for label in labels_in(answer))
        super().__init__(examples, *others)

    def stratum(self, example: Example) -> str:
        """The rarest of its labels, because most combinations of labels are too rare to split."""
        return min(labels_in(example[1]), key=self.label_counts.__getitem__, default="")

    @staticmethod
    def shown(example: Example) -> str:
        labels = labels_in(example[1])
        return SupervisedDataset.shown((example[0], labels[0] if len(labels) == 1 else labels))

    @classmethod
    def read(cls, sources: Sources, options: TrainOptions, earlier: PriorModel | None, report: Report) -> Self:
        parent = earlier.stored if earlier else None
        if options.label_by_file and options.label_separator:
            raise OptionError("--label-separator is for the cells of --label-column. Leave it out.")
        separator = options.label_separator or (parent and Classifier.separator_of(parent))
        options = replace(options, unit=unit_of(options, parent), label_separator=separator)
        self = super().read(sources, options, earlier, report)
        self.multi_label |= separator is not None
        return self

    @classmethod
    def read_valid(cls, options: TrainOptions, examples: list[Example]) -> list[Example]:
        if options.valid and any(len(labels_in(answer)) != 1 for _, answer in examples):
            options = replace(options, label_separator=options.label_separator or JOINT)
        return super().read_valid(options, examples)

    @classmethod
    def read_corpus(
        cls, sources: Sources, options: TrainOptions, earlier: PriorModel | None, report: Report
    ) -> Iterator[list[Example]]:
        known = earlier.stored.labels if earlier else ()
        counts, spellings = LabelCounts(), LabelSpellings(known)
        # A run of release 2 read only the start of a long text, and goes on as it began.
        end = WINDOW if earlier and earlier.resuming and not earlier.stored.features.one_bag else None
        for batch in labelled_batches(sources, options, may_be_several=not (earlier and earlier.resuming)):
            counts.add(batch := batch._replace(labels=spellings.of(batch.labels)))
            examples = [(text[:end], label) for text, label in zip(batch.texts, batch.labels, strict=True)]
            yield Document(examples, batch.source) if batch.is_document else examples
        notes = counts.finish(() if options.drop_labels else known)
        if options.label_separator is None and counts.first_not_one:
            notes.append(f"Not every text has one label ({counts.first_not_one}), so this is a multi-label classifier.")
        elif options.label_separator is None:
            notes.append(counts.separator_advice())
        for note in filter(None, notes):
            report(Note(note))

    def forgotten_labels(self, parent: StoredClassifier) -> list[str]:
        present = {label for _, answer in self.train for label in labels_in(answer)}
        return [label for label in parent.labels if label not in present]

    def texts(self, features: FeatureSettings, tensors: Tensors) -> TrainingTexts:
        """A run has one vocabulary, so this is made once."""
        if self._texts is None:
            vocabulary = FeatureVocabulary(features, tensors["keys"], tensors["has_vector"])
            self._texts = TrainingTexts([text for text, _ in self.train], vocabulary)
        return self._texts


class Answers:
    """The places among `labels` of each example's labels. Any other label is left out."""

    def __init__(self, examples: list[Example], labels: Sequence[str]) -> None:
        places = {label: place for place, label in enumerate(labels)}
        spelt = map(labels_in, LabelSpellings(labels).of([answer for _, answer in examples]))
        self._places = [tuple(places[label] for label in own if label in places) for own in spelt]

    def of(self, examples: Ids) -> Bags:
        own = [self._places[example] for example in examples.tolist()]
        return Bags(np.fromiter(chain(*own), np.int64), np.fromiter(map(len, own), np.int64))

    def marks(self, examples: Ids, columns: int) -> Flags:
        """[examples, columns]: the labels that each has. Label n is in column n % columns."""
        marks, own = np.zeros((len(examples), columns), bool), self.of(examples)
        marks[own.owners(), own.rows % columns] = True
        return marks


def unit_of(options: TrainOptions, parent: Any) -> str:
    return options.unit or (parent and parent.unit) or "line"
