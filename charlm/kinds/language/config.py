"""A language model's architecture, what its file holds, and the settings of its training. See docs/model-file.md."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from charlm import limits
from charlm.arrays import Tensors
from charlm.kinds.language.calibration import Calibration
from charlm.layers import CELLS
from charlm.layers.counts_reference import MATCH_LIMIT
from charlm.layers.index import check_index, id_type, sort_places
from charlm.layers.inputs import INDEX, InputShape
from charlm.options import UNITS
from charlm.storage.container import Contents
from charlm.storage.stored_model import StoredModel, checked_tensors, is_count
from charlm.text import tokenizers
from charlm.text.fingerprints import Fingerprints
from charlm.text.tokenizers import EOS, UNK, Tokenizer
from charlm.text.tokenizers.base import SharedTokens
from charlm.training.task import Plan

if TYPE_CHECKING:
    from charlm.format1.tables import TableShape

_EXACT, _COARSE = "fingerprints", "coarse_fingerprints"


@dataclass(frozen=True, kw_only=True)
class Architecture(InputShape):
    cell: str
    layers: int
    tied: bool  # weight tying: the output layer is a projection, then the embedding matrix
    index_optional: bool = False  # it was trained to work without its index too, as every model is since format 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cell not in CELLS or type(self.layers) is not int or not 1 <= self.layers <= limits.LAYERS:
            raise ValueError("the architecture has an unknown cell or a size outside charlm's limits")

    @property
    def old_tables(self) -> "TableShape | None":
        """The one way to the n-gram and recall tables of format 1."""
        return None

    def without_old_tables(self) -> "Architecture":
        return Architecture(**{each.name: getattr(self, each.name) for each in fields(Architecture)})

    @property
    def matches_recent(self) -> bool:
        """What --ngrams stands for: the cache, or in format 1 the n-gram table."""
        return bool(self.recent or (self.old_tables and self.old_tables.ngram_orders))

    @property
    def holds_phrases(self) -> bool:
        """What --recall stands for: the n-gram index, or in format 1 the recall table."""
        return bool(self.counted_tokens or (self.old_tables and self.old_tables.recall_orders))

    @property
    def context(self) -> int:
        return super().context or (MATCH_LIMIT if self.old_tables else 0)

    def layer_shapes(self, index: int) -> dict[str, tuple[int, ...]]:
        return CELLS[self.cell].weight_shapes(self.hidden if index else self.embedding, self.hidden)

    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {"output_weight": (self.vocabulary, self.hidden)}
        if self.tied:
            shapes = {"projection_weight": (self.embedding, self.hidden), "projection_bias": (self.embedding,)}
        return shapes | {"output_bias": (self.vocabulary,)}

    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = super().shapes() | (self.old_tables.shapes() if self.old_tables else {})
        for index in range(self.layers):
            shapes |= {f"layers.{index}.{name}": shape for name, shape in self.layer_shapes(index).items()}
        return shapes | self.output_shapes()

    @property
    def integer_tensors(self) -> tuple[str, ...]:
        """The names of the tensors that are counted, not learnt."""
        return (*INDEX, *self.old_tables.integer_tensors) if self.old_tables else INDEX

    def checked(self, tensors: Tensors) -> Tensors:
        """The tensors, if they fit this architecture."""
        tensors = checked_tensors(tensors, self.shapes(), self.integer_tensors)
        if self.counted_tokens:
            check_index(tensors["counted_text"], tensors["counted_order"], self.vocabulary)
        if self.old_tables:
            self.old_tables.check(tensors)
        return tensors

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for name, shape in self.shapes().items() if name not in self.integer_tensors)

    @property
    def recurrent_parameters(self) -> int:
        return sum(math.prod(shape) for index in range(self.layers) for shape in self.layer_shapes(index).values())


@dataclass(frozen=True, kw_only=True)
class Format1Architecture(Architecture):
    """An architecture from a file that lists the tables' sizes. Formats 1 and 2 always do, if only as zeros."""

    ngram_orders: Sequence[int] = ()
    ngram_rows: int = 0
    ngram_slots: int = 0
    recall_orders: Sequence[int] = ()
    recall_entries: int = 0

    @cached_property
    def old_tables(self) -> "TableShape | None":
        if not (self.ngram_orders or self.recall_orders):
            return None
        from charlm.format1.tables import TableShape

        return TableShape(**{each.name: getattr(self, each.name) for each in fields(TableShape)})


