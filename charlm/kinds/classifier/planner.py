"""A new classifier's features, sizes, rates and first weights."""

import math
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Tensors
from charlm.errors import CharlmError
from charlm.kinds.classifier.calibration import USUAL_MIX
from charlm.kinds.classifier.config import StoredClassifier, linear_columns, tensor_shapes
from charlm.kinds.classifier.dataset import Answers, ClassifierDataset, even_sample, in_text_runs, unit_of
from charlm.kinds.classifier.features import WINDOW, FeatureSettings
from charlm.kinds.supervised.planner import Size, SupervisedPlan, architecture_for, first_weights, grown, plan_fields
from charlm.layers.features import FeatureIndex, frequent_keys
from charlm.text.features import Keys
from charlm.training import hardware
from charlm.training.events import Report
from charlm.training.options import TrainOptions

if TYPE_CHECKING:
    from charlm.training.distributed import Ranks

# These two keep a file under 20 MB, for up to 256 labels.
_LINEAR_BYTES, _VECTOR_BYTES = 10_000_000, 8_000_000
_FEWEST_SHARING = 2  # texts must have a feature for it to be stored, so that no private word is
_FEW_TEXTS = 2000  # with fewer, every stored feature is worth a vector
_MANY_LABELS = 200
_BATCH_TEXTS = 32
RATE = 0.005


def _inherited(fresh: Tensors, parent: StoredClassifier, forgotten: list[str]) -> dict[str, Any]:
    """For --init. New features sort in among the old ones, whose rows therefore move."""
    old = dict(parent.tensors)
    kept = np.flatnonzero([label not in forgotten for label in parent.labels])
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


def initialize(
    dataset: ClassifierDataset,
    options: TrainOptions,
    seed: int,
    parent: StoredClassifier | None,
    ranks: "Ranks",
    report: Report,
) -> tuple[SupervisedPlan, StoredClassifier]:
    forgotten = dataset.forgotten_labels(parent) if parent else []
    labels = Counter({name: count for name, count in parent.labels.items() if name not in forgotten} if parent else {})
    labels.update(dict(sorted(dataset.label_counts.items())))
    texts = [text for text, _ in dataset.train]
    features = replace(parent.features, one_bag=True) if parent else FeatureSettings.suited_to(texts)
    architecture = architecture_for(options, Size(1, 128 if len(labels) > _MANY_LABELS else 64, 64))
    epochs = min(40, max(3, 1000 / math.sqrt(len(texts))))
    rows = max(2, min(_BATCH_TEXTS, _BATCH_TEXTS * WINDOW * len(texts) // sum(map(len, texts))))
    fields = plan_fields(dataset, options, seed, ranks, most_epochs=epochs, batch_size=rows, lr=RATE, dropout=0.3)
    plan = SupervisedPlan(**fields)

    keys, has_vector = _known_features(dataset, features, linear_columns(len(labels)), architecture.embedding, parent)
    shapes = tensor_shapes(architecture, len(labels), len(keys), int(has_vector.sum()))
    tensors: dict[str, Any] = {"keys": keys, "has_vector": has_vector, "mix": USUAL_MIX}
    read = dataset.texts(features, tensors)
    floats_a_text = 12 * architecture.width * architecture.layers * int(read.lengths.max())
    hardware.check_memory(sum(map(math.prod, shapes.values())), plan.batch_size * floats_a_text, ranks)
    tensors = first_weights(architecture, shapes, seed, {"vectors": 0.02, "linear_weight": 0}) | tensors
    tensors["scales"] = read.feature_counts(Answers(dataset.train, list(labels)), shapes["linear_weight"]).scales()
    if dataset.multi_label:
        # Each label starts at its share of the texts, so that the first steps are not spent on learning that.
        shares = (np.array([dataset.label_counts[label] for label in labels]) + 1) / (dataset.facts.examples + 2)
        tensors["output_bias"] = np.log(shares / (1 - shares)).astype(np.float32)
        tensors["linear_bias"] = tensors["output_bias"][: len(tensors["linear_bias"])].copy()
    return plan, StoredClassifier(
        tensors=_inherited(tensors, parent, forgotten) if parent else tensors,
        training={},
        architecture=architecture,
        corpus=dataset.facts,
        labels=dict(labels),
        features=features,
        unit=unit_of(options, parent),
        multi_label=dataset.multi_label,
        label_separator=options.label_separator or (parent.label_separator if parent else None),
        balance=options.balance,
    )


def _known_features(
    dataset: ClassifierDataset, features: FeatureSettings, columns: int, width: int, parent: StoredClassifier | None
) -> tuple[Keys, NDArray[np.uint8]]:
    """The keys of the features that several texts have and of those of `parent`, and which of them have a vector."""
    texts = dataset.joined_copies(0)
    batches = map(features.distinct_keys, in_text_runs(texts[place] for place in even_sample(texts)))
    keys, counts = frequent_keys(batches, _FEWEST_SHARING, _LINEAR_BYTES // (11 + 2 * columns))
    if not len(keys):
        raise CharlmError("The texts have no word or letter in common. Give several examples of each label.")
    most_frequent = np.argsort(-counts, kind="stable")[: _VECTOR_BYTES // (2 * width)]
    least = _FEWEST_SHARING * (1 if len(dataset.train) < _FEW_TEXTS else 2)
    with_vectors = keys[most_frequent[counts[most_frequent] >= min(least, counts.max())]]
    if parent:
        inherited = parent.tensors["keys"][parent.tensors["has_vector"] > 0]
        # Release 2 also stored the features of single texts, mostly with no vector.
        keys = np.union1d(keys, parent.tensors["keys"] if parent.features.one_bag else inherited)
        with_vectors = np.append(with_vectors, inherited)
    return keys, np.isin(keys, with_vectors, kind="sort").astype(np.uint8)
