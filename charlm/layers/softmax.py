"""From logits to log-probabilities, or to a drawn token."""

import numpy as np

from charlm.arrays import Floats
from charlm.layers import compiled, reference


def log_softmax(logits: Floats, threads: int = 1) -> Floats:
    """Turn contiguous logits [rows, tokens] into log-probabilities in place, and return them."""
    if (path := compiled.scan_path()) == "numpy":
        reference.log_softmax(logits)
    else:
        compiled.extension.log_softmax(path, logits, threads)
    return logits


def draw(logits: Floats, temperature: float, uniform: float) -> int:
    """The index at which the cumulative softmax of `logits / temperature` passes `uniform`.

    Temperature 0 takes the largest. A logit of minus infinity is never drawn.
    """
    if (path := compiled.scan_path()) == "numpy":
        return reference.draw(logits, temperature, uniform)
    return compiled.extension.draw(path, np.ascontiguousarray(logits), temperature, uniform)
