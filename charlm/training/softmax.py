"""The sampled softmax, which trains a large vocabulary at the cost of a small one. Scores never use it."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from charlm.cells.reference import Ids
from charlm.training.compiled_scan import linear


class Candidates(NamedTuple):
    """The tokens that compete with a step's targets.

    Each of N places also has tokens of its own: any guess of the recall table, then the target. Those that are not
    among the shared tokens take the spare last columns.
    """

    ids: Tensor  # [C + own]
    corrections: Tensor  # [C + own]: minus the log of each one's chance to be included
    own_ids: Tensor  # [own, N]
    columns: Tensor  # [own, N]


class CandidateSampler:
    """Always takes the frequent tokens, and the others with a chance that grows with their count."""

    def __init__(self, counts: NDArray[np.int64], size: int) -> None:
        weights = (counts + 1.0) ** 0.75
        chances = np.zeros(len(counts))
        while (open_ := chances < 1).any() and chances.sum() < size - 1e-6:
            chances[open_] = np.minimum(1, weights[open_] * (size - (~open_).sum()) / weights[open_].sum())
        self._edges, self._size = chances.cumsum(), size
        self._corrections = -np.log(chances).astype(np.float32)

    def draw(self, own_ids: Ids, random: np.random.Generator, device: torch.device) -> Candidates:
        # Evenly spaced points include each token with exactly its chance.
        ids = np.unique(self._edges[:-1].searchsorted(random.random() + np.arange(self._size), side="right"))
        column_of = np.full(len(self._edges), len(ids))
        column_of[ids] = np.arange(len(ids))
        columns = column_of[own_ids]
        columns += (columns == len(ids)) & (own_ids != own_ids[-1])
        spare = (0, len(own_ids))
        arrays = np.pad(ids, spare), np.pad(self._corrections[ids], spare, constant_values=-1e4), own_ids, columns
        return Candidates(*(torch.from_numpy(array).to(device) for array in arrays))


def sampled_loss(
    outputs: Tensor, vectors: Tensor, biases: Tensor, candidates: Candidates, boosts: Tensor | None
) -> Tensor:
    """`vectors` and `biases` are those of the shared tokens, then those of the places' own. `boosts` go to guesses."""
    sizes = [len(candidates.ids), *[len(outputs)] * len(candidates.own_ids)]
    (shared_vectors, *own_vectors), (shared_biases, *own_biases) = vectors.split(sizes), biases.split(sizes)
    logits = linear(outputs, shared_vectors, shared_biases + candidates.corrections)
    for columns, own_vector, own_bias in zip(candidates.columns, own_vectors, own_biases, strict=True):
        logits.scatter_(1, columns[:, None], ((outputs * own_vector).sum(dim=1) + own_bias)[:, None])
    if boosts is not None:
        logits.scatter_add_(1, candidates.columns[0, :, None], boosts[:, None])
    return functional.cross_entropy(logits, candidates.columns[-1])
