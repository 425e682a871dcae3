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
    """The tokens that compete with a step's targets. A spare last column takes any target that is not among them."""

    ids: Tensor  # [C + 1]
    corrections: Tensor  # [C + 1]: minus the log of each one's chance to be included
    columns: Tensor  # [N]: each target's column


class CandidateSampler:
    """Always takes the frequent tokens, and the others with a chance that grows with their count."""

    def __init__(self, counts: NDArray[np.int64], size: int) -> None:
        weights = (counts + 1.0) ** 0.75
        chances = np.zeros(len(counts))
        while (open_ := chances < 1).any() and chances.sum() < size - 1e-6:
            chances[open_] = np.minimum(1, weights[open_] * (size - (~open_).sum()) / weights[open_].sum())
        self._edges, self._size = chances.cumsum(), size
        self._corrections = -np.log(chances).astype(np.float32)

    def draw(self, targets: Ids, random: np.random.Generator, device: torch.device) -> Candidates:
        # Evenly spaced points include each token with exactly its chance.
        ids = np.unique(self._edges[:-1].searchsorted(random.random() + np.arange(self._size), side="right"))
        columns = np.full(len(self._edges), len(ids))
        columns[ids] = np.arange(len(ids))
        arrays = np.append(ids, 0), np.append(self._corrections[ids], np.float32(-1e4)), columns[targets.ravel()]
        return Candidates(*(torch.from_numpy(array).to(device) for array in arrays))


def sampled_loss(outputs: Tensor, vectors: Tensor, biases: Tensor, candidates: Candidates) -> Tensor:
    """`vectors` and `biases` are those of the candidates, then those of each target."""
    sizes = [len(candidates.ids), len(outputs)]
    (shared_vectors, own_vectors), (shared_biases, own_biases) = vectors.split(sizes), biases.split(sizes)
    logits = linear(outputs, shared_vectors, shared_biases + candidates.corrections)
    own_logits = (outputs * own_vectors).sum(dim=1) + own_biases
    return functional.cross_entropy(
        logits.scatter_(1, candidates.columns[:, None], own_logits[:, None]), candidates.columns
    )