@dataclass(frozen=True, kw_only=True)
class CorpusFacts:
    """How the training text was split into sequences, and its size."""

    unit: str
    carry: bool
    sequences: int
    characters: int
    longest: int
    unwrap: bool = False  # the lines of each paragraph were joined
    strip: str = ""  # the pattern whose matches were left out
    weight_column: str = ""
    layout: str = ""  # "text", whole "records", or "raw" under --raw. Empty before release 3

    def __post_init__(self) -> None:
        counts = (self.sequences, self.characters, self.longest)
        if self.unit not in UNITS or {type(self.carry), type(self.unwrap)} != {bool} or not all(map(is_count, counts)):
            raise ValueError("the corpus section is invalid")
        try:
            re.compile(self.strip)
            (self.strip + self.weight_column + self.layout).encode()
        except (re.error, OverflowError, RecursionError):
            raise ValueError("the pattern to strip is invalid") from None


@dataclass(frozen=True, kw_only=True)
class StoredLanguageModel(StoredModel):
    kind = "language-model"

    architecture: Architecture
    tokenizer: Tokenizer
    corpus: CorpusFacts
    fingerprints: Fingerprints | None
    labels: Mapping[str, int] = field(default_factory=dict)  # the number of sequences of each, if it has any
    is_split: bool = False  # its corpus file was split off, and is not loaded
    calibrations: Mapping[str, Calibration] = field(default_factory=dict)  # for `outliers`, by `mode`

    @property
    def mode(self) -> str:
        return "with_corpus" if self.architecture.counted_tokens else "alone"

    def sections(self) -> dict[str, Any]:
        shape = self.architecture
        return {
            "architecture": asdict(shape if shape.old_tables else shape.without_old_tables()),
            "tokenizer": tokenizers.to_json(self.tokenizer),
            "corpus": asdict(self.corpus),
            "labels": dict(self.labels),
        }

    def pack(self) -> Contents:
        contents = super().pack()
        if self.fingerprints:
            contents.tensors[_EXACT if self.fingerprints.exact else _COARSE] = self.fingerprints.bits
        if self.calibrations:
            contents.sections["outliers"] = {mode: asdict(each) for mode, each in self.calibrations.items()}
        if self.is_split:
            contents.sections["has_corpus_file"] = True
        return contents

    @property
    def holds_text(self) -> bool:
        shape = self.architecture
        return bool(shape.counted_tokens or shape.old_tables or (self.fingerprints and self.fingerprints.exact))

    @property
    def works_alone(self) -> bool:
        shape = self.architecture
        return not shape.old_tables and (shape.index_optional or not shape.counted_tokens)

    @property
    def lacks_corpus(self) -> bool:
        return self.is_split

    def without_index(self) -> Self:
        weights = {name: tensor for name, tensor in self.tensors.items() if name not in INDEX}
        return replace(self, architecture=replace(self.architecture, counted_tokens=0), tensors=weights)

    def split(self) -> tuple[Self, Tensors]:
        if not self.holds_text:
            return self, {}
        private, fingerprints = {name: self.tensors[name] for name in INDEX if name in self.tensors}, self.fingerprints
        if fingerprints and fingerprints.exact:
            private[_EXACT], fingerprints = fingerprints.bits, fingerprints.coarse()
        training = self._training_with("valid_alone")
        alone = replace(self.without_index(), fingerprints=fingerprints, training=training)
        return replace(alone, is_split=True, corpus_file=None), private

    def joined(self, private: Tensors) -> Self:
        tensors = {**self.tensors, **private}
        fingerprints = _pop_fingerprints(tensors) or self.fingerprints
        architecture = replace(self.architecture, counted_tokens=len(tensors.get("counted_order", ())))
        checked = architecture.checked(tensors)
        whole = replace(self, architecture=architecture, tensors=checked, fingerprints=fingerprints, is_split=False)
        return replace(whole, training=self._training_with("valid_with_corpus"))

    def as_start(self) -> Self:
        """A format 2 vocabulary has words that occur in only one sequence. For privacy, they become UNK."""
        tokenizer, is_fixed = self.tokenizer, self.training.get("asked", {}).get("vocab_size")
        is_old = self.format_version < 3 and self.architecture.counted_tokens and not self.architecture.old_tables
        if not (is_old and tokenizer.implies_spaces) or tokenizer.pretokenized or is_fixed:
            return self
        text, shared = self.tensors["counted_text"], SharedTokens[int]()
        for sequence in np.split(text, np.flatnonzero(text == EOS) + 1):
            # A long sequence counts in chunks, as it does when a vocabulary is learnt.
            for chunk in np.array_split(sequence, 1 + len(sequence) // max(200, min(len(text) // 4, 4000))):
                shared.add(chunk.tolist(), hash(chunk.tobytes()))
        kept = sorted({EOS, UNK, *shared.found})
        ids = np.full(tokenizer.size, UNK, id_type(len(kept)))
        ids[kept] = np.arange(len(kept))
        by_token = self.tensors.keys() & {"embedding", "output_weight", "output_bias"}
        tensors = {**self.tensors, **{name: self.tensors[name][kept] for name in by_token}}
        tensors["counted_text"], tensors["counted_order"] = ids[text], np.empty_like(tensors["counted_order"])
        sort_places(tensors["counted_text"], tensors["counted_order"], 1, lambda done: None)
        words = [tokenizer.label(token) for token in kept[UNK + 1 :]]
        letters = {"", *"".join(words)}
        spelling = {letter: count for letter, count in tokenizer.describe()["spelling"].items() if letter in letters}
        tokenizer = tokenizers.from_json(tokenizers.to_json(tokenizer) | {"tokens": words, "spelling": spelling})
        architecture = replace(self.architecture, vocabulary=len(kept))
        return replace(self, architecture=architecture, tokenizer=tokenizer, tensors=tensors)

    def _training_with(self, figures: str) -> Mapping[str, Any]:
        """The training record, with the validation score under `figures` as the model's own."""
        return {**self.training, "valid": self.training[figures]} if figures in self.training else self.training

    @classmethod
    def own_fields(cls, sections: Mapping[str, Any], tensors: Tensors) -> dict[str, Any]:
        sizes, tensors = sections["architecture"], dict(tensors)
        architecture = (Format1Architecture if "ngram_orders" in sizes else Architecture)(**sizes)
        json.dumps(sections["tokenizer"], ensure_ascii=False).encode()  # refuses lone surrogates, which JSON allows
        tokenizer = tokenizers.from_json(sections["tokenizer"])
        if tokenizer.size != architecture.vocabulary:
            raise ValueError("the tokenizer does not fit the weights")
        fingerprints = _pop_fingerprints(tensors)
        tensors = architecture.checked(tensors)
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
            "fingerprints": fingerprints,
            "is_split": bool(sections.get("has_corpus_file")),
            "calibrations": {mode: Calibration(**each) for mode, each in sections.get("outliers", {}).items()},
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
        if resuming or self.corpus.strip:
            flags["strip"] = self.corpus.strip or None
        if resuming:
            flags["weight_column"] = self.corpus.weight_column or None
            return flags | {"unit": self.corpus.unit, "carry": self.corpus.carry}
        return flags if tokenizer.can_grow else flags | {"vocab_size": tokenizer.size}


def _pop_fingerprints(tensors: dict[str, Any]) -> Fingerprints | None:
    name = _EXACT if _EXACT in tensors else _COARSE
    if (bits := tensors.pop(name, None)) is None:
        return None
    if bits.dtype != np.uint8 or bits.ndim != 1 or bits.size.bit_count() != 1:
        raise ValueError("the fingerprints have the wrong shape")
    return Fingerprints(bits, exact=name == _EXACT)


@dataclass(frozen=True, kw_only=True)
class LanguagePlan(Plan):
    bptt: int
    dropout: float  # on each layer's outputs
    input_dropout: float
    weight_dropout: float  # on the recurrent weights
    candidates: int  # drawn for the sampled softmax; 0 for the exact one
    inherited_tokens: int  # the index starts with these, from the model of --init
    counted_room: int  # the most tokens of this corpus that the index takes
    index_dropout: float  # the share of rows whose index is masked, so that the network also works without it

    def __post_init__(self) -> None:
        rates = (self.dropout, self.input_dropout, self.weight_dropout)
        if min(self.batch_size, self.bptt) < 1 or max(rates) >= 1:
            raise ValueError("the plan is out of range")
