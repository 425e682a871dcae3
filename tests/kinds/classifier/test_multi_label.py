"""Classifiers that give a text any number of labels, and --balance."""

import csv
import json
import random
import signal
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import charlm
from charlm.kinds.train import train_model
from charlm.training.events import Stepped
from charlm.training.options import TrainOptions
from charlm.training.task import Sources

# The probability of each label, given its word. Without the word, the label is absent.
TRUTH = {"sun": ("hot", 1.0), "rain": ("wet", 0.8), "gale": ("windy", 0.3), "frost": ("cold", 1.0)}
LABELS = ["cold", "hot", "wet", "windy"]
TINY = {"task": "classifier", "hidden": 8, "embedding": 8, "seed": 1, "threads": 1}


def filled(words, chance):
    return " ".join([*words, *("".join(chance.choices("bcdjk", k=4)) for _ in range(2))])


def weather(count, seed):
    chance = random.Random(seed)
    days = [[word for word in chance.sample(list(TRUTH), 4) if chance.random() < 0.3] for _ in range(count)]
    labels = [[TRUTH[word][0] for word in words if chance.random() < TRUTH[word][1]] for words in days]
    return {"texts": [filled(words, chance) for words in days], "labels": labels}


def written(name, count, seed):
    with Path(name).open("w", newline="") as stream:
        rows = [(text, ";".join(labels)) for text, labels in zip(*weather(count, seed).values(), strict=True)]
        csv.writer(stream).writerows([("text", "tags"), *rows])
    return name


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    output = tmp_path_factory.mktemp("weather") / "weather.safetensors"
    charlm.train(**weather(3000, 0), steps=200, output=output, **TINY)
    return output


@pytest.fixture(scope="module")
def model(file):
    return charlm.load(file)


def test_each_probability_is_that_of_the_source(model):
    chance = random.Random(1)
    for words in (["sun", "rain"], ["gale", "frost"], []):
        results = model.classify([filled(words, chance) for _ in range(100)])
        means = {label: np.mean([result.probs[label] for result in results]) for label in LABELS}
        assert means == pytest.approx(dict.fromkeys(LABELS, 0) | dict(TRUTH[word] for word in words), abs=0.15)


def test_the_labels_are_those_that_reach_the_threshold(model):
    text = "gale rain sun bcdj kkbb"
    probs = model.classify(text).probs
    ranked = sorted(probs, key=probs.get, reverse=True)
    assert (model.classify(text).label, ranked[0], ranked[-1]) == ("hot", "hot", "cold")
    assert model.classify(text).labels == [label for label in ranked if probs[label] >= 0.5]
    assert model.classify(text, min_prob=0.99 * probs[ranked[2]]).labels == ranked[:3]
    assert [(each.label, each.labels) for each in model.classify(["bcdj kkbb", "", "☃"])] == [(None, [])] * 3
    inspection = model.inspect(text, label="wet")
    assert inspection.tokens[inspection.weights.argmax()].strip() == "rain" and inspection.rival is None


@pytest.mark.parametrize("min_prob", [None, 0.2])
def test_figures_are_those_of_scikit_learn(model, min_prob):
    test = weather(200, 2)
    test["labels"][0] = [*test["labels"][0], "hail"]
    given = [result.labels for result in model.classify(test["texts"], min_prob=min_prob)]
    names = sorted([*LABELS, "hail"])
    truth, marks = ([[name in own for name in names] for own in sets] for sets in (test["labels"], given))
    evaluation = model.evaluate(**test, min_prob=min_prob)
    expected = [metrics.f1_score(truth, marks, average=average) for average in ("micro", "macro")]
    assert [evaluation.micro_f1, evaluation.macro_f1] == pytest.approx(np.multiply(expected, 100))
    assert evaluation.accuracy == pytest.approx(100 * metrics.accuracy_score(truth, marks))
    assert [each.support for each in evaluation.by_label.values()] == np.sum(truth, axis=0).tolist()
    assert evaluation.coverage == (min_prob and pytest.approx(100 * np.any(marks, axis=1).mean()))


