"""The tables of format 1: the recall table against plain counting, and that no other model meets them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from random_models import old_entries, old_hit

import charlm
from charlm.format1.tables import Tables
from charlm.format1.training import TableRates, unseen_hits
from charlm.storage import container
from charlm.text.tokenizers import EOS

ORDERS = (1, 3, 5)
FORMATS = Path(__file__).parents[2] / "formats"
SIZES = {"ngram_orders", "ngram_rows", "ngram_slots", "recall_orders", "recall_entries"}


def random_tokens(seed, size=400):
    return np.append(np.random.default_rng(seed).choice([EOS, 2, 3, 4], size, p=[0.1, 0.6, 0.2, 0.1]), EOS).astype("u1")


def contexts(tokens, order):
    line = []
    for token in tokens.tolist():
        yield tuple(line[-order:])
        line = [] if token == EOS else [*line, token]


def hits_in(entries, tokens):
    padded, ends = np.append([EOS] * ORDERS[-1], tokens), ORDERS[-1] + np.arange(len(tokens))
    return Tables((), 0, ORDERS, {"recall_entries": entries}).hits(padded, ends)


def test_the_table_gives_each_contexts_commonest_follower():
    tokens, new = random_tokens(0), random_tokens(1)
    for order, hits in zip(ORDERS, hits_in(old_entries(tokens, ORDERS), new), strict=True):
        seen = list(zip(contexts(tokens, order), tokens.tolist(), strict=True))
        assert hits.tolist() == [old_hit([t for c, t in seen if c == each]) for each in contexts(new, order)]


@pytest.mark.parametrize("carry", [False, True])
def test_training_is_never_told_what_its_own_text_holds(carry):
    tokens = random_tokens(2)
    places = np.arange(len(tokens))
    blocks = places // (len(tokens) // 32 + 1) + (not carry) * 100 * np.append(0, (tokens == EOS).cumsum()[:-1])
    for order, hits in zip(ORDERS, unseen_hits(tokens, ORDERS, carry).T, strict=True):
        seen = list(zip(contexts(tokens, order), blocks, tokens.tolist(), strict=True))
        expected = [old_hit([t for c, b, t in seen if c == context and b != block]) for context, block, _ in seen]
        # Only the two commonest followers are tracked, so now and then a third should have won.
        assert np.mean(hits == expected) > 0.97
        assert not hits[np.equal(expected, 0)].any()


@pytest.mark.parametrize("with_corpus", [False, True])
def test_only_a_model_that_keeps_the_tables_writes_their_sizes(with_corpus):
    base = FORMATS / "1" / "char.safetensors"
    assert charlm.load(base).info()["architecture"].keys() >= SIZES
    texts = ["otto fed a zebra again"] * 20
    charlm.train(texts=texts, init=base, with_corpus=with_corpus, output="new.safetensors", steps=2, seed=1, threads=1)
    contents = container.read(Path("new.safetensors"))
    assert SIZES & contents.sections["architecture"].keys() == (SIZES if with_corpus else set())
    assert ("recall_vectors" in contents.tensors) == with_corpus
    assert not contents.sections["training"].keys() & set(TableRates._fields)


def test_a_model_without_the_tables_never_imports_them():
    program = (
        "import sys, charlm; model = charlm.load(sys.argv[1]); model.sample(1, temperature=0.5, max_length=5); "
        "model.save('again.safetensors'); assert 'charlm.format1' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, FORMATS / "2" / "char.safetensors"], check=True)
    assert not SIZES & container.read(Path("again.safetensors")).sections["architecture"].keys()
