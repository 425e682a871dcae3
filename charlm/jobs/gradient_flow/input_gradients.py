"""The gradient of a prediction with respect to each earlier input vector."""

import numpy as np
import torch
from numpy.typing import NDArray

from charlm.arrays import Floats, Ids
from charlm.kinds.language.learning.trainable import Guesses, Masks, TrainableNetwork
from charlm.kinds.language.modelfile import ModelParts
from charlm.layers.counts.ngrams import recent_part
from charlm.layers.counts.recall import RecallTable, clues_of
from charlm.options import Computing
from charlm.training import hardware
from charlm.training.weights import copy_into

_CHUNK_UNITS = 2**20
_NO_DROPOUT = Masks(None, None, None, None)


def gradient_norms(parts: ModelParts, windows: list[np.ndarray], targets: Ids, threads: int) -> NDArray[np.float64]:
    """Norms [T, B] of the gradient of log P(`targets` [B]), in float64, since they soon leave float32's range.

    `windows` holds the vectors [T, B, E], the state that they are read from, and the last step's ids [context + 1, B].
    """
    architecture, (vectors, state, last_ids) = parts.architecture, windows
    rows = max(1, _CHUNK_UNITS // (len(vectors) * architecture.hidden * architecture.layers + architecture.vocabulary))
    with hardware.computing(Computing(threads=threads)):
        network = TrainableNetwork(architecture).double().requires_grad_(False)
        copy_into(network.weights(), parts.tensors)
        chunks = (slice(first, first + rows) for first in range(0, len(targets), rows))
        return np.hstack(
            [
                _norms(network, vectors[:, each], state[:, each], targets[each], _guesses(parts, last_ids[:, each]))
                for each in chunks
            ]
        )


def _guesses(parts: ModelParts, last_ids: Ids) -> Guesses | None:
    if not (orders := parts.architecture.recall_orders):
        return None
    hits = RecallTable(orders, parts.tensors["recall_entries"]).hits(recent_part(last_ids, 1, orders))
    return Guesses(*map(torch.from_numpy, clues_of(hits[:, 0])))


def _norms(
    network: TrainableNetwork, vectors: Floats, first_state: Floats, targets: Ids, guesses: Guesses | None
) -> NDArray[np.float64]:
    inputs = torch.from_numpy(vectors).double().requires_grad_()
    state = torch.from_numpy(first_state).double()
    if len(inputs) > 1:
        _, state = network.stack(inputs[:-1], state)
    # Only the last step needs the softmax. The network adds a token's own vector, so that is taken off first.
    ids = torch.zeros(1, len(targets), dtype=torch.int64)
    rest = inputs[-1] - network.embedding[ids[0]]
    mean_loss, _ = network(ids, torch.from_numpy(targets)[None], ids.bool(), state, rest, _NO_DROPOUT, None, guesses)
    (gradient,) = torch.autograd.grad(mean_loss * len(targets), inputs)
    # Unlike a sum of squares, hypot keeps the whole range.
    norms: NDArray[np.float64] = np.hypot.reduce(gradient.abs().numpy(), axis=2)
    return norms
