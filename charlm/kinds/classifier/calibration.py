"""Fitting the ensemble's weights on held-out texts, which calibrates the probabilities (Platt scaling)."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Flags, Floats
from charlm.kinds.classifier.config import StoredClassifier
from charlm.kinds.supervised.labelling import probabilities

USUAL_MIX = np.array([0.5, 0.5], np.float32)  # the ensemble's weights: the recurrent network, and the linear model

_SPREAD = 0.3  # the standard deviation of the prior on those weights, which matters when validation data is scarce
_SHIFT_UNIT = 3  # in log odds: the shift has a wider prior than the weights
_ROUNDS = 20
_LONGEST_STEP = 0.5


def label_priors(stored: StoredClassifier) -> Floats:
    """What training adds to each label's score, so that a balanced model need not learn how common it is.

    This is logit adjustment (Menon et al. 2021). Unlike weighted losses, it still acts once the texts are fitted.
    """
    counts = np.maximum(list(stored.labels.values()), 1)
    priors: Floats = (np.log(counts / counts.mean()) * stored.balance).astype(np.float32)
    return priors


def calibrated(stored: StoredClassifier, scores: Floats, marks: Flags) -> tuple[StoredClassifier, float]:
    """The model that best predicts `marks` [texts, labels] from its `scores` [texts, labels, 2], and its loss."""
    if stored.multi_label:
        scores = np.dstack([scores, np.full(marks.shape, _SHIFT_UNIT, np.float32)])
    priors = label_priors(stored)
    weights = fitted_mix(scores, marks, priors, stored.multi_label)
    probs = probabilities(scores @ weights + priors, stored.multi_label)
    right = np.where(marks, probs, 1 - probs if stored.multi_label else 1)
    # A file has no place for the shift, but both scores have a bias.
    shift = _SHIFT_UNIT * weights[2:].sum() / max(weights[:2].sum(), np.float32(0.01))
    tensors = {name: stored.tensors[name] + shift for name in ("output_bias", "linear_bias")} | {"mix": weights[:2]}
    return replace(stored, tensors={**stored.tensors, **tensors}), float(-np.log(right + 1e-30).sum(axis=1).mean())


def fitted_mix(scores: Floats, marks: Flags, priors: Floats, multi_label: bool) -> Floats:
    """The most probable weights of `scores` [texts, labels, parts], by Newton's method."""
    parts = scores.shape[2]
    usual: NDArray[np.float64] = np.append(USUAL_MIX, [0.0])[:parts]
    mix, flat = usual.copy(), scores.reshape(-1, parts)
    for _ in range(_ROUNDS):
        probs = probabilities(scores @ mix + priors, multi_label)
        gradient = (probs - marks).ravel() @ flat + (mix - usual) / _SPREAD**2
        weighted = probs[:, :, None] * scores
        # The expected score of each choice: among a text's labels, or else for or against one label.
        means = weighted.reshape(-1, parts) if multi_label else weighted.sum(axis=1)
        curvature = weighted.reshape(-1, parts).T @ flat - means.T @ means + np.eye(parts) / _SPREAD**2
        step = np.linalg.solve(curvature, gradient)
        mix -= step / max(1, np.abs(step).max() / _LONGEST_STEP)
        if np.abs(step).max() < 1e-3:
            break
    return mix.astype(np.float32)
