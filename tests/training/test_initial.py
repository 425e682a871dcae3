"""A new layer's long memory."""

import datetime
import random

import numpy as np
import pytest

import charlm
from charlm.layers import CELLS
from charlm.layers.tracing import trace_layer
from charlm.training.nn.recurrent import initial_layer


@pytest.mark.parametrize("cell", [cell for cell in CELLS if cell != "rnn"])
def test_a_new_layer_still_tells_its_first_token_after_twenty_more(cell):
    random = np.random.default_rng(0)
    weights = initial_layer(cell, 16, 64, random)
    texts = random.normal(0, 0.5, (21, 16)).astype(np.float32)[None].repeat(2, axis=0)
    texts[1, 0] *= -1

    def difference_at_the_end(weights):
        first, second = (trace_layer(cell, weights, text).state[-1] for text in texts)
        return np.abs(first - second).max()

    without_biases = weights | {"bias": np.zeros_like(weights["bias"])}
    assert difference_at_the_end(weights) > 10 * difference_at_the_end(without_biases)


def test_the_default_cell_rewrites_dates():
    """Dropout would hide the digits to copy, and so leave the result of so short a run to the seed."""
    days = [datetime.date(1900, 1, 1) + datetime.timedelta(day) for day in random.Random(0).sample(range(45_000), 5050)]
    lines = [f"{day.day} {day:%B %Y}\t{day}".lower() for day in days]
    model = charlm.train(texts=lines[50:], steps=800, batch_size=16, dropout=0, seed=1, threads=1, device="cpu")
    written = [model.sample(prompt=line[:-10], temperature=0)[0].text for line in lines[:50]]
    assert sum(map(str.__eq__, written, lines)) >= 48
