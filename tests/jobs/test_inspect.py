"""`inspect`: its gates against the equations of docs/cells.md, and its rows."""

import json
import math

import numpy as np
import pytest
from conftest import TINY
from random_models import random_model

import charlm
from charlm.jobs.inspecting import holding_spans
from charlm.layers import CELLS

TEXT = "abc가 cab가a"


def next_state(cell, gates, h, c):
    if cell.startswith("lstm"):
        c = gates["f"] * c + gates["i"] * gates["g"]
        return gates["o"] * np.tanh(c), c
    if cell == "rnn":
        return gates["h"], None
    kept = gates["z"] if cell == "gru" else 1 - gates["z"]
    return kept * h + (1 - kept) * gates["n"], None


@pytest.mark.parametrize("cell", CELLS)
def test_the_gates_reproduce_the_states_which_are_those_of_scoring(cell):
    model = random_model(cell, index=300, recent=8)
    inspection = model.inspect(TEXT)
    assert inspection.tokens == list(TEXT)
    for layer in inspection.layers:
        h, c = layer.state[0], None if layer.memory is None else layer.memory[0]
        for step in range(1, len(TEXT)):
            h, c = next_state(cell, {letter: values[step] for letter, values in layer.gates.items()}, h, c)
            np.testing.assert_allclose(layer.state[step], h, atol=1e-5)

    ids = model.stored.tokenizer.encode([TEXT]).ids.astype(np.int64)
    outputs, _ = model.network.read(np.roll(ids, 1)[:, None], model.network.start())
    np.testing.assert_allclose(inspection.layers[-1].state, outputs.hidden[1:, 0], atol=1e-4)


@pytest.mark.parametrize("given", [{}, {"label": "dwarves"}])
def test_surprise_and_alternatives_are_those_of_score_and_next(given):
    model = random_model("lstm", index=300, labels=["elves", "dwarves"] if given else [])
    inspection, score = model.inspect(TEXT, **given), model.score(TEXT, eos=False, **given)
    assert inspection.surprise.sum() * -math.log(2) == pytest.approx(score.log_prob, abs=1e-3)
    for place in (0, 3):
        expected = {each.token: each.prob for each in model.next(TEXT[:place], k=5, **given)}
        assert inspection.alternatives[place] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("tokenizer", ["char", "word", "sentencepiece"])
@pytest.mark.parametrize(("unit", "separator"), [("line", "\n"), ("paragraph", "\n\n")])
def test_each_line_or_paragraph_has_the_surprise_of_score(tokenizer, unit, separator, cli):
    corpus = [f"{first} {second}" for first in ("the cat", "a dog") for second in ("sat", "ran\nand sat")]
    model = charlm.train(texts=corpus * 2, tokenizer=tokenizer, unit=unit, steps=3, output="model", **TINY)
    text = f"the cat sat\na dog{separator}\nran ☃{separator}a cat"
    scores = cli("score", "-m", "model", "--unit", unit, "--tokens", "--json", stdin=text).stdout.splitlines()
    scores = [score for score in map(json.loads, scores) if score["text"]]
    inspection = model.inspect(text)
    expected = [-step["log_prob"] / math.log(2) for score in scores for step in score["steps"]]
    np.testing.assert_allclose(inspection.surprise, expected[:-1], atol=1e-4)
    assert inspection.tokens.count(separator) == len(scores) - 1
    last = model.inspect("a cat").layers[0].state
    np.testing.assert_allclose(inspection.layers[0].state[-len(last) :], last, atol=1e-6)


def test_a_labelled_model_reads_under_the_likeliest_label():
    model = random_model("gru", labels="wxyz")
    chosen = {text: model.inspect(text).label for text in ("aaaa", "bbbb", "cccc", "가가")}
    for text, label in chosen.items():
        joint = {name: count * math.exp(model.score(text, label=name).log_prob) for count, name in enumerate("wxyz", 1)}
        assert label == max(joint, key=joint.get)
    assert len(set(chosen.values())) > 1
    with pytest.raises(charlm.CharlmError, match="no label 'v'"):
        model.inspect("a", label="v")


