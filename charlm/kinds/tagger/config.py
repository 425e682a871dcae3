"""What a tagger's file holds."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from charlm.arrays import Tensors
from charlm.kinds.supervised.config import EncoderArchitecture, StoredSupervisedModel
from charlm.kinds.tagger.pretokenizer import Pretokenizer
from charlm.kinds.tagger.schemes import Tagset
from charlm.storage.stored_model import checked_tensors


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

    def sections(self) -> dict[str, Any]:
        return super().sections() | {"tagset": asdict(self.tagset), "pretokenizer": asdict(self.pretokenizer)}

    @classmethod
    def own_fields(cls, sections: Mapping[str, Any], tensors: Tensors) -> dict[str, Any]:
        fields = super().own_fields(sections, tensors)
        tagset, keys = Tagset.from_json(sections["tagset"]), tensors["feature_keys"]
        shapes = weight_shapes(fields["architecture"], len(keys), len(tagset.states)) | {"feature_keys": (len(keys),)}
        tensors = checked_tensors(tensors, shapes, integers=["feature_keys"])
        if keys.dtype != np.uint64 or (keys[1:] <= keys[:-1]).any():
            raise ValueError("its features are out of order")
        rules = sections["cutter" if "cutter" in sections else "pretokenizer"]  # format 2 has the first name
        return fields | {"tagset": tagset, "pretokenizer": Pretokenizer.from_json(rules), "tensors": tensors}
