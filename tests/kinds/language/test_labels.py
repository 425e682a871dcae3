"""A language model with labels."""

import itertools
import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from random_models import random_model
from runs import KOREAN, NAMES

import charlm
from charlm import CharlmError

LABELS = {"elves": 1 / 6, "dwarves": 2 / 6, "orcs": 3 / 6}  # as `random_model` shares them
TEXTS = ["".join(each) for size in range(4) for each in itertools.product("abc가", repeat=size)]
SMALL = {"hidden": 24, "batch_size": 16, "bptt": 16, "steps": 250, "lr": 0.02, "seed": 1, "threads": 1}


@pytest.fixture(scope="module")
def model():
    return random_model("lstm", index=300, recent=8, labels=LABELS, output_bias=[3, -30, 0, 0, 0, 0])


def probs(model, texts, **options):
    return np.exp([score.log_prob for score in model.score(texts, **options)])


@pytest.mark.parametrize("label", [*LABELS, None])
def test_probabilities_sum_to_one(model, label):
    longer = ["".join(each) for each in itertools.product("abc가", repeat=4)]
    total = probs(model, TEXTS, label=label).sum() + probs(model, longer, label=label, eos=False).sum()
    assert total == pytest.approx(1, abs=1e-4)


def test_the_mixture_is_the_weighted_sum_and_classify_is_bayes_rule(model):
    joint = np.array([share * probs(model, TEXTS, label=label) for label, share in LABELS.items()])
    assert probs(model, TEXTS) == pytest.approx(joint.sum(axis=0), rel=1e-4)
    posteriors = np.array([list(result.probs.values()) for result in model.classify(TEXTS)])
    assert posteriors == pytest.approx((joint / joint.sum(axis=0)).T, abs=1e-4)
    assert np.ptp(posteriors[:, 0]) > 0.1
    next_a = next(each.prob for each in model.next("b", k=0) if each.token == "a")
    assert next_a == pytest.approx(probs(model, ["ba"], eos=False)[0] / probs(model, ["b"], eos=False)[0], rel=1e-4)


def test_samples_take_each_label_at_its_share_and_follow_it(model):
    samples = model.sample(30_000, seed=1, exact=True)
    seen = Counter((sample.label, sample.text) for sample in samples)
    for label, share in LABELS.items():
        expected = share * probs(model, TEXTS[:5], label=label)
        assert [seen[label, text] / 30_000 for text in TEXTS[:5]] == pytest.approx(expected, abs=0.01)


def test_an_unknown_label_is_refused_with_the_nearest(model):
    with pytest.raises(CharlmError, match=r"no label 'Elfs'.*'elves'"):
        model.sample(label="Elfs")
    with pytest.raises(CharlmError, match="has no labels"):
        random_model("gru").score("a", label="elves")


@pytest.mark.parametrize("tokenizer", ["char", "word", "sentencepiece"])
def test_files_become_labels_that_steer_and_init_adds_one(cli, tokenizer):
    pairs = itertools.permutations(NAMES.read_text("utf-8").split()[::250], 2)
    Path("latin.txt").write_text("\n".join(map(" ".join, pairs)), "utf-8")
    Path("hangul.txt").write_text("\n".join(KOREAN.read_text("utf-8").splitlines()[:100]), "utf-8")
    model = charlm.train("latin.txt", "hangul.txt", label_by_file=True, tokenizer=tokenizer, output="m", **SMALL)
    for label in ("latin", "hangul"):
        lines = cli("sample", "-m", "m", "--label", label, "-n", 20, "-t", 0.5, "--seed", 1, "--json").stdout
        samples = list(map(json.loads, lines.splitlines()))
        assert {each["label"] for each in samples} == {label}
        assert sum(each["text"].isascii() == (label == "latin") for each in samples) >= 17
    steered = model.sample(3, label="hangul", suffix="요.", novel=True, seed=1)
    assert [(each.text[-2:], each.novel, each.label) for each in steered] == [("요.", True, "hangul")] * 3
    assert model.evaluate("latin.txt", "hangul.txt", label_by_file=True).accuracy > 95

    Path("long.txt").write_text("anna anna anna anna anna anna\n" * 20, "utf-8")
    with pytest.raises(charlm.CharlmError, match=r"'hangul'.*--drop-labels"):
        charlm.train("long.txt", "latin.txt", label_by_file=True, init="m")
    fewer = charlm.train(
        "long.txt", "latin.txt", label_by_file=True, init="m", drop_labels=True, **SMALL | {"steps": 0}
    )
    assert fewer.labels == ["latin", "long"]
    assert fewer.score("emma", label="latin").log_prob == pytest.approx(
        charlm.load("m").score("emma", label="latin").log_prob, abs=1
    )
    tuned = charlm.train("long.txt", "latin.txt", "hangul.txt", label_by_file=True, init="m", **SMALL | {"steps": 100})
    assert tuned.labels == [*model.labels, "long"]
    long, latin = (tuned.score("anna anna anna anna anna anna", label=label).log_prob for label in ("long", "latin"))
    assert long > latin + math.log(10)
