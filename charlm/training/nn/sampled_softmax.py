"""The sampled softmax, which trains a large vocabulary at the cost of a small one. Scores never use it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from charlm.arrays import Ids


class Candidates(NamedTuple):
    """The tokens that a step's softmax runs over."""

    ids: Tensor  # [C]
    corrections: Tensor  # [C]: minus the log of each one's inclusion probability
    columns: Tensor  # [V]: each token's place in `ids`, or -1


class CandidateSampler:
    """Takes the step's own tokens, the frequent ones, and others with a chance that grows with their count.

    A rare token must compete in every row of a step in which it is a target. Otherwise its few downward gradients
    are large, Adam damps them more than the upward ones, and its probability grows too high.
    """

    def __init__(self, counts: NDArray[np.int64], size: int) -> None:
        weights = (counts + 1.0) ** 0.75
        chances = np.zeros(len(counts))
        while (open_ := chances < 1).any() and chances.sum() < size - 1e-6:
            chances[open_] = np.minimum(1, weights[open_] * (size - (~open_).sum()) / weights[open_].sum())
        self._chances, self._edges, self._size = chances, chances.cumsum(), size
        self._frequencies = counts / counts.sum()

    def draw(
        self, needed: Ids, random: np.random.Generator, device: torch.device, wanted: NDArray[Any] | None = None
    ) -> Candidates:
        """`needed` holds the step's targets. `wanted` [V] is a further chance, for tokens likely in this step."""
        # Systematic sampling includes each token with exactly its probability.
        drawn = self._edges[:-1].searchsorted(random.random() + np.arange(self._size), side="right")
        included = np.zeros(len(self._edges), bool) if wanted is None else random.random(len(wanted)) < wanted
        included[drawn] = included[needed] = True
        ids = np.flatnonzero(included)
        missed = (1 - self._chances[ids]) * (1 - self._frequencies[ids]) ** len(needed)
        if wanted is not None:
            missed *= np.maximum(1 - wanted[ids], 0)
        arrays = ids, -np.log1p(-missed).astype(np.float32), included.cumsum() * included - 1
        return Candidates(*(torch.from_numpy(array).to(device) for array in arrays))
