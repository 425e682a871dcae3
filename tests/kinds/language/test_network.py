"""The network that trains and the network that scores are one function."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from charlm.kinds.language.architecture import Architecture
from charlm.kinds.language.learning.ngram_table import frequent_ngrams
from charlm.kinds.language.learning.trainable import Masks, TrainableNetwork
from charlm.kinds.language.network import Network, Stream
from charlm.layers import CELLS
from charlm.text.tokenizers import EOS
from charlm.training.weights import copy_into

VOCABULARY, ROWS, STEPS = 5, 3, 24


def random_network(cell, layers, tied, orders, ids):
    keys, slots = frequent_ngrams(ids.T.ravel(), orders, 2, 100) if orders else ([], 0)
    shape = {"cell": cell, "layers": layers, "hidden": 12, "embedding": 7, "vocabulary": VOCABULARY, "tied": tied}
    architecture = Architecture(**shape, ngram_orders=orders, ngram_rows=len(keys), ngram_slots=slots)
    random = np.random.default_rng(2)
    tensors = {name: random.normal(0, 0.4, size).astype(np.float32) for name, size in architecture.shapes().items()}
    if orders:
        tensors["ngram_keys"] = keys
        tensors["ngram_vectors"][0] = 0
    return Network(architecture, tensors)


def torch_losses(network, ids, resets, bptt):
    """The loss of each stretch of `bptt` steps, with the state carried as in training."""
    trainable = TrainableNetwork(network.architecture)
    copy_into(trainable.weights(), network.tensors)
    sums = None
    if network.ngrams:
        rows = network.ngrams.rows(np.concatenate([network.start(ROWS).history, ids[:-1]]))
        assert all(of_one_order.any() for of_one_order in rows)
        sums = functional.embedding(torch.from_numpy(rows), torch.from_numpy(network.tensors["ngram_vectors"])).sum(0)
    ids, resets, state = torch.from_numpy(ids), torch.from_numpy(resets), trainable.stack.start(ROWS)
    no_dropout = Masks(*[None] * len(Masks._fields))
    for part in (slice(start, start + bptt) for start in range(0, STEPS, bptt)):
        added = None if sums is None else sums[part].flatten(0, 1)
        loss, state = trainable(ids[:-1][part], ids[1:][part], resets[part], state, added, no_dropout, None)
        yield loss.item()


def random_ids():
    ids = np.random.default_rng(1).integers(VOCABULARY, size=(STEPS + 1, ROWS))
    ids[0] = EOS
    return ids


@pytest.mark.parametrize("orders", [(), (2, 3)])
@pytest.mark.parametrize(("layers", "tied"), [(1, True), (3, False), (2, True)])
@pytest.mark.parametrize("cell", CELLS)
def test_numpy_equals_torch_with_a_carried_state(cell, layers, tied, orders):
    ids = random_ids()
    network = random_network(cell, layers, tied, orders, ids)
    state, picked = network.start(ROWS), []
    for inputs, targets in zip(np.split(ids[:-1], 4), np.split(ids[1:], 4), strict=True):
        outputs, state = network.read(inputs, state)
        picked += network.log_probs(outputs.flat())[range(targets.size), targets.ravel()].tolist()
    picked = np.reshape(picked, (STEPS, ROWS))
    losses = list(torch_losses(network, ids, np.zeros((STEPS, ROWS), bool), bptt=2))
    assert losses == pytest.approx(-picked.reshape(len(losses), -1).mean(axis=1), abs=1e-4)


@pytest.mark.parametrize("orders", [(), (2, 3)])
@pytest.mark.parametrize("tied", [False, True])
def test_packed_rows_equal_sequences_read_one_by_one(tied, orders):
    ids = random_ids()
    network = random_network("lstm", 2, tied, orders, ids)
    picked = np.empty((STEPS, ROWS))
    for row in range(ROWS):
        for step, token in enumerate(ids[:-1, row].tolist()):
            if token == EOS:
                stream = Stream(network, network.start())
            picked[step, row] = stream.step(token)[ids[step + 1, row]]
    losses = list(torch_losses(network, ids, ids[:-1] == EOS, bptt=3))
    assert losses == pytest.approx(-picked.reshape(len(losses), -1).mean(axis=1), abs=1e-4)
