"""Fitting the ensemble's weights on held-out texts, which calibrates the probabilities (Platt scaling)."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Flags, Floats
from charlm.kinds.classifier.config import StoredClassifier
from charlm.kinds.supervised.labelling import probabilities

USUAL_MIX = np.array([0.5, 0.5], np.float32)  # the ensemble's weights: the recurrent network, and the linear model

_SPREAD = 0.3  # the standard deviation of the prior on those weights, which matters when validation data is scarce
_SHIFT_UNIT = 3  # scales the shifts of the log odds, so that their prior is this much wider than that of the weights
_BIASES = ("output_bias", "linear_bias")
_ROUNDS = 20
_LONGEST_STEP = 0.5


def label_priors(stored: StoredClassifier) -> Floats:
    """What training adds to each label's score, so that a balanced model need not learn how common it is.

    This is logit adjustment (Menon et al. 2021). Unlike weighted losses, it still acts once the texts are fitted.
    """
    counts = np.maximum(list(stored.labels.values()), 1)
    priors: Floats = (np.log(counts / counts.mean()) * stored.balance).astype(np.float32)
    return priors


def calibrated(
    stored: StoredClassifier, scores: Floats, marks: Flags, positive_weights: Floats
) -> tuple[StoredClassifier, float]:
    """The model that best predicts `marks` [texts, labels] from its `scores` [texts, labels, 2], and its loss.

    A multi-label model's scores are also shifted: all alike, and each by the weight that its label had in the loss.
    """
    shifts = _SHIFT_UNIT * np.stack([np.ones_like(positive_weights), np.log(positive_weights)], axis=1)
    if stored.multi_label:
        scores = np.dstack([scores, np.broadcast_to(shifts, scores.shape)])
    priors = label_priors(stored)
    weights = fitted_mix(scores, marks, priors, stored.multi_label)
    tensors = {**stored.tensors, "mix": weights[:2]}
    if stored.multi_label:
        # The shifts are added to the two biases in proportion to their weights, either of which may be near zero.
        # The linear bias is left out if labels share its columns.
        shares = {name: mix for name, mix in zip(_BIASES, weights, strict=False) if len(tensors[name]) == len(shifts)}
        unit = shifts @ weights[2:] / max(sum(mix**2 for mix in shares.values()), 1e-6)
        tensors |= {name: tensors[name] + mix * unit for name, mix in shares.items()}
    probs = probabilities(scores @ weights + priors, stored.multi_label)
    right = np.where(marks, probs, 1 - probs if stored.multi_label else 1)
    return replace(stored, tensors=tensors), float(-np.log(right + 1e-30).sum(axis=1).mean())


def fitted_mix(scores: Floats, marks: Flags, priors: Floats, multi_label: bool) -> Floats:
    """The most probable weights of `scores` [texts, labels, parts], by Newton's method."""
    parts = scores.shape[2]
    usual: NDArray[np.float64] = np.append(USUAL_MIX, np.zeros(parts - 2))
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
