"""The classifier in torch. Its two halves learn apart, so that they make different mistakes."""

import math
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from charlm.arrays import Floats, Ids
from charlm.kinds.classifier.calibration import fitted_mix, mean_loss
from charlm.kinds.classifier.examples import RATE, LabelledExamples, answers_of
from charlm.kinds.classifier.features import Bags, unit_weights
from charlm.kinds.classifier.model import Classifier
from charlm.kinds.classifier.parts import ClassifierParts
from charlm.kinds.supervised.batches import grid
from charlm.kinds.supervised.examples import SupervisedPlan
from charlm.kinds.supervised.task import SupervisedTask, shortened
from charlm.storage.parts import Parts
from charlm.text.labelled import quoted
from charlm.training.events import counted
from charlm.training.nn.compiled_scan import cross_entropy, linear
from charlm.training.nn.encoder import TrainableEncoder
from charlm.training.nn.tables import SparseTable
from charlm.training.processes import Ranks
from charlm.training.task import Cursor, Validation

_VECTOR_RATE, _LINEAR_RATE = 0.05, 0.15  # of Adagrad, at the usual --lr
_FEATURE_DROPOUT = 4 / 3  # of the recurrent network's features, over --dropout
_SMOOTHING = 0.05


class Network(nn.Module):
    def __init__(self, parts: ClassifierParts, lr: float) -> None:
        super().__init__()
        shape, tensors = parts.architecture, parts.tensors
        self.vectors = SparseTable(len(tensors["vectors"]), shape.embedding, _VECTOR_RATE * lr / RATE, padding=False)
        self.encoder = TrainableEncoder(shape.cell, shape.embedding, shape.hidden, shape.layers, shape.bidirectional)
        self.output_weight = nn.Parameter(torch.empty(tensors["output_weight"].shape))
        self.output_bias = nn.Parameter(torch.empty(tensors["output_bias"].shape))
        self.linear_weight = SparseTable(
            len(tensors["keys"]), len(tensors["linear_bias"]), _LINEAR_RATE * lr / RATE, padding=False
        )
        self.linear_bias = nn.Parameter(torch.empty(tensors["linear_bias"].shape))


class ClassifierTask(SupervisedTask):
    network: Network
    first_parts: ClassifierParts

    def __init__(
        self,
        examples: LabelledExamples,
        plan: SupervisedPlan,
        parts: ClassifierParts,
        cursor: Cursor,
        ranks: Ranks,
        threads: int,
    ) -> None:
        self._texts = examples.texts(parts.features, parts.tensors)
        super().__init__(examples, plan, parts, cursor, ranks, threads, self._texts.lengths)
        self.network, self.blind_loss = Network(parts, plan.lr), math.log(len(parts.labels))
        self._answers = answers_of(examples.train, list(parts.labels))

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
        weights = unit_weights(bags, self.first_parts.tensors["scales"])
        weights *= (self.random.random(len(weights), np.float32) >= rate) / np.float32(1 - rate)
        scores = network.linear_weight(*map(self.tensor, (*bags, weights))) + network.linear_bias
        return cross_entropy(scores, answers % scores.shape[1])

    def validate(self, parts: ClassifierParts) -> Validation | None:
        scores, answers = self._held_out_scores(parts)
        return Validation(mean_loss(scores @ fitted_mix(scores, answers), answers)) if len(answers) else None

    def finish(self, parts: ClassifierParts) -> tuple[Parts, dict[str, Any] | None]:
        scores, answers = self._held_out_scores(parts)
        if len(answers):
            parts = replace(parts, tensors={**parts.tensors, "mix": fitted_mix(scores, answers)})
        finished, figures = super().finish(parts)
        return finished, figures | {"macro_f1": None} if figures and self._unmeasured_labels() else figures

    def summary(self, parts: ClassifierParts) -> str:
        if not (self.examples.valid and (labels := self._unmeasured_labels())):
            return super().summary(parts)
        return f"{super().summary(parts)} There is no macro F1, because no held-out text is labelled {quoted(labels)}."

    def _unmeasured_labels(self) -> list[str]:
        labels = list(self.first_parts.labels)
        measured = set(answers_of(self.examples.valid, labels).tolist())
        return [label for place, label in enumerate(labels) if place not in measured]

    def _held_out_scores(self, parts: ClassifierParts) -> tuple[Floats, Ids]:
        """Of the texts whose label the model knows, which in --valid may not be all."""
        answers = answers_of(self.examples.valid, list(parts.labels))
        texts = [text for text, _ in compress(self.examples.valid, answers >= 0)]
        return Classifier(parts).both_scores(texts, self.threads), answers[answers >= 0]

    def describe_kind(self) -> dict[str, str]:
        parts = self.first_parts
        (rarest, fewest), *_, (commonest, most) = sorted(parts.labels.items(), key=lambda item: item[1])
        return {
            "Labels": f"{len(parts.labels):,}, from {commonest!r:.32} with {counted(most, 'text')} "
            f"to {rarest!r:.32} with {fewest:,}",
            "Features": f"{len(parts.tensors['keys']):,} words, pairs and n-grams, "
            f"of which {len(parts.tensors['vectors']):,} have a vector",
        }

    def preview(self, parts: ClassifierParts, count: int) -> list[str]:
        texts = self.previewed(count)
        return [
            f"{shortened(result.text)}  →  {result.label or '?'} ({max(result.probs.values()):.0%})"
            for result in Classifier(parts).classify(texts, threads=self.threads)
        ]
