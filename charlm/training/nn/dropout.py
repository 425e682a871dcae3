"""Dropout masks, cut from a pool that is drawn once: drawing them afresh would cost a tenth of each step."""

import math

import numpy as np
import torch
from torch import Tensor

_SPARE = 2**17


class Dropout:
    """Masks of up to `size` values, which drop the share `rate`. `random` draws the pool."""

    def __init__(self, rate: float, size: int, random: np.random.Generator, device: torch.device) -> None:
        self._pool = None
        if rate:
            kept = random.random(size + _SPARE, np.float32) >= rate
            self._pool = torch.from_numpy(kept * np.float32(1 / (1 - rate))).to(device)

    def mask(self, random: np.random.Generator, *shape: int) -> Tensor | None:
        """None at a rate of zero."""
        if self._pool is None:
            return None
        start, size = int(random.integers(_SPARE)), math.prod(shape)
        if start + size > len(self._pool):
            return self._pool.repeat((start + size) // len(self._pool) + 1)[start : start + size].view(shape)
        return self._pool[start : start + size].view(shape)

    def __call__(self, values: Tensor, random: np.random.Generator) -> Tensor:
        return dropped(values, self.mask(random, *values.shape))


def dropped(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else values * mask
