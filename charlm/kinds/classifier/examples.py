"""A classifier's labelled texts, and the features, sizes and rates that suit them. docs/labels.md gives the rules."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Floats, Ids, Tensors
from charlm.errors import CharlmError
from charlm.kinds.classifier.calibration import USUAL_MIX
from charlm.kinds.classifier.features import WINDOW, Features, Vocabulary
from charlm.kinds.classifier.model import Classifier
from charlm.kinds.classifier.parts import ClassifierParts, linear_columns, tensor_shapes
from charlm.kinds.classifier.texts import TrainingTexts, even_sample, in_text_runs
from charlm.kinds.supervised.evaluation import Example
from charlm.kinds.supervised.examples import (
    Document,
    Size,
    SupervisedExamples,
    SupervisedPlan,
    architecture_for,
    first_weights,
    grown,
)
from charlm.kinds.supervised.labelling import labelled_batches
from charlm.layers.features import FeatureIndex, frequent_keys
from charlm.text.features import Keys
from charlm.text.labelled import LabelCounts, LabelSpellings
from charlm.training.events import Note, Report
from charlm.training.options import TrainOptions
from charlm.training.task import Cursor, Earlier, Sources, Task

if TYPE_CHECKING:
    from charlm.training.processes import Ranks

# These two keep a file under 20 MB, for up to 256 labels.
_LINEAR_BYTES, _VECTOR_BYTES = 10_000_000, 8_000_000
_FEWEST_SHARING = 2  # texts must have a feature for it to be stored, so that no private word is
_FEW_TEXTS = 2000  # with fewer, every stored feature is worth a vector
_MANY_LABELS = 200
_BATCH_TEXTS = 32
RATE = 0.005


class LabelledExamples(SupervisedExamples):
    model_class = Classifier
    parts_class = ClassifierParts
    own_flags = (*Classifier.reading_flags, "bidirectional", "drop_labels")
    beside = Classifier.beside

    _texts: TrainingTexts | None = None

    @staticmethod
    def stratum(example: Example) -> str:
        return str(example[1])

    @classmethod
    def read(cls, sources: Sources, options: TrainOptions, earlier: Earlier | None, report: Report) -> Self:
        return super().read(sources, replace(options, unit=_unit(options, earlier and earlier.parts)), earlier, report)

    @classmethod
    def read_corpus(
        cls, sources: Sources, options: TrainOptions, earlier: Earlier | None, report: Report
    ) -> Iterator[list[Example]]:
        known = earlier.parts.labels if earlier else ()
        counts, spellings = LabelCounts(), LabelSpellings(known)
        # A run of release 2 read only the start of a long text, and goes on as it began.
        end = WINDOW if earlier and earlier.resuming and not earlier.parts.features.one_bag else None
        for batch in labelled_batches(sources, options):
            counts.add(batch := batch._replace(labels=spellings.of(batch.labels)))
            examples = [(text[:end], label) for text, label in zip(batch.texts, batch.labels, strict=True)]
            yield Document(examples, batch.source) if batch.is_document else examples
        for note in counts.finish(() if options.drop_labels else known):
            report(Note(note))

    def forgotten_labels(self, base: ClassifierParts) -> list[str]:
        present = {label for _, label in self.train}
        return [label for label in base.labels if label not in present]

    def start(
        self, options: TrainOptions, seed: int, base: ClassifierParts | None, ranks: "Ranks", report: Report
    ) -> tuple[SupervisedPlan, ClassifierParts]:
        from charlm.training import hardware

        forgotten = self.forgotten_labels(base) if base else []
        labels = Counter({name: count for name, count in base.labels.items() if name not in forgotten} if base else {})
        labels.update(dict(sorted(self.strata.items())))
        texts = [text for text, _ in self.train]
        features = replace(base.features, one_bag=True) if base else Features.suited_to(texts)
        architecture = architecture_for(options, Size(1, 128 if len(labels) > _MANY_LABELS else 64, 64))
        epochs = min(40, max(3, 1000 / math.sqrt(len(texts))))
        rows = max(2, min(_BATCH_TEXTS, _BATCH_TEXTS * WINDOW * len(texts) // sum(map(len, texts))))
        fields = self.plan_fields(options, seed, ranks, most_epochs=epochs, batch_size=rows, lr=RATE, dropout=0.3)
        plan = SupervisedPlan(**fields)

        keys, has_vector = self._known_features(features, linear_columns(len(labels)), architecture.embedding, base)
        shapes = tensor_shapes(architecture, len(labels), len(keys), int(has_vector.sum()))
        tensors: dict[str, Any] = {"keys": keys, "has_vector": has_vector, "mix": USUAL_MIX}
        read = self.texts(features, tensors)
        floats_a_text = 12 * architecture.width * architecture.layers * int(read.lengths.max())
        hardware.check_memory(sum(map(math.prod, shapes.values())), plan.batch_size * floats_a_text, ranks)
        tensors = first_weights(architecture, shapes, seed, {"vectors": 0.02, "linear_weight": 0}) | tensors
        tensors["scales"] = _scales(read, answers_of(self.train, list(labels)), shapes["linear_weight"])
        return plan, ClassifierParts(
            tensors=_inherited(tensors, base, forgotten) if base else tensors,
            training={},
            architecture=architecture,
            corpus=self.facts,
            labels=dict(labels),
            features=features,
            unit=_unit(options, base),
        )

    def task(self, plan: Any, parts: Any, cursor: Cursor, ranks: "Ranks", threads: int) -> Task:
        from charlm.kinds.classifier.task import ClassifierTask

        return ClassifierTask(self, plan, parts, cursor, ranks, threads)

    def texts(self, features: Features, tensors: Tensors) -> TrainingTexts:
        """A run has one vocabulary, so this is made once."""
        if self._texts is None:
            vocabulary = Vocabulary(features, tensors["keys"], tensors["has_vector"])
            self._texts = TrainingTexts([text for text, _ in self.train], vocabulary)
        return self._texts

    def _known_features(
        self, features: Features, columns: int, width: int, base: ClassifierParts | None
    ) -> tuple[Keys, NDArray[np.uint8]]:
        """The keys of the features that several texts have and of those of `base`, and which of them have a vector."""
        texts = self.joined_copies(0)
        batches = map(features.distinct_keys, in_text_runs(texts[place] for place in even_sample(texts)))
        keys, counts = frequent_keys(batches, _FEWEST_SHARING, _LINEAR_BYTES // (11 + 2 * columns))
        if not len(keys):
            raise CharlmError("The texts have no word or letter in common. Give several examples of each label.")
        most_frequent = np.argsort(-counts, kind="stable")[: _VECTOR_BYTES // (2 * width)]
        least = _FEWEST_SHARING * (1 if len(self.train) < _FEW_TEXTS else 2)
        with_vectors = keys[most_frequent[counts[most_frequent] >= min(least, counts.max())]]
        if base:
            inherited = base.tensors["keys"][base.tensors["has_vector"] > 0]
            # Release 2 also stored the features of single texts, mostly with no vector.
            keys = np.union1d(keys, base.tensors["keys"] if base.features.one_bag else inherited)
            with_vectors = np.append(with_vectors, inherited)
        return keys, np.isin(keys, with_vectors).astype(np.uint8)


def answers_of(examples: list[Example], labels: Sequence[str]) -> Ids:
    """Each example's place among `labels`, or -1."""
    places = {label: place for place, label in enumerate(labels)}
    spelt = LabelSpellings(labels).of([label for _, label in examples])
    return np.fromiter((places.get(label, -1) for label in spelt), np.int64, len(spelt))


