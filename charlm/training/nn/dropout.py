"""Dropout masks, cut from pools drawn once: drawing them afresh would cost a tenth of each step."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from charlm.layers import CELLS
from charlm.training.plan import Plan

_SPARE = 2**17


class Masks(NamedTuple):
    inputs: Tensor | None
    outputs: Tensor | None
    between: list[Tensor] | None
    weights: list[Tensor] | None


class Dropout:
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self._plan = plan
        architecture = plan.architecture
        self._weight_shape = (len(CELLS[architecture.cell].gates) * architecture.hidden, architecture.hidden)
        widest = plan.bptt * plan.batch_size * max(architecture.hidden, architecture.embedding)
        random = np.random.default_rng([plan.seed, 3])

        def pool(rate: float, size: int) -> Tensor | None:
            if not rate:
                return None
            kept = random.random(size + _SPARE, np.float32) >= rate
            return torch.from_numpy(kept * np.float32(1 / (1 - rate))).to(device)

        self._inputs = pool(plan.input_dropout, widest)
        self._outputs = pool(plan.dropout, widest)
        self._weights = pool(plan.weight_dropout, math.prod(self._weight_shape))

    def masks(self, random: np.random.Generator, rows: slice) -> Masks:
        """One step's masks for some of the batch's rows."""
        plan, architecture = self._plan, self._plan.architecture

        def cut(pool: Tensor, *shape: int) -> Tensor:
            start = int(random.integers(_SPARE))
            return pool[start : start + math.prod(shape)].view(shape)

        inputs = outputs = between = weights = None
        if self._inputs is not None:
            inputs = cut(self._inputs, plan.bptt, plan.batch_size, architecture.embedding)[:, rows]
        if self._outputs is not None:
            shape = (plan.bptt, plan.batch_size, architecture.hidden)
            outputs, *between = (cut(self._outputs, *shape)[:, rows] for _ in range(architecture.layers))
        if self._weights is not None:
            weights = [cut(self._weights, *self._weight_shape) for _ in range(architecture.layers)]
        return Masks(inputs, outputs, between, weights)
