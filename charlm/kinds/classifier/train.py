"""How a classifier learns: its loss, its validation and what a run shows."""

import math
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from torch import Tensor

from charlm.arrays import Floats, Ids
from charlm.kinds.classifier.config import StoredClassifier
from charlm.kinds.classifier.dataset import ClassifierDataset, answers_of
from charlm.kinds.classifier.features import Bags, unit_weights
from charlm.kinds.classifier.model import Classifier, fitted_mix, mean_loss
from charlm.kinds.classifier.planner import initialize
from charlm.kinds.classifier.torch_network import TrainableClassifier
from charlm.kinds.supervised.dataset import grid
from charlm.kinds.supervised.planner import SupervisedPlan
from charlm.kinds.supervised.train import SupervisedTask, shortened
from charlm.storage.stored_model import StoredModel
from charlm.text.labelled import quoted
from charlm.training.distributed import Ranks
from charlm.training.events import counted
from charlm.training.nn.compiled_scan import cross_entropy, linear
from charlm.training.task import Cursor, Validation

_FEATURE_DROPOUT = 4 / 3  # of the recurrent network's features, over --dropout
_SMOOTHING = 0.05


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
        self.network, self.blind_loss = TrainableClassifier(stored, plan.lr), math.log(len(stored.labels))
        self._answers = answers_of(examples.train, list(stored.labels))

    def batch_loss(self, places: Ids, progress: float) -> Tensor:
        lengths, by_token, by_text = self._texts.batch(places, self.random)
        answers = self.tensor(self._answers[places])
        return (self._recurrent_loss(by_token, lengths, answers) + self._linear_loss(by_text, answers)) / 2

    def _recurrent_loss(self, bags: Bags, lengths: Ids, answers: Tensor) -> Tensor:
        network, rate = self.network, min(_FEATURE_DROPOUT * self.plan.dropout, 0.9)
        bags = bags.keeping(self.random.random(len(bags.rows), np.float32) >= rate)
        outputs = network.encoder(network.vectors(*map(self.tensor, bags)) / (1 - rate), lengths, self.drop)
        places, _ = grid(lengths)  # a short text repeats its last token, which leaves its maximum as it is
        pooled = outputs.index_select(0, self.tensor(places.ravel())).view(*places.shape, -1).max(dim=1).values
        return cross_entropy(linear(self.drop(pooled), network.output_weight, network.output_bias), answers, _SMOOTHING)

    def _linear_loss(self, bags: Bags, answers: Tensor) -> Tensor:
        network, rate = self.network, self.plan.dropout
        weights = unit_weights(bags, self.initial.tensors["scales"])
        weights *= (self.random.random(len(weights), np.float32) >= rate) / np.float32(1 - rate)
        scores = network.linear_weight(*map(self.tensor, (*bags, weights))) + network.linear_bias
        return cross_entropy(scores, answers % scores.shape[1])

    def validate(self, stored: StoredClassifier) -> Validation | None:
        scores, answers = self._held_out_scores(stored)
        return Validation(mean_loss(scores @ fitted_mix(scores, answers), answers)) if len(answers) else None

    def finish(self, stored: StoredClassifier) -> tuple[StoredModel, dict[str, Any] | None]:
        scores, answers = self._held_out_scores(stored)
        if len(answers):
            stored = replace(stored, tensors={**stored.tensors, "mix": fitted_mix(scores, answers)})
        finished, figures = super().finish(stored)
        return finished, figures | {"macro_f1": None} if figures and self._unmeasured_labels() else figures

    def summary(self, stored: StoredClassifier) -> str:
        if not (self.examples.valid and (labels := self._unmeasured_labels())):
            return super().summary(stored)
        return f"{super().summary(stored)} There is no macro F1, because no held-out text is labelled {quoted(labels)}."

    def _unmeasured_labels(self) -> list[str]:
        labels = list(self.initial.labels)
        measured = set(answers_of(self.examples.valid, labels).tolist())
        return [label for place, label in enumerate(labels) if place not in measured]

    def _held_out_scores(self, stored: StoredClassifier) -> tuple[Floats, Ids]:
        """Of the texts whose label the model knows, which in --valid may not be all."""
        answers = answers_of(self.examples.valid, list(stored.labels))
        texts = [text for text, _ in compress(self.examples.valid, answers >= 0)]
        return Classifier(stored).both_scores(texts, self.threads), answers[answers >= 0]

    def describe_kind(self) -> dict[str, str]:
        stored = self.initial
        (rarest, fewest), *_, (commonest, most) = sorted(stored.labels.items(), key=lambda item: item[1])
        return {
            "Labels": f"{len(stored.labels):,}, from {commonest!r:.32} with {counted(most, 'text')} "
            f"to {rarest!r:.32} with {fewest:,}",
            "Features": f"{len(stored.tensors['keys']):,} words, pairs and n-grams, "
            f"of which {len(stored.tensors['vectors']):,} have a vector",
        }

    def preview(self, stored: StoredClassifier, count: int) -> list[str]:
        texts = self.previewed(count)
        return [
            f"{shortened(result.text)}  →  {result.label or '?'} ({max(result.probs.values()):.0%})"
            for result in Classifier(stored).classify(texts, threads=self.threads)
        ]
