"""What a tagger's file holds."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from charlm.arrays import Tensors
from charlm.kinds.supervised.config import EncoderArchitecture, StoredSupervisedModel
from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.kinds.tagger.schemes import Tagset
from charlm.storage.stored_model import checked_tensors, is_count
from charlm.text.conll import CONLLU_COLUMNS

USUAL_SPAN_SCALE = 0.6  # a network is surer of its spans than it should be


def weight_shapes(architecture: EncoderArchitecture, features: int, states: int) -> dict[str, tuple[int, ...]]:
    """Row 0 of `features` stands for no feature."""
    return {
        "features": (features + 1, architecture.embedding),
        **architecture.encoder_shapes(),
        "output.weight": (states, architecture.width),
        "output.bias": (states,),
    }


@dataclass(frozen=True, kw_only=True)
class StoredTagger(StoredSupervisedModel):
    kind = "tagger"

    tagset: Tagset
    pretokenizer: Pretokenizer
    span_scale: float = USUAL_SPAN_SCALE  # multiplies the scores, so that the spans' probabilities are calibrated
    conllu_column: int | None = None  # that of the tags, counted from 1, if they were learnt from CoNLL-U

    def sections(self) -> dict[str, Any]:
        rules = {"tagset": asdict(self.tagset), "pretokenizer": asdict(self.pretokenizer)}
        return super().sections() | rules | {"span_scale": self.span_scale, "conllu_column": self.conllu_column}

    @classmethod
    def own_fields(cls, sections: Mapping[str, Any], tensors: Tensors) -> dict[str, Any]:
        fields = super().own_fields(sections, tensors)
        tagset, keys = Tagset.from_json(sections["tagset"]), tensors["feature_keys"]
        shapes = weight_shapes(fields["architecture"], len(keys), len(tagset.states)) | {"feature_keys": (len(keys),)}
        tensors = checked_tensors(tensors, shapes, integers=["feature_keys"])
        if keys.dtype != np.uint64 or (keys[1:] <= keys[:-1]).any():
            raise ValueError("its features are out of order")
        rules = sections["cutter" if "cutter" in sections else "pretokenizer"]  # format 2 has the first name
        scale, column = float(sections.get("span_scale", USUAL_SPAN_SCALE)), sections.get("conllu_column")
        if not 0 < scale < 100 or not (column is None or (is_count(column) and 0 < column <= len(CONLLU_COLUMNS))):
            raise ValueError("its scale or its column is invalid")
        fields |= {"span_scale": scale, "conllu_column": column}
        return fields | {"tagset": tagset, "pretokenizer": Pretokenizer.from_json(rules), "tensors": tensors}
