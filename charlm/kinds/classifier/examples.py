"""A classifier's labelled texts, and the features, sizes and rates that suit them. docs/labels.md gives the rules."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Floats, Ids, Tensors
from charlm.kinds.classifier.calibration import USUAL_MIX
from charlm.kinds.classifier.features import WINDOW, Bags, Features, Seen, Vocabulary
from charlm.kinds.classifier.model import Classifier
from charlm.kinds.classifier.parts import ClassifierParts, linear_columns, tensor_shapes
from charlm.kinds.supervised.evaluation import Example
from charlm.kinds.supervised.examples import (
    Size,
    SupervisedExamples,
    SupervisedPlan,
    architecture_for,
    first_weights,
    grown,
)
from charlm.kinds.supervised.labelling import labelled_batches
from charlm.kinds.supervised.model import in_runs
from charlm.layers.features import FeatureIndex, frequent_keys
from charlm.text.features import Keys
from charlm.text.labelled import LabelCounts
from charlm.training.events import Note, Report
from charlm.training.options import TrainOptions
from charlm.training.task import Cursor, Earlier, Sources, Task

if TYPE_CHECKING:
    from charlm.training.processes import Ranks

_RUN_CHARACTERS = 2**16
# These two keep a file under 20 MB, for up to 256 labels.
_LINEAR_BYTES, _VECTOR_BYTES = 10_000_000, 8_000_000
_FEW_TEXTS = 2000  # with fewer, a feature that is seen once is worth keeping
_MANY_LABELS = 200
RATE = 0.005


class LabelledExamples(SupervisedExamples):
    model_class = Classifier
    parts_class = ClassifierParts
    own_flags = (*Classifier.reading_flags, "bidirectional")
    beside = Classifier.beside

    _seen: Seen | None = None

    @staticmethod
    def stratum(example: Example) -> str:
        return str(example[1])

    @classmethod
    def read_corpus(
        cls, sources: Sources, options: TrainOptions, earlier: Earlier | None, report: Report
    ) -> Iterator[list[Example]]:
        counts, long_texts = LabelCounts(), 0
        for batch in labelled_batches(sources, options):
            counts.add(batch)
            long_texts += sum(len(text) > WINDOW for text in batch.texts)
            yield [(text[:WINDOW], label) for text, label in zip(batch.texts, batch.labels, strict=True)]
        for note in counts.finish(earlier.parts.labels if earlier else ()):
            report(Note(note))
        if long_texts:
            report(Note(f"Training reads a text's first {WINDOW:,} characters. Texts that are longer: {long_texts:,}."))

    def start(
        self, options: TrainOptions, seed: int, base: ClassifierParts | None, ranks: "Ranks", report: Report
    ) -> tuple[SupervisedPlan, ClassifierParts]:
        from charlm.training import hardware

        labels = Counter(base.labels if base else {})
        labels.update(sorted(label for _, label in self.train + ([] if self.kept_valid else self.valid)))
        features = base.features if base else Features.suited_to([text for text, _ in self.train])
        architecture = architecture_for(options, Size(1, 128 if len(labels) > _MANY_LABELS else 64, 64))
        epochs = min(40, max(3, 1000 / math.sqrt(len(self.train))))
        fields = self.plan_fields(options, seed, ranks, most_epochs=epochs, batch_size=32, lr=RATE, dropout=0.3)
        plan = SupervisedPlan(**fields)

        keys, has_vector = self._known_features(features, linear_columns(len(labels)), architecture.embedding, base)
        shapes = tensor_shapes(architecture, len(labels), len(keys), int(has_vector.sum()))
        tensors: dict[str, Any] = {"keys": keys, "has_vector": has_vector, "mix": USUAL_MIX}
        seen = self.seen(features, tensors)
        floats_a_text = 12 * architecture.width * architecture.layers * int(seen.lengths.max())
        hardware.check_memory(sum(map(math.prod, shapes.values())), plan.batch_size * floats_a_text, ranks)
        tensors = first_weights(architecture, shapes, seed, {"vectors": 0.02, "linear_weight": 0}) | tensors
        tensors["scales"] = _scales(seen.by_text, answers_of(self.train, list(labels)), shapes["linear_weight"])
        return plan, ClassifierParts(
            tensors=_inherited(tensors, base.tensors) if base else tensors,
            training={},
            architecture=architecture,
            corpus=self.facts,
            labels=dict(labels),
            features=features,
        )

    def task(self, plan: Any, parts: Any, cursor: Cursor, ranks: "Ranks", threads: int) -> Task:
        from charlm.kinds.classifier.task import ClassifierTask

        return ClassifierTask(self, plan, parts, cursor, ranks, threads)

    def _known_features(
        self, features: Features, columns: int, width: int, base: ClassifierParts | None
    ) -> tuple[Keys, NDArray[np.uint8]]:
        """The keys of the frequent features and of those of `base`, and which of them have a vector."""
        batches = (
            features.spell(texts).keys for texts in in_runs((text for text, _ in self.train), 8 * _RUN_CHARACTERS)
        )
        least = 1 if len(self.train) < _FEW_TEXTS else 2
        keys, counts = frequent_keys(batches, least, _LINEAR_BYTES // (11 + 2 * columns))
        most_frequent = np.argsort(-counts, kind="stable")[: _VECTOR_BYTES // (2 * width)]
        with_vectors = keys[most_frequent[counts[most_frequent] >= min(2 * least, counts.max())]]
        if base:
            keys = np.union1d(keys, base.tensors["keys"])
            with_vectors = np.append(with_vectors, base.tensors["keys"][base.tensors["has_vector"] > 0])
        return keys, np.isin(keys, with_vectors).astype(np.uint8)

    def seen(self, features: Features, tensors: Tensors) -> Seen:
        """The training texts as the network reads them. A run has one vocabulary, so this is worked out once."""
        if self._seen is None:
            vocabulary = Vocabulary(features, tensors["keys"], tensors["has_vector"])
            runs = [vocabulary.read(texts) for texts in in_runs((text for text, _ in self.train), _RUN_CHARACTERS)]
            lengths, by_token, by_text = zip(*runs, strict=True)
            self._seen = Seen(np.concatenate(lengths), _joined(by_token), _joined(by_text))
        return self._seen


def answers_of(examples: list[Example], labels: list[str]) -> Ids:
    """Each example's place among `labels`, or -1."""
    places = {label: place for place, label in enumerate(labels)}
    return np.array([places.get(label, -1) for _, label in examples], np.int64)


