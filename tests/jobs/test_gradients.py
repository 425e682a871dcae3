"""`gradients` against a linear recurrence and against finite differences."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from random_models import random_model

import charlm
from charlm.jobs.gradient_flow import gradients
from charlm.kinds.language.network import Outputs
from charlm.layers import CELLS


def linear_model(factor, **options):
    """With zero inputs the state stays at zero, where tanh has slope 1, so each step multiplies by `factor`."""
    weights = {"layers__0__hidden_weight": factor * np.eye(5), "layers__0__bias": 0}
    return random_model("rnn", layers=1, embedding=0, **weights, **options)


@pytest.fixture
def text():
    Path("text.txt").write_text("abc" * 200)
    return "text.txt"


@pytest.mark.parametrize("factor", [0.125, 1, 1.25])
def test_a_linear_recurrence_gives_powers_of_its_factor(text, factor):
    curve = gradients(linear_model(factor), text, distance=200, threads=1)
    assert [point.distance for point in curve] == list(range(1, 201))
    np.testing.assert_allclose([point.relative for point in curve], float(factor) ** np.arange(200), rtol=1e-9)


@pytest.mark.parametrize("factor", [0, 64])
def test_gradients_beyond_the_range_of_floats_stay_finite(text, factor):
    curve = gradients(linear_model(factor), text, distance=200, plot="plot.png", threads=1)
    assert all(math.isfinite(point.norm + point.relative) for point in curve)
    assert curve[-1].relative > 1e50 if factor else curve[-1].relative == 0


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize(
    ("carry", "shape"),
    [
        (False, {"orders": (2, 3), "recall": (1, 4)}),
        (True, {"tied": True, "index": 300, "recent": 8, "labels": ["rare", "common"]}),
    ],
)
def test_medians_match_finite_differences(cell, carry, shape):
    model = random_model(cell, carry=carry, **shape)
    Path("text.txt").write_text("abcab\nccba\n")
    network = model.network
    start = network.start(6, np.ones(6, np.int64))

    def norm(ids, place):
        """Of the gradient of the last id's log probability, at one earlier id's vector."""
        vectors, hints, _ = network.inputs.read(np.array(ids[:-1])[:, None].repeat(6, axis=1), start.history)
        vectors[place] += 2e-3 * np.vstack([np.eye(3), -np.eye(3)])
        log_probs = network.log_probs(Outputs(network.stack.run(vectors, start.recurrent)[0], hints)[-1])[:, ids[-1]]
        return np.linalg.norm(log_probs[:3] - log_probs[3:]) / 4e-3

    streams = [[0, 2, 3, 4, 2, 3, 0, 4, 4, 3, 2, 0]] if carry else [[0, 2, 3, 4, 2, 3, 0], [0, 4, 4, 3, 2, 0]]
    prefixes = [ids[:end] for ids in streams for end in range(4, len(ids) + 1)]
    norms = np.array([[norm(ids, -distance) for distance in (1, 2, 3)] for ids in prefixes])
    curve = gradients(model, "text.txt", distance=3, threads=1)
    np.testing.assert_allclose([point.norm for point in curve], np.median(norms, axis=0), rtol=0.02)
    np.testing.assert_allclose([point.relative for point in curve], np.median(norms / norms[:, :1], axis=0), rtol=0.02)


def test_the_command_reads_a_pipe_once_for_all_models(cli):
    linear_model(0.5).save("$lines^$.safetensors")
    linear_model(0.25, carry=True).save("_flow.safetensors")
    models = ["-m", "$lines^$.safetensors", "-m", "_flow.safetensors"]
    done = cli("gradients", "-", *models, "--distance", 6, "--json", "--plot", "plot.svg", stdin="abc\n" * 50)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert list(rows[0]) == ["model", "distance", "norm", "relative"]
    assert [row["model"] for row in rows] == ["$lines^$"] * 4 + ["_flow"] * 6
    assert (rows[3]["relative"], rows[-1]["relative"]) == pytest.approx((0.5**3, 0.25**5))
    assert "stops at 4 for $lines^$" in done.stderr
    assert all(f">{name}<" in Path("plot.svg").read_text(encoding="utf-8") for name in ("$lines^$", "_flow"))


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "empty"), ({"distance": 1001}, "at most 1,000"), ({"plot": "text.txt"}, r"\.png")],
)
def test_refusals(options, message):
    Path("text.txt").write_text(" \n\n")
    with pytest.raises(charlm.CharlmError, match=message):
        gradients(linear_model(1), "text.txt", **options)
