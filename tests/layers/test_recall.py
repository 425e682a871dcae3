"""The recall table, against plain counting."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from conftest import TINY
from random_models import random_model

import charlm
from charlm.kinds.language.learning import recall_table
from charlm.kinds.language.learning.trainable import Guesses, Masks, TrainableNetwork
from charlm.kinds.language.network import Stream
from charlm.layers.counts.recall import GRADES, RecallTable, clues_of
from charlm.text.tokenizers import EOS
from charlm.training.nn.sampled_softmax import CandidateSampler
from charlm.training.weights import copy_into

ORDERS = (1, 3, 5)


def random_tokens(seed, size=400):
    return np.append(np.random.default_rng(seed).choice([EOS, 2, 3, 4], size, p=[0.1, 0.6, 0.2, 0.1]), EOS).astype("u1")


def contexts(tokens, order):
    line = []
    for token in tokens.tolist():
        yield tuple(line[-order:])
        line = [] if token == EOS else [*line, token]


def hit_by_hand(followers):
    """As docs/model-file.md defines it."""
    if not followers:
        return 0
    count, token = max((count, token) for token, count in Counter(followers).items())
    often = sum(len(followers) > step for step in (1, 2, 4, 8, 24))
    sure = sum(count / len(followers) > step for step in (0.25, 0.5, 0.75, 0.9999))
    return 32 * token + 1 + 5 * often + sure


def hits_in(entries, tokens):
    return RecallTable(ORDERS, entries).hits(np.append([EOS] * ORDERS[-1], tokens[:-1]).astype(np.int64))


def test_the_table_gives_each_contexts_commonest_follower():
    tokens, new = random_tokens(0), random_tokens(1)
    for order, hits in zip(ORDERS, hits_in(recall_table.counted_entries(tokens, ORDERS), new), strict=True):
        seen = list(zip(contexts(tokens, order), tokens.tolist(), strict=True))
        assert hits.tolist() == [hit_by_hand([t for c, t in seen if c == each]) for each in contexts(new, order)]


@pytest.mark.parametrize("carry", [False, True])
def test_training_is_never_told_what_its_own_text_holds(carry):
    tokens = random_tokens(2)
    places = np.arange(len(tokens))
    blocks = places // (len(tokens) // 32 + 1) + (not carry) * 100 * np.append(0, (tokens == EOS).cumsum()[:-1])
    for order, hits in zip(ORDERS, recall_table.unseen_hits(tokens, ORDERS, carry).T, strict=True):
        seen = list(zip(contexts(tokens, order), blocks, tokens.tolist(), strict=True))
        expected = [hit_by_hand([t for c, b, t in seen if c == context and b != block]) for context, block, _ in seen]
        # Only the two commonest followers are tracked, so now and then a third should have won.
        assert np.mean(hits == expected) > 0.97
        assert not hits[np.equal(expected, 0)].any()


def test_a_merged_table_keeps_the_entry_with_more_evidence():
    old, new = (
        np.array([2, 3, EOS] * 9 + [4, 3, EOS], "u1"),
        np.array([2, 4, EOS] + [4, 2, EOS] * 3 + [5, 5, EOS], "u1"),
    )
    merged = recall_table.counted_entries(new, ORDERS, recall_table.counted_entries(old, ORDERS))
    guesses = clues_of(hits_in(merged, np.array([2, EOS, 4, EOS, 5, 5, EOS]))).guess
    assert guesses[[1, 3, 6]].tolist() == [3, 2, EOS]
    assert hits_in(merged, np.array([5, EOS]))[-1, 1] // GRADES == 5


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_batches_a_stream_and_torch_agree(tied, sampled):
    network = random_model("gru", tied=tied, orders=(2,), recall=ORDERS)._network
    ids = np.append(EOS, random_tokens(3, 60)).astype(np.int64)
    outputs, _ = network.read(ids[:-1, None], network.start())
    log_probs = network.log_probs(outputs[:, 0])
    stream = Stream(network, network.start())
    np.testing.assert_allclose([stream.step(token) for token in ids[:-1].tolist()], log_probs, atol=1e-4)

    trainable, vocabulary = TrainableNetwork(network.architecture), network.architecture.vocabulary
    copy_into(trainable.weights(), network.tensors)
    added = network.embed(ids[:-1, None], network.start().history)[0][:, 0] - network.tensors["embedding"][ids[:-1]]
    clues = clues_of(hits_in(network.recall.entries, ids[1:]))
    inputs, targets = torch.from_numpy(ids[:-1, None]), torch.from_numpy(ids[1:, None])
    start = inputs, targets, inputs < 0, trainable.stack.start(1), torch.from_numpy(added), Masks(*[None] * 4)
    draws = [None]
    if sampled:
        sampler, generator = CandidateSampler(np.ones(vocabulary), vocabulary - 1), np.random.default_rng(0)
        draws = [sampler.draw(np.append(clues.guess, ids[1:]), generator, "cpu") for _ in range(3)]
    losses = [trainable(*start, draw, Guesses(*map(torch.from_numpy, clues)))[0].item() for draw in draws]
    assert np.mean(losses) == pytest.approx(-log_probs[range(61), ids[1:]].mean(), abs=1e-3)


@pytest.mark.parametrize("counted", [2**21, 9000])
def test_stock_phrases_are_recalled_and_new_text_is_not_harmed(counted, monkeypatch):
    monkeypatch.setattr(recall_table, "COUNTED_TOKENS", counted)
    chance = random.Random(0)
    phrases = ["".join(chance.choices("abcdefgh", k=40)) for _ in range(340)]
    stock, fresh = phrases[:40], phrases[300:]
    texts = [chance.choice(stock) + chance.choice(stock) for _ in range(300)] + phrases[40:300]
    chance.shuffle(texts)
    model = charlm.train(texts=texts, steps=300, **TINY | {"ngrams": False, "recall": True})

    def bits(lines):
        return np.mean([score.bits_per_char for score in model.score(lines)])

    assert bits([first + second for first, second in zip(stock, stock[::-1], strict=True)]) < 1
    assert 2.9 < bits(fresh) < 3.5