def _inherited(fresh: Tensors, base: Tensors) -> dict[str, Any]:
    """For --init. New features sort in among the old ones, whose rows therefore move."""
    by_feature = ("keys", "has_vector", "vectors", "scales", "linear_weight")
    tensors = grown(fresh, {name: each for name, each in base.items() if name not in by_feature})
    rows = FeatureIndex(fresh["keys"]).ids(base["keys"]) - 1
    tensors["scales"][rows] = base["scales"]
    tensors["linear_weight"][rows, : base["linear_weight"].shape[1]] = base["linear_weight"]
    tensors["vectors"][fresh["has_vector"].cumsum(dtype=np.int64)[rows[base["has_vector"] > 0]] - 1] = base["vectors"]
    return tensors


def _joined(parts: tuple[Bags, ...]) -> Bags:
    return Bags(np.concatenate([part.rows for part in parts]), np.concatenate([part.sizes for part in parts]))


def _scales(by_text: Bags, answers: Ids, shape: tuple[int, ...]) -> Floats:
    """How much each feature counts: more if it is rare, and more if naive Bayes finds that it tells labels apart."""
    features, columns = shape
    cells = by_text.rows * np.int64(columns) + np.repeat(answers % columns, by_text.sizes)
    counts = np.bincount(cells, minlength=features * columns).reshape(shape).astype(np.float32)
    rarity = 1 + np.log(len(answers) / counts.sum(axis=1).clip(min=1))
    spread = np.log((counts + 1) / (counts + 1).sum(axis=0)).std(axis=1)
    scales: Floats = np.sqrt(rarity * (spread + 0.01)).astype(np.float16).astype(np.float32)
    return scales
