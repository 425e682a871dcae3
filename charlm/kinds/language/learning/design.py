"""The network that suits a corpus, given how many tokens it will read."""

import math
from dataclasses import replace

import numpy as np

from charlm.arrays import Ids
from charlm.kinds.language.architecture import Architecture
from charlm.kinds.language.learning.corpus import Corpus
from charlm.kinds.language.learning.ngram_table import frequent_ngrams
from charlm.kinds.language.learning.recall_table import counted_entries
from charlm.kinds.language.modelfile import ModelParts
from charlm.training.options import TrainOptions

# The widest network and the most weights keep sampling and scoring under 200 MiB.
_NARROWEST, _WIDEST = 96, 704
_MOST_WEIGHTS, _FEWEST_NGRAM_WEIGHTS = 12_000_000, 2_000_000
_ALPHABET_NATS = 4.0  # a letter carries about 3 nats, and a Korean syllable or a Chinese character over 4.5
_LARGEST_UNTIED = 12_000
_SHORT_SEQUENCE = 16
_FEWEST_TOKENS_FOR_RECALL, _FEWEST_TOKENS_FOR_NGRAMS = 10_000, 150_000
_MOST_PASSES_FOR_NGRAMS = {"char": 12, "sentencepiece": 12, "word": 4}


def design(prepared: Corpus, options: TrainOptions, base: ModelParts | None, reading: float) -> Architecture:
    """Its tables are still empty: `with_tables` counts them."""
    vocabulary, tokens = prepared.tokenizer.size, len(prepared.tokens)
    if base:
        return replace(base.architecture, vocabulary=vocabulary)
    letters, characters = has_alphabet(prepared), prepared.tokenizer.kind == "char"
    short = tokens < _SHORT_SEQUENCE * prepared.facts.sequences and not prepared.facts.carry
    tied = vocabulary > (_LARGEST_UNTIED if characters else 300)
    layers = options.layers or 1
    hidden = options.hidden or _rounded(min(_WIDEST, max(_NARROWEST, 0.135 * math.sqrt(reading / layers))), 32)
    usual_embedding = max(96, min(hidden / 2, 256)) if tied else max(64 if letters else 96, hidden / 4)

    # Whoever gives both sizes wants just that network.
    extras = not (options.hidden and options.embedding)
    ngrams, recall = options.ngrams, options.recall
    if ngrams is None:
        many_passes = reading > tokens * _MOST_PASSES_FOR_NGRAMS[prepared.tokenizer.kind]
        ngrams = extras and tokens >= _FEWEST_TOKENS_FOR_NGRAMS and not many_passes and not (letters and short)
    if recall is None:
        recall = extras and tokens >= _FEWEST_TOKENS_FOR_RECALL and options.fingerprints and options.ngrams is not False
    return Architecture(
        cell=options.cell or "lstm",
        layers=layers,
        hidden=hidden,
        embedding=options.embedding or _rounded(usual_embedding, 16),
        vocabulary=vocabulary,
        tied=tied,
        ngram_orders=tuple(range(2, 6 if letters else 5 if characters else 4)) if ngrams else (),
        ngram_rows=int(ngrams),
        ngram_slots=int(ngrams),
        recall_orders=_recall_orders(letters, characters, short) if recall else (),
        recall_entries=int(recall),
    )


def with_tables(
    architecture: Architecture, prepared: Corpus, base: ModelParts | None
) -> tuple[Architecture, dict[str, Ids]]:
    """A fine-tuned model keeps its n-grams, and adds the new corpus to its recall table."""
    indexes = {}
    if architecture.ngram_orders and not base:
        room = max(_FEWEST_NGRAM_WEIGHTS, _MOST_WEIGHTS - 2 * architecture.parameters)  # the others are held twice
        least_count, most = 2 if has_large_script(prepared) else 5, room // architecture.embedding
        keys, slots = frequent_ngrams(prepared.tokens, architecture.ngram_orders, least_count, most)
        architecture, indexes["ngram_keys"] = replace(architecture, ngram_rows=len(keys), ngram_slots=slots), keys
    if architecture.recall_orders:
        earlier = base.tensors["recall_entries"] if base else None
        indexes["recall_entries"] = counted_entries(prepared.tokens, architecture.recall_orders, earlier)
        architecture = replace(architecture, recall_entries=len(indexes["recall_entries"]))
    return architecture, indexes


def has_alphabet(prepared: Corpus) -> bool:
    """Whether each token says as little as a letter does, so that contexts must be long."""
    shares = prepared.counts[prepared.counts > 0] / prepared.counts.sum()
    return bool(-(shares @ np.log(shares)) < _ALPHABET_NATS)


def has_large_script(prepared: Corpus) -> bool:
    """Whether the tokens are characters like Korean's or Chinese's, two or three of which make a word."""
    return prepared.tokenizer.kind == "char" and not has_alphabet(prepared)


def _recall_orders(letters: bool, characters: bool, short: bool) -> tuple[int, ...]:
    if letters:
        return (2, 3, 4, 5, 6, 8) if short else (2, 3, 4, 6, 8, 12, 18, 32)
    return (1, 2, 3, 4, 6, 8, 12) if characters else (1, 2, 3, 4, 6)


def _rounded(size: float, unit: int) -> int:
    return unit * round(size / unit)
