"""Untrained models with large random weights, which show a wrong gate or a lost bias better than trained ones."""

from collections import Counter, defaultdict

import numpy as np

from charlm import LanguageModel
from charlm.format1 import tables
from charlm.kinds.language.config import Architecture, CorpusFacts, Format1Architecture, StoredLanguageModel
from charlm.layers import counts_reference
from charlm.text.tokenizers import EOS
from charlm.text.tokenizers.char import CharTokenizer

LETTERS = "abc가"


def old_keys(tokens, orders):
    """For each order, the key of the context before each token, in the tables of format version 1."""
    padded = np.append([EOS] * orders[-1], tokens)
    return list(tables.keys_of(padded, orders[-1] + np.arange(len(tokens)), orders))


def old_hit(followers):
    """As docs/format-1.md defines it."""
    if not followers:
        return 0
    count, token = max((count, token) for token, count in Counter(followers).items())
    often = sum(len(followers) > step for step in (1, 2, 4, 8, 24))
    sure = sum(count / len(followers) > step for step in (0.25, 0.5, 0.75, 0.9999))
    return 32 * token + 1 + 5 * often + sure


def old_entries(tokens, orders):
    followers = defaultdict(list)
    for keys in old_keys(tokens, orders):
        for tag, token in zip(tables.tags_of(keys).tolist(), tokens.tolist(), strict=True):
            followers[tag].append(token)
    return np.array([*sorted(tag + old_hit(each) for tag, each in followers.items()), tables.LAST_ENTRY])


def random_model(
    cell, *, layers=2, tied=False, index=0, recent=0, mixed=2, labels=(), orders=(), recall=(), carry=False, **tensors
):
    """Five units wide, over `LETTERS`. Keywords replace tensors, with `__` for the dots in their names.

    `index` is the number of tokens counted. `orders` and `recall` give the tables of format version 1.
    """
    random, tokenizer = np.random.default_rng(0), CharTokenizer(LETTERS)
    sizes, counted = {"labels": len(labels)}, {}
    if index or recent:
        sizes |= {"counted_tokens": index, "neighbours": 8, "recent": recent, "recent_least": 1}
        sizes |= {"sharpness": 1.5, "mixed_width": mixed, "carried": carry, "kneser_ney": not carry}
    if index:
        text = np.append([EOS] * counts_reference.MATCH_LIMIT, random.integers(0, tokenizer.size, index)).astype(
            np.uint8
        )
        counted |= {"counted_text": text, "counted_order": counts_reference.sorted_places(text)}
    if orders:
        # Some n-grams are absent, and with so few slots some of those land on the slot of another.
        keys = np.concatenate(old_keys(random.integers(0, tokenizer.size, 150), orders))
        counted["ngram_keys"] = keys = np.append(-1, keys[np.unique(keys % 211, return_index=True)[1]])
        sizes |= {"ngram_orders": orders, "ngram_rows": len(keys), "ngram_slots": 211}
    if recall:
        counted["recall_entries"] = entries = old_entries(random.integers(0, tokenizer.size, 600), recall)
        sizes |= {"recall_orders": recall, "recall_entries": len(entries)}
    architecture = (Format1Architecture if orders or recall else Architecture)(
        cell=cell, layers=layers, hidden=5, embedding=3, vocabulary=tokenizer.size, tied=tied, **sizes
    )
    weights = {name: random.normal(0, 0.6, shape).astype(np.float32) for name, shape in architecture.shapes().items()}
    weights |= counted
    if orders:
        weights["ngram_vectors"][0] = 0
    if index or recent:
        weights["gain_weight"] *= 0.3
    for name, value in tensors.items():
        weights[name.replace("__", ".")][...] = value
    facts = CorpusFacts(unit="line", carry=carry, sequences=1, characters=1, longest=1)
    return LanguageModel(
        StoredLanguageModel(
            architecture=architecture,
            tensors=weights,
            tokenizer=tokenizer,
            corpus=facts,
            fingerprints=None,
            labels={label: 1 + number for number, label in enumerate(labels)},
            training={},
            curve=(),
        )
    )
