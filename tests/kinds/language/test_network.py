"""The network that trains and the network that scores are one function."""

import numpy as np
import pytest
import torch
from random_models import random_model

from charlm.format1.training import TableRates, TrainableTables
from charlm.kinds.language.batches import Batch
from charlm.kinds.language.network import Stream
from charlm.kinds.language.torch_network import TrainableLanguageModel, TrainingBatch
from charlm.layers import CELLS
from charlm.layers.inputs import reach_since
from charlm.text.tokenizers import EOS
from charlm.training.nn.inputs import Contexts
from charlm.training.nn.sampled_softmax import CandidateSampler
from charlm.training.weights import copy_into

ROWS, STEPS, LEAD = 3, 48, 8
LABELS = np.array([1, 0, 1])
INPUTS = {
    "plain": {},
    "counts": {"index": 500, "recent": 20},
    "recent and labels": {"recent": 40, "labels": ("x", "y")},
    "version 1": {"orders": (2, 3), "recall": (1, 3, 5)},
    "version 1 with an index": {"recall": (1, 3), "index": 300},
}


def random_ids():
    ids = np.random.default_rng(1).choice(6, (STEPS + 1, ROWS), p=[0.08, 0.02, 0.5, 0.2, 0.1, 0.1])
    ids[0] = EOS
    return ids


def torch_losses(model, ids, resets, bptt, sampled=False):
    """The loss of each stretch of `bptt` steps, with the state carried as in training."""
    shape, random = model.stored.architecture, np.random.default_rng(0)
    network = TrainableLanguageModel(shape, model.stored.tensors)
    weights = {}
    if shape.old_tables:
        tables = TrainableTables(shape.old_tables, model.stored.tensors, TableRates(0, 0, 0, 0), None, False)
        network.old_tables = tables
        weights = {f".{name}": each.vectors for name, each in tables.named_children()}
    weights |= dict(network.named_parameters())
    copy_into({network.file_name(name): weight for name, weight in weights.items()}, model.stored.tensors)
    text = np.pad(ids.T, [(0, 0), (LEAD, 0)]).astype(np.uint8)
    ends = LEAD + 1 + np.arange(STEPS)[:, None] + text.shape[1] * np.arange(ROWS)
    reach, state = reach_since(resets, np.arange(1, STEPS + 1)[:, None]), network.stack.start(ROWS)
    for part in (slice(start, start + bptt) for start in range(0, STEPS, bptt)):
        batch = Batch(ids[:-1][part], ids[1:][part], resets[part], None, text.ravel(), ends[part], reach[part])
        followers, mixed = network.inputs.tally(Contexts(batch.text, batch.ends.ravel(), batch.reach.ravel()))
        step = TrainingBatch(*map(torch.from_numpy, batch[:3]), followers=followers, mixed=mixed)
        if shape.labels:
            step = step._replace(labels=torch.from_numpy(np.tile(LABELS, (bptt, 1))))
        if shape.old_tables:
            added, guesses, _ = tables(batch, random, slice(None), "cpu")
            step = step._replace(added=added, guesses=guesses)
        if sampled:
            sampler = CandidateSampler(np.ones(shape.vocabulary), shape.vocabulary - 1)
            step = step._replace(candidates=sampler.draw(np.tile(np.arange(shape.vocabulary), 20), random, "cpu"))
        loss, state = network(step, state)
        yield loss.item()


def start(model, rows=slice(None)):
    labels = LABELS[rows] * bool(model.stored.labels)
    return model.network.start(len(labels), labels)


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize(("layers", "tied"), [(1, True), (3, False)])
@pytest.mark.parametrize("cell", CELLS)
def test_numpy_equals_torch_with_a_carried_state(cell, layers, tied, inputs):
    ids, model = random_ids(), random_model(cell, layers=layers, tied=tied, carry=True, **INPUTS[inputs])
    state, picked = start(model), []
    for read, targets in zip(np.split(ids[:-1], 4), np.split(ids[1:], 4), strict=True):
        outputs, state = model.network.read(read, state)
        picked += model.network.log_probs(outputs.flat())[range(targets.size), targets.ravel()].tolist()
    losses = list(torch_losses(model, ids, np.zeros((STEPS, ROWS), bool), bptt=4))
    assert losses == pytest.approx(-np.reshape(picked, (len(losses), -1)).mean(axis=1), abs=1e-4)


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize(("tied", "sampled"), [(False, False), (False, True), (True, True)])
def test_packed_rows_equal_sequences_read_one_by_one(tied, sampled, inputs):
    ids, model = random_ids(), random_model("lstm", tied=tied, **INPUTS[inputs])
    picked = np.empty((STEPS, ROWS))
    for row in range(ROWS):
        for step, token in enumerate(ids[:-1, row].tolist()):
            if token == EOS:
                stream = Stream(model.network, start(model, [row]))
            picked[step, row] = stream.step(token)[ids[step + 1, row]]
    losses = list(torch_losses(model, ids, ids[:-1] == EOS, 3, sampled))
    assert losses == pytest.approx(-picked.reshape(len(losses), -1).mean(axis=1), abs=1e-4)


def test_a_stream_equals_a_batch_far_past_the_window_of_recent_text():
    network = random_model("gru", index=500, recent=20, carry=True).network
    ids = np.tile(random_ids().ravel(), 2)
    outputs, state = network.read(ids[:, None], network.start())
    stream = Stream(network, network.start())
    np.testing.assert_allclose(
        [stream.step(token) for token in ids.tolist()], network.log_probs(outputs.flat()), atol=1e-4
    )
    np.testing.assert_array_equal(stream.state.history.ids, state.history.ids)


@pytest.mark.parametrize(("cell", "tied", "labels"), [("lstm", False, ()), ("gru", True, ("a", "b"))])
def test_a_stream_has_the_counts_of_a_batch(path, cell, tied, labels):
    network = random_model(cell, tied=tied, labels=labels, index=300, recent=20).network
    ids, start = np.random.default_rng(0).choice(6, 90, p=[0.03, 0.07, 0.5, 0.2, 0.1, 0.1]), network.start()
    start = network.start(1, np.array([1])) if labels else start
    stream, outputs = Stream(network, start), network.read(ids[:, None], start)[0]
    found = [stream.step(token) for token in ids.tolist()]
    np.testing.assert_allclose(found, network.log_probs(outputs.flat()), atol=1e-4)
