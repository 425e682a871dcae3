"""One step of training, and all the state that the steps share."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from charlm.arrays import Tensors
from charlm.kinds.language.architecture import INDEXES
from charlm.kinds.language.learning.batches import Batch
from charlm.kinds.language.learning.corpus import Prepared
from charlm.kinds.language.learning.trainable import Guesses, TrainableNetwork, copy_into, copy_out
from charlm.layers.counts.recall import clue_rows
from charlm.training.lookups import Lookups
from charlm.training.ngram_table import adagrad_update
from charlm.training.nn.dropout import Dropout
from charlm.training.nn.optimizer import AdamW
from charlm.training.nn.sampled_softmax import CandidateSampler
from charlm.training.plan import Plan
from charlm.training.processes import Ranks

_TABLE_DECAY_STEPS = 16  # a step touches few of a table's rows, and decay touches them all


class Trainer:
    """Every random draw follows from the seed and the step, so there is no random state to save."""

    def __init__(self, plan: Plan, weights: Tensors, prepared: Prepared, ranks: Ranks) -> None:
        self._plan, self._ranks = plan, ranks
        architecture, device = plan.architecture, ranks.device
        with torch.random.fork_rng(devices=[]):
            network = TrainableNetwork(architecture).to(device)
        self.weights = network.weights()
        self._optimizer = AdamW(dict(self.weights), plan.weight_decay)
        self._moments = dict(self._optimizer.state)
        self._lookups = Lookups(plan, weights, prepared)
        self._indexes = {name: weights[name] for name in INDEXES if name in weights}
        for table in ("ngram", "recall"):
            if shape := architecture.shapes().get(f"{table}_vectors"):
                self.weights[f"{table}_vectors"] = torch.empty(shape, device=device)
                self._moments[f"{table}_squares"] = torch.zeros(shape[0], device=device)
        copy_into(self.weights, weights)
        self._good = {name: weight.detach().clone() for name, weight in self.weights.items()}
        self._network = ranks.parallel(network)
        self._rows = ranks.own_rows(plan.batch_size)
        self._state = network.stack.start(plan.batch_size // ranks.size)
        self._dropout = Dropout(plan, device)
        self._sampler = CandidateSampler(prepared.counts, plan.candidates) if plan.candidates else None
        self._table_rows: dict[str, Tensor] = {}
        self._added: Tensor | None = None
        self._step = 0

    def backward(self, step: int, batch: Batch) -> tuple[float, float]:
        """Work out the gradients. Gives this rank's loss, and the norm of the gradient averaged over the ranks."""
        plan, self._step = self._plan, step
        random = np.random.default_rng([plan.seed, 5, step])
        table_rows, clues = self._lookups.find(batch, random)
        masks, candidates = self._dropout.masks(random, self._rows), None
        if self._sampler:
            needed = np.append(batch.targets, clues.guess[clues.guess != batch.targets]) if clues else batch.targets
            candidates = self._sampler.draw(needed.ravel(), random, self._ranks.device)
        ids, targets, resets = map(self._own, (batch.window[-plan.bptt :], batch.targets, batch.resets))
        guesses = Guesses(self._own(clues.rows).flatten(1), self._own(clues.guess).flatten()) if clues else None
        self._table_rows = {table: self._own(rows).flatten(1) for table, rows in table_rows.items()}
        sums = [
            functional.embedding_bag(rows.T, self.weights[f"{table}_vectors"], mode="sum")
            for table, rows in self._table_rows.items()
        ]
        self._added = sum(sums[1:], sums[0]).requires_grad_() if sums else None

        for weight in self.weights.values():
            weight.grad = None
        loss, state = self._network(ids, targets, resets, self._state, self._added, masks, candidates, guesses)
        loss.backward()
        self._state = state.detach()
        return loss.item(), self._optimizer.gradient_norm()

    def _own(self, array: NDArray[Any]) -> Tensor:
        """This rank's share of the batch's rows, which are the last axis."""
        return torch.from_numpy(np.ascontiguousarray(array[..., self._rows])).to(self._ranks.device)

    def update(self, rate_share: float, gradient_norm: float) -> None:
        plan = self._plan
        self._optimizer.update(plan.lr * rate_share, gradient_norm / plan.clip if plan.clip else 1)
        if self._added is not None and self._added.grad is not None:
            # These gradients are sparse, so the ranks swap them instead of averaging whole tables.
            gradients = self._ranks.joined(self._added.grad / self._ranks.size, 0)
            for table, rows in self._table_rows.items():
                vectors, squares = self.weights[f"{table}_vectors"], self._moments[f"{table}_squares"]
                rate = rate_share * (plan.ngram_lr if table == "ngram" else plan.recall_lr)
                adagrad_update(vectors, squares, self._ranks.joined(rows, 1), gradients, rate)
                if self._step % _TABLE_DECAY_STEPS == 0:
                    # A rare row would learn its few places in the corpus by heart. The recall grades are never rare.
                    first = 0 if table == "ngram" else clue_rows(plan.architecture.recall_orders)
                    vectors[first:] *= math.exp(-_TABLE_DECAY_STEPS * rate_share * plan.table_decay)

    @torch.no_grad()
    def mark_good(self) -> None:
        for name, weight in self.weights.items():
            self._good[name].copy_(weight)

    @torch.no_grad()
    def go_back(self) -> None:
        """Return to the last good weights, and forget the moments and the state that led away from them."""
        for name, weight in self.weights.items():
            weight.copy_(self._good[name])
        for moment in self._moments.values():
            moment.zero_()
        self._state = torch.zeros_like(self._state)

    def export(self) -> dict[str, NDArray[Any]]:
        """A copy of the weights, as in a model file."""
        return copy_out(self.weights) | self._indexes

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """All that `restore` needs. Every rank must call this."""
        return copy_out(self._lasting() | {"state": self._ranks.joined(self._state, 1)})

    def restore(self, arrays: Tensors) -> None:
        copy_into(self._lasting() | {"state": self._state}, {**arrays, "state": arrays["state"][:, self._rows]})

    def _lasting(self) -> dict[str, Tensor]:
        groups = {"weights": self.weights, "good": self._good, "optimizer": self._moments}
        return {f"{group}.{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}
