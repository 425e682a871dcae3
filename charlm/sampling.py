"""Choosing one token: temperature, then top-k, then top-p."""

import numpy as np

from charlm.cells import draw
from charlm.cells.reference import Floats
from charlm.config import SampleOptions


def choose(log_probs: Floats, options: SampleOptions, uniform: float) -> int:
    """The token that a uniform number in [0, 1) picks."""
    if options.temperature and (options.top_k or options.top_p):
        log_probs = truncated(log_probs, options)
    return draw(log_probs, options.temperature, uniform)


def truncated(log_probs: Floats, options: SampleOptions) -> Floats:
    """A copy with -inf for the tokens that top-k and top-p rule out. The temperature must be above 0."""
    likeliest = np.argsort(-log_probs, kind="stable")[: options.top_k]
    if options.top_p is not None and options.top_p < 1:
        with np.errstate(over="ignore"):
            gaps = (log_probs[likeliest].astype(np.float64) - log_probs[likeliest[0]]) / options.temperature
        cumulative = np.exp(gaps).cumsum()
        likeliest = likeliest[: cumulative.searchsorted(options.top_p * cumulative[-1]) + 1]
    kept = np.full_like(log_probs, -np.inf)
    kept[likeliest] = log_probs[likeliest]
    return kept