def _unit(options: TrainOptions, base: Any) -> str:
    return options.unit or (base and base.unit) or "line"


def _inherited(fresh: Tensors, base: ClassifierParts, forgotten: list[str]) -> dict[str, Any]:
    """For --init. New features sort in among the old ones, whose rows therefore move."""
    old = dict(base.tensors)
    kept = np.flatnonzero([label not in forgotten for label in base.labels])
    columns = kept[: len(fresh["linear_bias"])] % len(old["linear_bias"])
    old |= {name: old[name][kept] for name in ("output_weight", "output_bias")}
    old["linear_bias"] = old["linear_bias"][columns]
    by_feature = ("keys", "has_vector", "vectors", "scales", "linear_weight")
    tensors = grown(fresh, {name: each for name, each in old.items() if name not in by_feature})
    rows = FeatureIndex(fresh["keys"]).ids(old["keys"]) - 1
    tensors["scales"][rows[rows >= 0]] = old["scales"][rows >= 0]
    tensors["linear_weight"][rows[rows >= 0], : len(columns)] = old["linear_weight"][rows >= 0][:, columns]
    tensors["vectors"][fresh["has_vector"].cumsum(dtype=np.int64)[rows[old["has_vector"] > 0]] - 1] = old["vectors"]
    return tensors


def _scales(texts: TrainingTexts, answers: Ids, shape: tuple[int, ...]) -> Floats:
    """How much each feature counts: more if it is rare, and more if naive Bayes finds that it tells labels apart."""
    counts, counted = np.zeros(shape, np.float32), 0
    for places, bags in texts.sampled_bags():
        cells = bags.rows * np.int64(shape[1]) + np.repeat(answers[places] % shape[1], bags.sizes)
        np.add.at(counts.reshape(-1), cells, np.float32(1))
        counted += len(places)
    rarity = 1 + np.log(counted / counts.sum(axis=1).clip(min=1))
    spread = np.log((counts + 1) / (counts + 1).sum(axis=0)).std(axis=1)
    scales: Floats = np.sqrt(rarity * (spread + 0.01)).astype(np.float16).astype(np.float32)
    return scales
