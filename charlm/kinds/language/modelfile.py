"""What a model file holds, and the checks that it passes when it is read. docs/model-file.md is the reference."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from charlm.arrays import Tensors
from charlm.kinds.language.architecture import Architecture
from charlm.layers.inputs import COUNTED
from charlm.options import UNITS
from charlm.storage.container import Contents
from charlm.storage.parts import Parts, checked_tensors, is_count
from charlm.text import tokenizers
from charlm.text.fingerprints import Fingerprints
from charlm.text.tokenizers import Tokenizer


@dataclass(frozen=True, kw_only=True)
class CorpusFacts:
    """How the training text was cut, and its size."""

    unit: str
    carry: bool
    sequences: int
    characters: int
    longest: int
    unwrap: bool = False  # the lines of each paragraph were joined

    def __post_init__(self) -> None:
        counts = (self.sequences, self.characters, self.longest)
        if self.unit not in UNITS or {type(self.carry), type(self.unwrap)} != {bool} or not all(map(is_count, counts)):
            raise ValueError("the corpus section is invalid")


@dataclass(frozen=True, kw_only=True)
class ModelParts(Parts):
    kind = "language-model"

    architecture: Architecture
    tokenizer: Tokenizer
    corpus: CorpusFacts
    fingerprints: Fingerprints | None
    labels: Mapping[str, int] = field(default_factory=dict)  # the number of sequences of each, if it has any

    def sections(self) -> dict[str, Any]:
        return {
            "architecture": asdict(self.architecture),
            "tokenizer": tokenizers.to_json(self.tokenizer),
            "corpus": asdict(self.corpus),
            "labels": dict(self.labels),
        }

    def pack(self) -> Contents:
        contents = super().pack()
        if self.fingerprints:
            contents.tensors["fingerprints"] = self.fingerprints.bits
        return contents

    @classmethod
    def own_fields(cls, sections: Mapping[str, Any], tensors: Tensors) -> dict[str, Any]:
        architecture, tensors = Architecture(**sections["architecture"]), dict(tensors)
        json.dumps(sections["tokenizer"], ensure_ascii=False).encode()  # JSON can spell half a character
        tokenizer = tokenizers.from_json(sections["tokenizer"])
        if tokenizer.size != architecture.vocabulary:
            raise ValueError("the tokenizer does not fit the weights")
        bits = tensors.pop("fingerprints", None)
        if bits is not None and (bits.dtype != np.uint8 or bits.ndim != 1 or bits.size.bit_count() != 1):
            raise ValueError("the fingerprints have the wrong shape")
        tensors = checked_tensors(tensors, architecture.shapes(), COUNTED)
        architecture.check_counted(tensors)
        labels = dict(sections.get("labels", {}))
        json.dumps(labels, ensure_ascii=False).encode()
        if len(labels) != architecture.labels or not all(is_count(count) and count for count in labels.values()):
            raise ValueError("the labels do not fit the weights")
        return {
            "architecture": architecture,
            "tensors": tensors,
            "labels": labels,
            "tokenizer": tokenizer,
            "corpus": CorpusFacts(**sections["corpus"]),
            "fingerprints": None if bits is None else Fingerprints(bits),
        }

    def flags(self, resuming: bool) -> dict[str, Any]:
        architecture, tokenizer = self.architecture, self.tokenizer
        flags = {name: getattr(architecture, name) for name in ("cell", "layers", "hidden", "embedding")}
        flags |= {
            "tokenizer": tokenizer.kind,
            "pretokenized": tokenizer.pretokenized,
            "ngrams": architecture.matches_recent,
        }
        if resuming or self.corpus.unwrap:
            flags["unwrap"] = self.corpus.unwrap
        if resuming:
            return flags | {"unit": self.corpus.unit, "carry": self.corpus.carry}
        return flags if tokenizer.can_grow else flags | {"vocab_size": tokenizer.size}
