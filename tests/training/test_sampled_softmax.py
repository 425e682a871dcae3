"""The sampled softmax, on a vocabulary so large that most tokens are seldom candidates."""

import numpy as np
import pytest
import torch

import charlm
from charlm.training.nn.sampled_softmax import CandidateSampler

VOCABULARY = 3000
SHARES = 1 / np.arange(10, VOCABULARY + 10) / (1 / np.arange(10, VOCABULARY + 10)).sum()


@pytest.mark.parametrize("wanted", [None, np.linspace(0, 0.2, VOCABULARY)])
def test_the_corrected_sum_over_candidates_is_the_sum_over_all_tokens(wanted):
    random, sampler = np.random.default_rng(0), CandidateSampler((SHARES * 1e6).astype(np.int64), 64)
    values, sums = random.random(VOCABULARY), []
    for _ in range(400):
        ids, corrections, _ = sampler.draw(random.choice(VOCABULARY, 32, p=SHARES), random, torch.device("cpu"), wanted)
        sums.append(values[ids] @ corrections.exp().numpy())
    assert len(ids) < VOCABULARY / 5
    assert np.mean(sums) == pytest.approx(values.sum(), rel=0.03)


def test_training_on_candidates_finds_the_true_shares():
    words = np.random.default_rng(0).choice(VOCABULARY, (3000, 20), p=SHARES)
    texts = [" ".join(f"w{word}" for word in line) for line in words]
    sizes = {"hidden": 8, "embedding": 8, "batch_size": 8, "bptt": 8, "lr": 0.01}
    model = charlm.train(texts=texts, tokenizer="word", steps=400, seed=1, threads=1, **sizes)
    assert model.info()["training"]["candidates"]
    probs = {each.token: each.prob for each in model.next("w1 w2 w3 w4", k=0)}
    common, rare = (sum(probs.get(f"w{word}", 0) for word in part) for part in (range(100), range(100, VOCABULARY)))
    assert common / rare == pytest.approx(SHARES[:100].sum() / SHARES[100:].sum(), rel=0.25)
