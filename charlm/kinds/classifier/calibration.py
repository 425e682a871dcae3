"""Weighing the two scores, so that a label given with probability p is right about that often."""

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Floats, Ids
from charlm.kinds.supervised.labelling import softmax

USUAL_MIX = np.array([0.5, 0.5], np.float32)

_SPREAD = 0.3  # of the prior around the usual mix, which decides where the held-out texts are few or all easy
_ROUNDS = 20
_LONGEST_STEP = 0.5


def fitted_mix(scores: Floats, answers: Ids) -> Floats:
    """The likeliest weights for `scores` [texts, labels, 2], by Newton's method."""
    mix = USUAL_MIX.astype(np.float64)
    right = scores[np.arange(len(answers)), answers]
    for _ in range(_ROUNDS):
        weighted = softmax(scores @ mix)[:, :, None] * scores
        means = weighted.sum(axis=1)
        gradient = (means - right).sum(axis=0) + (mix - USUAL_MIX) / _SPREAD**2
        curvature = weighted.reshape(-1, 2).T @ scores.reshape(-1, 2) - means.T @ means + np.eye(2) / _SPREAD**2
        step = np.linalg.solve(curvature, gradient)
        mix -= step / max(1, np.abs(step).max() / _LONGEST_STEP)
        if np.abs(step).max() < 1e-3:
            break
    return mix.astype(np.float32)


def mean_loss(scores: NDArray[np.floating], answers: Ids) -> float:
    """In nats for each text."""
    return float(-np.log(softmax(scores)[np.arange(len(answers)), answers] + 1e-30).mean())
