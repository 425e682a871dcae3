"""What the scripts in js/ need to know of each kind of model, besides its tensors."""

import base64
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import regex

from charlm.jobs.exporting.patterns import ranges_of, translated
from charlm.kinds.language import completion, network, repetition, sampling, token_healing
from charlm.kinds.language.config import StoredLanguageModel
from charlm.kinds.language.drawing import banned_tokens
from charlm.layers.index import id_type
from charlm.text.tokenizers import EOS, Tokenizer
from charlm.text.tokenizers.word import run_cost


class Kind(NamedTuple):
    info: Callable[[Any], dict[str, Any]]  # what a page shows. It is quick, whatever the model's size
    values: Callable[[Any], dict[str, Any]]
    calls: dict[str, tuple[str, ...]]  # the functions that each script gives


def constants(module: ModuleType) -> dict[str, Any]:
    """A module's plain constants, so that its twin in js/ repeats none of them."""
    plain = int | float | str | list | dict
    named = {name.lstrip("_"): value for name, value in vars(module).items() if re.fullmatch("[A-Z_]+", name)}
    return {name: value for name, value in named.items() if isinstance(value, plain) and name != "PATTERNS"}


def _language_info(stored: StoredLanguageModel) -> dict[str, Any]:
    shape, corpus = stored.architecture, stored.corpus
    return {
        "parameters": shape.parameters,
        "labels": list(stored.labels),
        "unit": corpus.unit,
        "isList": repetition.is_list(corpus),
        "tokenizer": stored.tokenizer.kind,
        "maxLength": sampling.usual_max_length(corpus),
        "canBeNovel": stored.fingerprints is not None,
        "hasCorpus": stored.holds_text,
        "hasIndex": bool(shape.counted_tokens),
    }


def _language(stored: StoredLanguageModel) -> dict[str, Any]:
    shape, corpus, tokenizer, tables = (
        stored.architecture,
        stored.corpus,
        stored.tokenizer,
        stored.architecture.old_tables,
    )
    ends_lines = corpus.unit == "paragraph" and tokenizer.newline is not None
    sequences = np.array(list(stored.labels.values()), np.float64)
    return {
        "labelLogShares": np.log(sequences / sequences.sum()).tolist(),
        "carry": corpus.carry,
        "unwrap": corpus.unwrap,
        "dehyphenate": corpus.unwrap and bool(corpus.layout),
        "strip": corpus.strip and translated(corpus.strip),
        "endings": [EOS, tokenizer.newline] if ends_lines else [EOS],
        "banned": np.flatnonzero(banned_tokens(stored, allow_unk=False)).tolist(),
        "tokenizer": _tokenizer(tokenizer),
        "idBytes": id_type(shape.vocabulary).itemsize,
        "context": max(shape.context, 1),
        "carried": shape.carried,
        "hasCache": bool(shape.recent),
        "counts": shape.has_counts and [shape.counted_tokens, *shape.settings],
        "oldTables": tables and {"orders": [tables.ngram_orders, tables.recall_orders], "slots": tables.ngram_slots},
        "sure": constants(network)["SURE"],
        "healing": constants(token_healing),
        "penalty": constants(repetition),
        "sampling": constants(sampling),
        "completion": constants(completion),
    }


def _tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    described = tokenizer.describe() | {
        "kind": tokenizer.kind,
        "alphabet": "".join(sorted(tokenizer.alphabet)),
        "byCharacter": tokenizer.by_character,
        "impliesSpaces": tokenizer.implies_spaces,
        "hasBytes": tokenizer.has_bytes,
    }
    if "spelling" in described:
        described["spelling"] = list(described["spelling"].items())
        # JavaScript's own logarithms and Unicode tables differ a little, which would change some tokenizations.
        described["runCosts"] = [(id_, run_cost(id_)) for id_ in range(2, tokenizer.size) if not tokenizer.words[id_]]
        described["letters"] = ranges_of(regex.compile(r"\w+"))
    if "model" in described:
        import sentencepiece

        library = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(described.pop("model")))
        learnt = [token for token in range(2, tokenizer.size) if not library.is_byte(token)]
        described["tokens"] = [tokenizer.pieces[token].decode() for token in learnt]
        described["scores"] = [library.get_score(token) for token in learnt]
    return described


KINDS = {
    "language-model": Kind(
        _language_info,
        _language,
        {
            "language": ("score", "next", "classify", "unknown"),
            "sampling": ("sample", "stream"),
            "completion": ("complete",),
        },
    ),
}
