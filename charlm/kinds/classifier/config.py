"""A classifier's file. docs/model-file.md describes it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from charlm import limits
from charlm.arrays import Tensors
from charlm.kinds.classifier.features import FeatureSettings
from charlm.kinds.supervised.config import EncoderArchitecture, StoredSupervisedModel
from charlm.options import UNITS
from charlm.storage.stored_model import checked_tensors, is_count

_MOST_COLUMNS = 256
_LABELLING: dict[str, Any] = {"multi_label": bool, "label_separator": str | None, "balance": bool}


@dataclass(frozen=True, kw_only=True)
class StoredClassifier(StoredSupervisedModel):
    kind = "classifier"

    labels: Mapping[str, int]  # each one's count of texts, in the order of the scores
    features: FeatureSettings
    unit: str | None = None  # what one text of a file was. Release 2's files do not say.
    multi_label: bool = False  # a text has any number of labels, and each score is the log odds of one
    label_separator: str | None = None  # of the training table's cells
    balance: bool = False  # the probabilities are as if all labels were equally common

    def sections(self) -> dict[str, Any]:
        own = {"labels": dict(self.labels), "features": asdict(self.features), "unit": self.unit}
        return super().sections() | own | {"labelling": self.labelling}

    @property
    def labelling(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _LABELLING}

    def flags(self, resuming: bool) -> dict[str, Any]:
        return super().flags(resuming) | ({"unit": self.unit} if resuming and self.unit else {})

    @classmethod
    def own_fields(cls, sections: Mapping[str, Any], tensors: Tensors) -> dict[str, Any]:
        common, labels = super().own_fields(sections, tensors), sections["labels"]
        if not 2 <= len(labels) <= limits.LABELS or not all(
            name.encode() and is_count(n) for name, n in labels.items()
        ):
            raise ValueError("its labels are invalid")
        if (unit := sections.get("unit")) not in (None, *UNITS):
            raise ValueError("its unit is invalid")
        labelling = dict(sections.get("labelling", {}))
        if not all(isinstance(value, _LABELLING[name]) and value != "" for name, value in labelling.items()):
            raise ValueError("its labelling is invalid")
        keys, has_vector = tensors["keys"], tensors["has_vector"]
        if keys.dtype != np.uint64 or (keys[1:] <= keys[:-1]).any() or not np.isin(has_vector, (0, 1)).all():
            raise ValueError("its features are out of order")
        shapes = tensor_shapes(common["architecture"], len(labels), len(keys), int(has_vector.sum()))
        checked = checked_tensors(tensors, shapes, integers=("keys", "has_vector"))
        features = FeatureSettings(**sections["features"])
        return common | labelling | {"labels": labels, "features": features, "unit": unit, "tensors": checked}


def linear_columns(labels: int) -> int:
    """The linear model has a column for each label. Past a few hundred, they share: label n has n % columns."""
    return min(labels, _MOST_COLUMNS)


def tensor_shapes(
    architecture: EncoderArchitecture, labels: int, features: int, vectors: int
) -> dict[str, tuple[int, ...]]:
    return {
        "keys": (features,),
        "has_vector": (features,),
        "vectors": (vectors, architecture.embedding),
        **architecture.encoder_shapes(),
        "output_weight": (labels, architecture.width),
        "output_bias": (labels,),
        "scales": (features,),
        "linear_weight": (features, linear_columns(labels)),
        "linear_bias": (linear_columns(labels),),
        "mix": (2,),
    }
