"""The trained classifier, on NumPy."""

from collections.abc import Sequence
from dataclasses import asdict
from difflib import get_close_matches
from typing import Any

import numpy as np

from charlm.arrays import Floats
from charlm.errors import OptionError
from charlm.kinds.classifier.config import StoredClassifier, linear_columns
from charlm.kinds.classifier.features import WINDOW, Bags, FeatureVocabulary, unit_weights
from charlm.kinds.inspection import Inspection, check_length
from charlm.kinds.supervised.labelling import ClassificationMixin, in_windows
from charlm.kinds.supervised.model import SupervisedModel
from charlm.layers.encoder import Encoder
from charlm.layers.ops import Linear
from charlm.text.cleaning import clean
from charlm.text.labelled import without_labels
from charlm.text.labels import JOINT, LabelSpellings
from charlm.text.records import listed


class Classifier(ClassificationMixin, SupervisedModel[StoredClassifier]):
    """Gives a text one of its labels or, if it is `multi_label`, any number. `load` and `train` make one."""

    stored_class = StoredClassifier
    command = 'classify "a text"'
    reading_flags = (*ClassificationMixin.reading_flags, "label_separator")

    def __init__(self, stored: StoredClassifier) -> None:
        super().__init__(stored)
        shape, tensors, labels = stored.architecture, stored.tensors, len(stored.labels)
        self._vocabulary = FeatureVocabulary(stored.features, tensors["keys"], tensors["has_vector"])
        self._encoder = Encoder(shape.cell, shape.layers, shape.bidirectional, tensors)
        self._output = Linear(tensors["output_weight"], tensors["output_bias"])
        self._columns = np.arange(labels) % linear_columns(labels)
        self.example_unit = stored.unit or "line"
        self.multi_label, self.label_separator = stored.multi_label, self.separator_of(stored)

    @staticmethod
    def separator_of(stored: StoredClassifier) -> str | None:
        """The --label-separator under which more text is read for this model."""
        return stored.label_separator or (JOINT if stored.multi_label else None)

    def __repr__(self) -> str:
        return f"<Classifier of {len(self.labels):,} labels, {self.stored.parameters:,} parameters>"

    @property
    def labels(self) -> list[str]:
        return list(self.stored.labels)

    def facts(self) -> dict[str, Any]:
        features = asdict(self.stored.features) | {"known": len(self.stored.tensors["keys"])}
        own = {"features": features, "unit": self.example_unit, **self.stored.labelling}
        return super().facts() | own | {"labels": dict(self.stored.labels)}

    def label_scores(self, texts: Sequence[str], threads: int) -> Floats:
        return self.both_scores(texts, threads) @ self.stored.tensors["mix"]

    def known_characters(self, characters: set[str]) -> set[str]:
        return self._vocabulary.known_characters(characters)

    def both_scores(self, texts: Sequence[str], threads: int) -> Floats:
        """[texts, labels, 2]: of the recurrent network, which averages over windows, and of the linear model."""
        tensors = self.stored.tensors
        scores = np.zeros((len(texts), len(self._columns), 2), np.float32)
        long_texts: dict[int, Bags] = {}
        for owners, windows in in_windows(texts, WINDOW):
            seen = self._vocabulary.read(windows)
            outputs = self._encoder(seen.by_token.sums(tensors["vectors"], threads=threads), seen.lengths, threads)
            recurrent = self._output(np.maximum.reduceat(outputs, seen.lengths.cumsum() - seen.lengths), threads)
            shares = [max(len(each), 1) / max(len(texts[at]), 1) for at, each in zip(owners, windows, strict=True)]
            both = np.stack([recurrent, self._linear_scores(seen.by_text, threads)], axis=2)
            np.add.at(scores, owners, both * np.array(shares, np.float32)[:, None, None])
            for place in np.flatnonzero(np.less(shares, 1) & self.stored.features.one_bag).tolist():
                bag = seen.by_text.keeping(seen.by_text.owners() == place)
                bag = Bags.joined([bag, long_texts.get(owners[place], bag)])
                long_texts[owners[place]] = bag.merged(np.zeros_like(bag.sizes))
        for owner, bag in long_texts.items():
            scores[owner, :, 1] = self._linear_scores(bag, threads)[0]
        return scores

    def _linear_scores(self, bags: Bags, threads: int) -> Floats:
        tensors = self.stored.tensors
        sums = bags.sums(tensors["linear_weight"], unit_weights(bags, tensors["scales"]), threads)
        scores: Floats = (sums + tensors["linear_bias"])[:, self._columns]
        return scores

    def inspect(self, text: str, label: str | int | None = None) -> Inspection:
        """The network's states as it reads `text`, and each token's contribution to the score of `label`.

        The label is by default the likeliest. Contributions are to its log odds against the likeliest other label,
        or in a multi-label model against its absence.

        Example:
            classifier.inspect("I loved it").weights
        """
        text, tensors = without_labels(clean(text)), self.stored.tensors
        check_length(len(text.split()))
        tokens = self.stored.features.tokens(text)
        check_length(len(tokens))
        probs, seen = self.classify(text).probs, self._vocabulary.read([text])
        label = max(probs, key=probs.__getitem__) if label is None else LabelSpellings(probs).of([clean(str(label))])[0]
        if label not in probs:
            nearest = listed(get_close_matches(label[:100], self.labels, n=5, cutoff=0))
            raise OptionError(f"The model has no label {label!r:.60}. Its nearest are {nearest}.")
        rival = None if self.multi_label else max(probs.keys() - {label}, key=lambda each: (probs[each], each))
        lead = np.array([(each == label) - (each == rival) for each in self.labels], np.float32)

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
        return Inspection(tokens=tokens, layers=layers, label=label, rival=rival, probs=probs, weights=weights)
