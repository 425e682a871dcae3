"""How a classifier learns: its loss, its validation and what a run shows."""

import math
from itertools import compress
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from charlm.arrays import Floats, Ids
from charlm.kinds.classifier.calibration import calibrated, label_priors
from charlm.kinds.classifier.config import StoredClassifier
from charlm.kinds.classifier.dataset import Answers, ClassifierDataset
from charlm.kinds.classifier.features import Bags, unit_weights
from charlm.kinds.classifier.model import Classifier
from charlm.kinds.classifier.planner import initialize
from charlm.kinds.classifier.torch_network import TrainableClassifier
from charlm.kinds.supervised.dataset import grid
from charlm.kinds.supervised.planner import SupervisedPlan
from charlm.kinds.supervised.train import SupervisedTask, shortened
from charlm.storage.stored_model import StoredModel
from charlm.text.records import listed
from charlm.training.distributed import Ranks
from charlm.training.events import counted
from charlm.training.nn.compiled_scan import cross_entropy, linear
from charlm.training.task import Cursor, Validation

_FEATURE_DROPOUT = 4 / 3  # of the recurrent network's features, over --dropout
_SMOOTHING = 0.05
_LARGEST_POSITIVE_WEIGHT = 30


class ClassifierTask(SupervisedTask):
    initialize = staticmethod(initialize)
    network: TrainableClassifier
    initial: StoredClassifier

    def __init__(
        self,
        examples: ClassifierDataset,
        plan: SupervisedPlan,
        stored: StoredClassifier,
        cursor: Cursor,
        ranks: Ranks,
        threads: int,
    ) -> None:
        self._texts = examples.texts(stored.features, stored.tensors)
        super().__init__(examples, plan, stored, cursor, ranks, threads, self._texts.lengths)
        self.network, labels = TrainableClassifier(stored, plan.lr), list(stored.labels)
        self.blind_loss = len(labels) * math.log(2) if stored.multi_label else math.log(len(labels))
        self._answers, self._priors = Answers(examples.train, labels), self.tensor(label_priors(stored))
        self._held_out = Answers(examples.valid, labels).marks(np.arange(len(examples.valid)), len(labels))
        if stored.multi_label:
            shape = stored.tensors["linear_weight"].shape
            self._rate_shares = self.tensor(self._texts.feature_counts(self._answers, shape).log_ratios() ** 2)
        self._counts = np.array([examples.label_counts[label] for label in labels])

    def batch_loss(self, places: Ids, progress: float) -> Tensor:
        lengths, by_token, by_text = self._texts.batch(places, self.random)
        # Smoothing would set a floor under a rare label's probability, which balancing would then multiply.
        recurrent = self._loss(
            self._recurrent_scores(by_token, lengths), places, _SMOOTHING * (not self.initial.balance)
        )
        return (recurrent + self._loss(self._linear_scores(by_text), places)) / 2

    def _loss(self, scores: Tensor, places: Ids, smoothing: float = 0.0) -> Tensor:
        columns = scores.shape[1]
        if self.initial.balance and columns == len(self._priors):  # labels that share a column have no one prior
            scores = scores + self._priors
        if not self.initial.multi_label:
            return cross_entropy(scores, self.tensor(self._answers.of(places).rows % columns), smoothing)
        marks = self.tensor(self._answers.marks(places, columns).astype(np.float32))
        weights = self.tensor(self._positive_weights(columns))
        loss = functional.binary_cross_entropy_with_logits(scores, marks, reduction="sum", pos_weight=weights)
        return loss / len(places)

    def _positive_weights(self, columns: int) -> Floats:
        """A rare label would be learnt last, so its texts count for more. Calibration takes the bias out again."""
        counts = np.bincount(np.arange(len(self._counts)) % columns, self._counts).clip(min=1)
        odds = (self.initial.corpus.examples - counts).clip(min=1) / counts
        weights: Floats = np.sqrt(odds).clip(max=_LARGEST_POSITIVE_WEIGHT).astype(np.float32)
        return weights

    def _recurrent_scores(self, bags: Bags, lengths: Ids) -> Tensor:
        network, rate = self.network, min(_FEATURE_DROPOUT * self.plan.dropout, 0.9)
        bags = bags.keeping(self.random.random(len(bags.rows), np.float32) >= rate)
        outputs = network.encoder(network.vectors(*map(self.tensor, bags)) / (1 - rate), lengths, self.drop)
        places, _ = grid(lengths)  # a short text repeats its last token, which leaves its maximum as it is
        pooled = outputs.index_select(0, self.tensor(places.ravel())).view(*places.shape, -1).max(dim=1).values
        return linear(self.drop(pooled), network.output_weight, network.output_bias)

    def _linear_scores(self, bags: Bags) -> Tensor:
        network, rate = self.network, self.plan.dropout
        weights = unit_weights(bags, self.initial.tensors["scales"])
        weights *= (self.random.random(len(weights), np.float32) >= rate) / np.float32(1 - rate)
        if not self.initial.multi_label:
            sums: Tensor = network.linear_weight(*map(self.tensor, (*bags, weights)))
            return sums + network.linear_bias
        # Few of a text's features bear on any one label. A weight learns at the square of its naive Bayes ratio,
        # which amounts to scaling the features by that ratio, as NBSVM does (Wang and Manning 2012).
        rows, places = map(self.tensor, np.unique(bags.rows, return_inverse=True))
        table = network.linear_weight(rows[:, None])
        table.register_hook(lambda gradient: gradient * self._rate_shares[rows])
        starts, own = self.tensor(bags.sizes.cumsum() - bags.sizes), self.tensor(weights)
        return functional.embedding_bag(places, table, starts, mode="sum", per_sample_weights=own) + network.linear_bias

    def validate(self, stored: StoredClassifier) -> Validation | None:
        _, loss = self._calibrated(stored)
        return None if loss is None else Validation(loss)

    def finish(self, stored: StoredClassifier) -> tuple[StoredModel, dict[str, Any] | None]:
        finished, figures = super().finish(self._calibrated(stored)[0])
        return finished, figures | {"macro_f1": None} if figures and self._unmeasured_labels() else figures

    def summary(self, stored: StoredClassifier) -> str:
        if not (self.examples.valid and (labels := self._unmeasured_labels())):
            return super().summary(stored)
        return f"{super().summary(stored)} There is no macro F1, because no held-out text is labelled {listed(labels)}."

    def _unmeasured_labels(self) -> list[str]:
        return list(compress(self.initial.labels, self._held_out.sum(axis=0) == 0))

    def _calibrated(self, stored: StoredClassifier) -> tuple[StoredClassifier, float | None]:
        """On the held-out texts, without those of --valid whose one label the model does not know."""
        counted = (self._held_out.sum(axis=1) > 0) | stored.multi_label
        if not (texts := [text for text, _ in compress(self.examples.valid, counted)]):
            return stored, None
        scores = Classifier(stored).both_scores(texts, self.threads)
        return calibrated(stored, scores, self._held_out[counted], self._positive_weights(len(self._counts)))

    def describe_kind(self) -> dict[str, str]:
        stored = self.initial
        (rarest, fewest), *_, (commonest, most) = sorted(stored.labels.items(), key=lambda item: item[1])
        manner = ", any number for a text" * stored.multi_label + ", balanced" * stored.balance
        return {
            "Labels": f"{len(stored.labels):,}, from {commonest!r:.32} with {counted(most, 'text')} "
            f"to {rarest!r:.32} with {fewest:,}{manner}",
            "Features": f"{len(stored.tensors['keys']):,} words, pairs and n-grams, "
            f"of which {len(stored.tensors['vectors']):,} have a vector",
        }

    def preview(self, stored: StoredClassifier, count: int) -> list[str]:
        results = Classifier(stored).classify(self.previewed(count), threads=self.threads)
        return [f"{shortened(result.text)}  →  {result.described()}" for result in results]
