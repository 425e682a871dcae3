"""Untrained models with large random weights, which show a wrong gate or a lost bias better than trained ones."""

import numpy as np

from charlm import LanguageModel
from charlm.kinds.language.architecture import Architecture
from charlm.kinds.language.learning.recall_table import counted_entries
from charlm.kinds.language.modelfile import CorpusFacts, ModelParts
from charlm.layers.counts.ngrams import keys_of
from charlm.text.tokenizers.char import CharTokenizer

LETTERS = "abc가"


def random_model(cell, *, layers=2, tied=False, orders=(), recall=(), carry=False, **tensors):
    """Five units wide, over `LETTERS`. Keywords replace tensors, with `__` for the dots in their names."""
    random, tokenizer = np.random.default_rng(0), CharTokenizer(LETTERS)
    ngrams = {}
    if orders:
        # Some n-grams are absent, and with so few slots some of those land on the slot of another.
        keys = np.concatenate(list(keys_of(random.integers(0, tokenizer.size, 150), orders)))
        keys = np.append(-1, keys[np.unique(keys % 211, return_index=True)[1]])
        ngrams = {"ngram_orders": orders, "ngram_rows": len(keys), "ngram_slots": 211}
    if recall:
        entries = counted_entries(random.integers(0, tokenizer.size, 600).astype(np.uint8), recall)
        ngrams |= {"recall_orders": recall, "recall_entries": len(entries)}
    architecture = Architecture(
        cell=cell, layers=layers, hidden=5, embedding=3, vocabulary=tokenizer.size, tied=tied, **ngrams
    )
    weights = {name: random.normal(0, 0.6, shape).astype(np.float32) for name, shape in architecture.shapes().items()}
    if orders:
        weights["ngram_keys"], weights["ngram_vectors"][0] = keys, 0
    if recall:
        weights["recall_entries"] = entries
    for name, value in tensors.items():
        weights[name.replace("__", ".")][...] = value
    facts = CorpusFacts(unit="line", carry=carry, sequences=1, characters=1, longest=1)
    return LanguageModel(
        ModelParts(
            architecture=architecture,
            tensors=weights,
            tokenizer=tokenizer,
            corpus=facts,
            fingerprints=None,
            training={},
            curve=(),
        )
    )