def test_inspect_leaves_out_what_the_model_strips():
    model = charlm.train(texts=["1 ab", "2 ba"], strip=r"\d ", steps=0, **TINY)
    assert model.inspect("3 ab\n4 b").tokens == list("ab\nb")


def test_the_command_gives_a_classifier_its_label(cli):
    options = {"hidden": 8, "steps": 5, "seed": 1, "threads": 1}
    texts, labels = ["good film", "bad film", "good book", "bad book"], ["up", "down"] * 2
    charlm.train(texts=texts, labels=labels, task="classifier", output="model", **options)
    printed = [cli("inspect", "good film", "-m", "model", "--label", label, "--json").stdout for label in labels[:2]]
    up, down = ([json.loads(line)["weight"] for line in rows.splitlines()] for rows in printed)
    assert up[0] > 0
    assert down == pytest.approx([-weight for weight in up], abs=1e-5)


def test_a_word_of_the_rival_label_weighs_against_the_label():
    words = ["red", "green", "blue", "pink"]
    texts = [f"{word} {thing}" for word in words for thing in ("car", "hat", "cup")] * 3
    labels = [text.split()[0] for text in texts]
    model = charlm.train(texts=texts, labels=labels, task="classifier", hidden=8, steps=40, seed=1, threads=1)
    red, green = (model.inspect("red green", label=label) for label in words[:2])
    assert (red.rival, green.rival) == ("green", "red")
    assert red.weights[0] > 0 > red.weights[1]
    np.testing.assert_allclose(red.weights, -green.weights, atol=1e-5)


def test_a_unit_that_switches_every_n_tokens_holds_for_n():
    steps = np.arange(600)
    units = [steps // 50 % 2, 3 * (steps // 5 % 2), np.ones(600), steps * 1e-5]
    np.testing.assert_allclose(holding_spans(np.array(units, np.float32).T), [50, 5, 0, 0], rtol=0.01)


@pytest.mark.parametrize("noise", [0.05, 0.15])
def test_noise_does_not_shorten_a_hold_and_a_spike_or_a_drift_is_none(noise):
    steps = np.arange(1000)
    units = np.array([steps // 100 % 2, 9 * (steps == 300), np.zeros(1000), steps / 500, np.sin(steps / 30)]).T
    held, *others = holding_spans(np.random.default_rng(0).normal(units, noise).astype(np.float32))
    assert held == pytest.approx(100, rel=0.1)
    assert max(others) < held / 2


@pytest.mark.parametrize(("text", "message"), [(" \n", "empty"), ("a" * 2001, "2,000"), (None, "Expected text")])
def test_texts_that_are_refused(text, message):
    with pytest.raises(charlm.CharlmError, match=message):
        random_model("gru").inspect(text)


def test_the_command_prints_a_row_for_each_token(cli):
    (model := random_model("gru")).save("model.safetensors")
    output = cli("inspect", "-", "-m", "model.safetensors", "--json", stdin="ab\r\n가\r\n").stdout
    rows = [json.loads(line) for line in output.splitlines()]
    assert [row["token"] for row in rows] == list("ab\n가")
    expected, last = model.inspect("ab\n가").layers[1], rows[3]["layers"][1]
    assert last["state"] == pytest.approx(expected.state[3])
    assert last["gates"] == {letter: pytest.approx(expected.gates[letter][3]) for letter in "rzn"}
    assert "--json" in cli("inspect", "ab", "-m", "model.safetensors", status=2).stderr
    onto_model = cli("inspect", "ab", "-m", "model.safetensors", "-o", "model.safetensors", "--overwrite", status=1)
    assert "the model itself" in onto_model.stderr
