"""What a translator's file holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from charlm import limits
from charlm.arrays import Tensors
from charlm.kinds.supervised.config import EncoderArchitecture, StoredSupervisedModel
from charlm.kinds.translator.vocabulary import MOST_FEATURES, Vocabulary
from charlm.layers.cells import CELLS
from charlm.storage.stored_model import checked_tensors
from charlm.text import tokenizers

STRETCH_MARGIN = 10  # characters that a source counts as longer than it is, so that a short one has room


def weight_shapes(
    shape: EncoderArchitecture, attention: bool, sources: int, targets: int
) -> dict[str, tuple[int, ...]]:
    """The decoder is as wide as the encoder's output, so that the two can be multiplied as they are."""
    cell, width = CELLS[shape.cell], shape.width
    shapes = {"source_vectors": (sources, shape.embedding), "target_vectors": (targets, shape.embedding)}
    decoder = {
        f"decoder.layers.{index}.{name}": size
        for index in range(shape.layers)
        for name, size in cell.weight_shapes(width if index else shape.embedding, width).items()
    }
    linear_layers = {
        "bridge": (shape.layers * cell.state_parts * width, width),
        "readout": (width, 2 * width if attention else width),
        "output": (targets, width),
    }
    weights = {f"{name}.weight": size for name, size in linear_layers.items()}
    biases = {f"{name}.bias": size[:1] for name, size in linear_layers.items()}
    return {**shapes, **shape.encoder_shapes(), **decoder, **weights, **biases}


@dataclass(frozen=True, kw_only=True)
class StoredTranslator(StoredSupervisedModel):
    kind = "translator"

    attention: bool
    source: Vocabulary
    target: Vocabulary
    stretch: float  # the most characters of a target for each of its source's, margin included

    def sections(self) -> dict[str, Any]:
        sides = {"source": self.source, "target": self.target}
        own = {name: tokenizers.to_json(side.tokenizer) for name, side in sides.items()}
        decoder = {"attention": self.attention, "stretch": self.stretch}
        return super().sections() | own | {"decoder": decoder, "features": list(self.source.features)}

    @classmethod
    def own_fields(cls, sections: Mapping[str, Any], tensors: Tensors) -> dict[str, Any]:
        fields = super().own_fields(sections, tensors)
        attention, stretch = sections["decoder"]["attention"], float(sections["decoder"]["stretch"])
        if not (isinstance(attention, bool) and 0 < stretch <= limits.SOURCE_CHARACTERS):
            raise ValueError("its decoder is invalid")
        features = sections.get("features", [])
        if len(features) > MOST_FEATURES or not all(isinstance(each, str) and each.encode() for each in features):
            raise ValueError("its features are invalid")
        source, target = (tokenizers.from_json(sections[name]) for name in ("source", "target"))
        tensors = checked_tensors(tensors, weight_shapes(fields["architecture"], attention, source.size, target.size))
        sides = {
            "source": Vocabulary(source, is_source=True, features=features),
            "target": Vocabulary(target, is_source=False),
        }
        return fields | sides | {"attention": attention, "stretch": stretch, "tensors": tensors}

    def flags(self, resuming: bool) -> dict[str, Any]:
        return super().flags(resuming) | {"attention": self.attention}
