"""The trained classifier, on NumPy."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from charlm.arrays import Floats
from charlm.kinds.classifier.features import WINDOW, Vocabulary, unit_weights
from charlm.kinds.classifier.parts import ClassifierParts, linear_columns
from charlm.kinds.inspection import Inspection, check_length
from charlm.kinds.supervised.labelling import Labelling, in_windows
from charlm.kinds.supervised.model import SupervisedModel
from charlm.layers.encoder import Encoder
from charlm.layers.linear import Linear
from charlm.text.cleaning import clean

if TYPE_CHECKING:
    from charlm.training.task import Examples


class Classifier(Labelling, SupervisedModel[ClassifierParts]):
    """Gives a text one of the labels that it was trained on. `charlm.load` and `charlm.train` make one."""

    parts_class = ClassifierParts
    command = 'classify "a text"'

    def __init__(self, parts: ClassifierParts) -> None:
        super().__init__(parts)
        shape, tensors, labels = parts.architecture, parts.tensors, len(parts.labels)
        self._vocabulary = Vocabulary(parts.features, tensors["keys"], tensors["has_vector"])
        self._encoder = Encoder(shape.cell, shape.layers, shape.bidirectional, tensors)
        self._output = Linear(tensors["output_weight"], tensors["output_bias"])
        self._columns = np.arange(labels) % linear_columns(labels)

    def __repr__(self) -> str:
        return f"<Classifier of {len(self.labels):,} labels, {self.parts.parameters:,} parameters>"

    @staticmethod
    def examples_class() -> "type[Examples]":
        from charlm.kinds.classifier.examples import LabelledExamples

        return LabelledExamples

    @property
    def labels(self) -> list[str]:
        return list(self.parts.labels)

    def facts(self) -> dict[str, Any]:
        features = asdict(self.parts.features) | {"known": len(self.parts.tensors["keys"])}
        return super().facts() | {"features": features, "labels": dict(self.parts.labels)}

    def label_scores(self, texts: Sequence[str], threads: int) -> Floats:
        return self.both_scores(texts, threads) @ self.parts.tensors["mix"]

    def both_scores(self, texts: Sequence[str], threads: int) -> Floats:
        """[texts, labels, 2]: of the recurrent network and of the linear model. A long text has its windows' mean."""
        tensors = self.parts.tensors
        scores = np.zeros((len(texts), len(self._columns), 2), np.float32)
        for owners, windows in in_windows(texts, WINDOW):
            seen = self._vocabulary.read(windows)
            outputs = self._encoder(seen.by_token.sums(tensors["vectors"], threads=threads), seen.lengths, threads)
            recurrent = self._output(np.maximum.reduceat(outputs, seen.lengths.cumsum() - seen.lengths), threads)
            weights = unit_weights(seen.by_text, tensors["scales"])
            linear = seen.by_text.sums(tensors["linear_weight"], weights, threads) + tensors["linear_bias"]
            shares = [max(len(each), 1) / max(len(texts[at]), 1) for at, each in zip(owners, windows, strict=True)]
            both = np.stack([recurrent, linear[:, self._columns]], axis=2)
            np.add.at(scores, owners, both * np.array(shares, np.float32)[:, None, None])
        return scores

    def inspect(self, text: str) -> Inspection:
        """What the network does as it reads `text`, and what each token adds to its label's lead over the mean."""
        text, tensors = clean(text), self.parts.tensors
        check_length(len(text.split()))
        tokens = self.parts.features.tokens(text)
        check_length(len(tokens))
        decision, seen = self.classify(text), self._vocabulary.read([text])
        lead = np.array([label == decision.label for label in self.labels]) - 1 / len(self.labels)

        inputs = seen.by_token.sums(tensors["vectors"])
        outputs = self._encoder(inputs, seen.lengths)
        # Each unit counts for the token where it peaks, and each feature is shared among the tokens that have it.
        by_unit = outputs.max(axis=0) * (lead @ tensors["output_weight"])
        recurrent = np.bincount(outputs.argmax(axis=0), by_unit, len(tokens))
        by_feature = tensors["linear_weight"][seen.by_text.rows][:, self._columns] @ lead
        by_feature *= unit_weights(seen.by_text, tensors["scales"])
        known, _ = self._vocabulary.known([text])
        _, places, copies = np.unique(known.rows, return_inverse=True, return_counts=True)
        linear = np.bincount(known.owners(), (by_feature / copies)[places], len(tokens))
        weights = (tensors["mix"] @ [recurrent, linear]).astype(np.float32)
        layers = self._encoder.trace(inputs)
        return Inspection(tokens=tokens, layers=layers, label=decision.label, probs=decision.probs, weights=weights)
