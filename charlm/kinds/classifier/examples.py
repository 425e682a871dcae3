"""A classifier's labelled texts, and the features, sizes and rates that suit them. docs/labels.md gives the rules."""

import os
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from charlm.arrays import Floats, Ids, Tensors
from charlm.kinds.classifier.calibration import USUAL_MIX
from charlm.kinds.classifier.features import WINDOW, Bags, Features, Seen, Vocabulary
from charlm.kinds.classifier.model import Classifier
from charlm.kinds.classifier.parts import ClassifierParts, linear_columns, tensor_shapes
from charlm.kinds.supervised.evaluation import Example
from charlm.kinds.supervised.examples import SupervisedExamples, SupervisedPlan, architecture_for, first_weights, grown
from charlm.kinds.supervised.labelling import labelled_batches
from charlm.kinds.supervised.model import in_runs
from charlm.layers.features import frequent_keys
from charlm.text.features import Keys
from charlm.text.labelled import LabelCounts
from charlm.training.events import Note, Preparing, Report
from charlm.training.options import TrainOptions
from charlm.training.task import Cursor, Earlier, Sources, Task

if TYPE_CHECKING:
    from charlm.training.processes import Ranks

X = json.loads(os.environ.get("X", "{}"))
_RUN_CHARACTERS = 2**16
_TABLE_BYTES = 18_000_000


@dataclass(frozen=True, kw_only=True)
class ClassifierPlan(SupervisedPlan):
    vector_lr: float
    linear_lr: float
    feature_dropout: float
    smoothing: float


class LabelledExamples(SupervisedExamples):
    model_class = Classifier
    parts_class = ClassifierParts
    plan_class = ClassifierPlan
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
    ) -> tuple[ClassifierPlan, ClassifierParts]:
        from charlm.training import hardware

        labels = Counter(base.labels if base else {})
        labels.update(dict(sorted(Counter(label for _, label in self.train + self.valid * (not self.kept_valid)).items())))
        features = Features(span=X.get("span", 12), ngrams=X.get("ngrams", 4), jamo=X.get("jamo", False), gaps=X.get("gaps", False))
        architecture = architecture_for(options, hidden=64, embedding=64)
        keys, counts = frequent_keys((features.spell(texts).keys for texts in in_runs((t for t, _ in self.train), 2**19)), 2, 500_000)
        has_vector = (counts >= X.get("least", 4)).astype(np.uint8)
        shapes = tensor_shapes(architecture, len(labels), len(keys), int(has_vector.sum()))
        tensors = first_weights(architecture, shapes, seed, {"vectors": X.get("init", 0.02), "linear_weight": 0})
        tensors |= {"keys": keys, "has_vector": has_vector, "mix": USUAL_MIX}
        seen = self.seen(features, tensors)
        tensors["scales"] = _scales(seen.by_text, answers_of(self.train, list(labels)), shapes["linear_weight"])
        fields = self.plan_fields(options, seed, ranks, most_epochs=10, batch_size=32, lr=0.005, dropout=0.3, validations=1)
        plan = ClassifierPlan(**fields, vector_lr=X.get("tlr", 0.05), linear_lr=X.get("wlr", 0.15), feature_dropout=X.get("fd", 0.4), smoothing=X.get("sm", 0.05))
        parts = ClassifierParts(architecture=architecture, corpus=self.facts, labels=dict(labels), features=features, tensors=tensors, training={})
        return plan, parts

    def task(self, plan: Any, parts: Any, cursor: Cursor, ranks: "Ranks", threads: int) -> Task:
        from charlm.kinds.classifier.task import ClassifierTask

        return ClassifierTask(self, plan, parts, cursor, ranks, threads)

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


def _joined(parts: tuple[Bags, ...]) -> Bags:
    return Bags(np.concatenate([part.rows for part in parts]), np.concatenate([part.sizes for part in parts]))


def _scales(by_text: Bags, answers: Ids, shape: tuple[int, ...]) -> Floats:
    """How much each feature counts: more if it is rare, and more if naive Bayes finds that it tells labels apart."""
    features, columns = shape
    cells = by_text.rows * np.int64(columns) + np.repeat(answers % columns, by_text.sizes)
    counts = np.bincount(cells, minlength=features * columns).reshape(shape).astype(np.float32)
    rarity = 1 + np.log(len(answers) / counts.sum(axis=1).clip(min=1))
    spread = np.log((counts + 1) / (counts + 1).sum(axis=0)).std(axis=1)
    return np.sqrt(rarity * (spread + 0.01)).astype(np.float16).astype(np.float32)