def test_the_commands_remember_the_separator(cli, file):
    columns, tuned = ["--column", "text", "--label-column", "tags"], ["-m", "tuned.safetensors"]
    options = "--label-separator", ";", "--init", file, "--steps", 2, "--threads", 1, "--valid", written("b.csv", 50, 4)
    cli("train", written("a.csv", 100, 3), *columns, *options, "-o", tuned[1])
    assert json.loads(cli("info", *tuned, "--json").stdout)["multi_label"]
    assert list(json.loads(cli("evaluate", "b.csv", *columns, *tuned, "--json").stdout)["by_label"]) == LABELS
    lines = "sun rain bcdj\nbcdj\n"
    assert cli("classify", *tuned, stdin=lines).stdout == "hot;wet\tsun rain bcdj\n\tbcdj\n"
    first, second = csv.DictReader(cli("classify", *tuned, "--format", "csv", stdin=lines).stdout.splitlines())
    assert (first["label"], len(first["prob"].split(";")), second["prob"]) == ("hot;wet", 2, "")
    assert json.loads(cli("classify", *tuned, "bcdj", "--json").stdout)["labels"] == []


def test_a_model_stays_multi_label_on_single_labels_and_another_refuses_several(file):
    rows = {"texts": [f"{word} {n}" for word in TRUTH for n in "ab"], "labels": [LABELS[n // 2] for n in range(8)]}
    assert charlm.train(**rows, init=file, steps=0).multi_label
    with pytest.raises(charlm.CharlmError, match=r"labels\[0\] holds 2 labels"):
        charlm.train(**rows, steps=0, **TINY).evaluate(texts=["sun"], labels=[["hot", "wet"]])


def test_a_resumed_run_ends_as_an_unbroken_one():
    def interrupt(event):
        if isinstance(event, Stepped) and event.step == 4:
            signal.raise_signal(signal.SIGINT)

    corpus, reading = written("a.csv", 200, 5), {"column": "text", "label_column": "tags", "label_separator": ";"}
    options = {"steps": 8, "balance": True, **reading, **TINY}
    with pytest.raises(charlm.Interrupted):
        train_model(Sources([corpus]), TrainOptions(output="m.safetensors", **options), interrupt)
    resumed, whole = charlm.train(corpus, output="m.safetensors", resume=True), charlm.train(corpus, **options)
    assert resumed.classify("sun gale") == whole.classify("sun gale")


def test_balance_gives_the_probabilities_of_equally_common_labels():
    # "mist" is in 10% of the common label's texts and 50% of the rare one's, and the common label has 19 in 20.
    chance = random.Random(0)
    labels = chance.choices(["common", "rare"], [19, 1], k=4000)
    words = ["mist" if chance.random() < (0.5 if label == "rare" else 0.1) else "sun" for label in labels]
    texts, new = [filled([word], chance) for word in words], [filled(["mist"], chance) for _ in range(200)]
    for balance, expected in ((False, 0.5 / (0.5 + 1.9)), (True, 0.5 / 0.6)):
        model = charlm.train(texts=texts, labels=labels, balance=balance, steps=120, **TINY)
        assert np.mean([result.probs["rare"] for result in model.classify(new)]) == pytest.approx(expected, abs=0.1)


def test_labels_may_share_the_linear_models_columns(monkeypatch):
    monkeypatch.setattr("charlm.kinds.classifier.config._MOST_COLUMNS", 3)
    model = charlm.train(**weather(600, 0), steps=120, lr=0.02, **TINY)
    assert len(model.stored.tensors["linear_bias"]) == 3
    assert [each.labels for each in model.classify(["frost bcdj kkbb", "sun bcdj kkbb"])] == [["cold"], ["hot"]]
