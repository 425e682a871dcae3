"""Choosing from n-best lists under given weights, and fitting those weights."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Ids

_WEIGHTS = np.append(0, np.geomspace(1 / 64, 64, 49))
_BONUSES = np.arange(-24, 25) / 12
_BLUR_STEPS = 3


class Hypotheses(NamedTuple):
    """Several lists, end to end."""

    scores: NDArray[np.float64]
    log_probs: NDArray[np.float64]
    words: Ids
    sizes: Ids  # of each list

    @property
    def starts(self) -> Ids:
        return np.append(0, self.sizes[:-1].cumsum())

    def choose(self, weight: float, length_bonus: float) -> Ids:
        """The index of each list's best hypothesis, the first among equals."""
        totals, starts = self.scores + weight * self.log_probs + length_bonus * self.words, self.starts
        best = np.flatnonzero(totals == np.maximum.reduceat(totals, starts).repeat(self.sizes))
        return best[best.searchsorted(starts)]

    def spread(self, values: NDArray[np.float64]) -> float:
        """The mean gap between a list's highest and lowest value."""
        return float(np.mean(np.maximum.reduceat(values, self.starts) - np.minimum.reduceat(values, self.starts)))


def fit_weights(hypotheses: Hypotheses, errors: Ids) -> tuple[float, float]:
    """The weight and the length bonus in the broadest valley of errors. The very lowest point owes much to chance."""
    grid = _grid(hypotheses)
    counts = np.array([[errors[hypotheses.choose(*point)].sum() for point in row] for row in grid])
    blurred = _blur(len(_WEIGHTS)) @ counts @ _blur(len(_BONUSES)).T
    # Give up no more errors than chance explains, and never do worse than the recogniser alone.
    alone = errors[hypotheses.choose(0, 0)].sum()
    allowed = counts <= min(alone, counts.min() + math.sqrt(counts.min()) / 2)
    # Where the lists cannot tell weights apart, the moderate ones win.
    rows, columns = np.indices(counts.shape)
    blurred += 1e-6 * np.hypot(rows - len(_WEIGHTS) // 2, columns - len(_BONUSES) // 2)
    row, column = divmod(int(np.where(allowed, blurred, np.inf).argmin()), len(_BONUSES))
    return grid[row][column]


def _grid(hypotheses: Hypotheses) -> list[list[tuple[float, float]]]:
    """Points in the units of these scores, for recognisers differ. They are rounded as they will be printed."""
    log_prob_spread = hypotheses.spread(hypotheses.log_probs) or 1.0
    score_spread = hypotheses.spread(hypotheses.scores) or log_prob_spread
    word_cost = -hypotheses.log_probs.sum() / max(hypotheses.words.sum(), 1)
    return [
        [(_rounded(weight), _rounded(bonus)) for bonus in _BONUSES * (score_spread + weight * word_cost)]
        for weight in _WEIGHTS * score_spread / log_prob_spread
    ]


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _blur(size: int) -> NDArray[np.float64]:
    """A matrix that averages each point with its neighbours."""
    steps = np.arange(size)
    kernel: NDArray[np.float64] = np.exp(-0.5 * ((steps[:, None] - steps) / _BLUR_STEPS) ** 2)
    kernel /= kernel.sum(axis=1, keepdims=True)
    return kernel
