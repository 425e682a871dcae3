"""What the scripts in js/ need to know of each kind of model, besides its tensors."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from itertools import chain
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import regex

from charlm.jobs.exporting.patterns import ranges_of, shared_parts, strip_pattern
from charlm.kinds.classifier.config import StoredClassifier
from charlm.kinds.classifier.features import WINDOW, WORD
from charlm.kinds.language import completion, network, repetition, sampling, token_healing
from charlm.kinds.language.config import StoredLanguageModel
from charlm.kinds.language.drawing import banned_tokens
from charlm.kinds.supervised.config import StoredSupervisedModel
from charlm.kinds.tagger import model as tagger
from charlm.kinds.tagger import passages, pretokenizer
from charlm.kinds.tagger.config import StoredTagger
from charlm.kinds.tagger.schemes import SCHEMES
from charlm.kinds.translator import beam_search, vocabulary
from charlm.kinds.translator import model as translator
from charlm.kinds.translator.config import StoredTranslator
from charlm.layers.encoder import directions
from charlm.layers.index import id_type
from charlm.layers.inputs import InputLayer
from charlm.layers.stack import MAX_PRODUCT_FLOATS
from charlm.text.tokenizers import EOS, Tokenizer
from charlm.text.tokenizers.word import run_cost


class Kind(NamedTuple):
    info: Callable[[Any], dict[str, Any]]  # what a page shows. It is quick, whatever the model's size
    values: Callable[[Any], dict[str, Any]]
    calls: dict[str, tuple[str, ...]]  # the functions that each script gives


def constants(*modules: ModuleType) -> dict[str, Any]:
    """The modules' constants that JSON can hold, so that their twins in js/ repeat none of them."""
    found: dict[str, Any] = {}
    for name, value in chain.from_iterable(vars(module).items() for module in modules):
        with suppress(TypeError):
            found |= {name.lstrip("_"): json.loads(json.dumps(value))} if name.isupper() else {}
    return found


def _language_info(stored: StoredLanguageModel) -> dict[str, Any]:
    corpus = stored.corpus
    return {
        "labels": list(stored.labels),
        "unit": corpus.unit,
        "isList": repetition.is_list(corpus),
        "tokenizer": stored.tokenizer.kind,
        "maxLength": sampling.usual_max_length(corpus),
        "canBeNovel": stored.fingerprints is not None,
    }


def _language(stored: StoredLanguageModel) -> dict[str, Any]:
    shape, corpus, tokenizer = stored.architecture, stored.corpus, stored.tokenizer
    tables, offset = shape.old_tables, _input_offset(stored)
    ends_lines = corpus.unit == "paragraph" and tokenizer.newline is not None
    sequences = np.array(list(stored.labels.values()), np.float64)
    return {
        "labelLogShares": np.log(sequences / sequences.sum()).tolist(),
        "hasCorpus": stored.holds_text,
        "hasIndex": bool(shape.counted_tokens),
        "carry": corpus.carry,
        "unwrap": corpus.unwrap,
        "dehyphenate": corpus.unwrap and bool(corpus.layout),
        "strip": corpus.strip and strip_pattern(corpus.strip),
        "endings": [EOS, tokenizer.newline] if ends_lines else [EOS],
        "banned": np.flatnonzero(banned_tokens(stored, allow_unk=False)).tolist(),
        "tokenizer": _tokenizer(tokenizer),
        "idBytes": id_type(shape.vocabulary).itemsize,
        "inputOffset": offset,
        "context": 1 if offset else max(shape.context, 1),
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


def _input_offset(stored: StoredLanguageModel) -> list[float] | None:
    """The constant that is added to each embedding, if the first layer's input products fit in a table by token."""
    shape, products = stored.architecture, stored.architecture.vocabulary * len(stored.tensors["layers.0.bias"])
    if shape.counted_tokens or shape.recent or shape.labels or shape.old_tables or products > MAX_PRODUCT_FLOATS:
        return None
    inputs = InputLayer(shape, stored.tensors)
    offset: list[float] = (inputs.read(np.array([[EOS]]), inputs.start(1))[0][0, 0] - inputs.embedding[EOS]).tolist()
    return offset


def _classifier_info(stored: StoredClassifier) -> dict[str, Any]:
    return {"labels": list(stored.labels), "multiLabel": stored.multi_label}


def _classifier(stored: StoredClassifier) -> dict[str, Any]:
    return _encoder(stored) | {"features": asdict(stored.features), "words": shared_parts(WORD), "window": WINDOW}


def _tagger_info(stored: StoredTagger) -> dict[str, Any]:
    return {"labels": stored.tagset.labels, "hasSpans": bool(stored.tagset.scheme)}


def _tagger(stored: StoredTagger) -> dict[str, Any]:
    return _encoder(stored) | {
        "tagset": asdict(stored.tagset),
        "letters": SCHEMES.get(stored.tagset.scheme or ""),
        "spanScale": stored.span_scale,
        "pretokenizer": asdict(stored.pretokenizer),
        "atom": shared_parts(stored.pretokenizer._atom),
        "sentenceEnd": shared_parts(passages._SENTENCE_END),
        "tagging": constants(tagger, pretokenizer),
    }


def _translator_info(stored: StoredTranslator) -> dict[str, Any]:
    return {"labels": [], "features": list(stored.source.features)}


def _translator(stored: StoredTranslator) -> dict[str, Any]:
    return _encoder(stored) | {
        "source": _tokenizer(stored.source.tokenizer),
        "target": _tokenizer(stored.target.tokenizer),
        "widths": stored.target.widths.tolist(),
        "attention": stored.attention,
        "stretch": stored.stretch,
        "translation": constants(translator, beam_search, vocabulary),
    }


def _encoder(stored: StoredSupervisedModel) -> dict[str, Any]:
    return {"directions": directions(stored.architecture.bidirectional)}


def _tokenizer(tokenizer: Tokenizer) -> dict[str, Any]:
    described: dict[str, Any] = tokenizer.describe() | {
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
    "classifier": Kind(_classifier_info, _classifier, {"classifier": ("classify",)}),
    "tagger": Kind(_tagger_info, _tagger, {"tagger": ("tag",)}),
    "translator": Kind(_translator_info, _translator, {"translator": ("translate",)}),
}
