"""The recall table of format version 1, against plain counting."""

import numpy as np
import pytest
from random_models import old_entries, old_hit

from charlm.format1.tables import Tables
from charlm.format1.training import unseen_hits
from charlm.text.tokenizers import EOS

ORDERS = (1, 3, 5)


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
