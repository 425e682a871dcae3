"""One step of training, and all the state that the steps share."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from charlm.network import Tensors
from charlm.ngrams import NgramIndex
from charlm.training.batches import Batch
from charlm.training.network import TrainableNetwork, copy_into, copy_out
from charlm.training.ngram_table import adagrad_update
from charlm.training.noise import Dropout
from charlm.training.optimizer import AdamW
from charlm.training.plan import Plan
from charlm.training.ranks import Ranks
from charlm.training.softmax import CandidateSampler


class Trainer:
    """Every random draw follows from the seed and the step, so there is no random state to save."""

    def __init__(self, plan: Plan, weights: Tensors, counts: NDArray[np.int64], ranks: Ranks) -> None:
        self._plan, self._ranks = plan, ranks
        architecture, device = plan.architecture, ranks.device
        with torch.random.fork_rng(devices=[]):
            network = TrainableNetwork(architecture).to(device)
        self.weights = network.weights()
        self._optimizer = AdamW(dict(self.weights), plan.weight_decay)
        self._moments = dict(self._optimizer.state)
        self._ngrams = None
        if architecture.ngram_orders:
            self._ngrams = NgramIndex(architecture.ngram_orders, weights["ngram_keys"], architecture.ngram_slots)
            self.weights["ngram_vectors"] = torch.empty(architecture.ngram_rows, architecture.embedding, device=device)
            self._moments["ngram_squares"] = torch.zeros(architecture.ngram_rows, device=device)
        copy_into(self.weights, weights)
        self._good = {name: weight.detach().clone() for name, weight in self.weights.items()}
        self._network = ranks.parallel(network)
        self._rows = ranks.own_rows(plan.batch_size)
        self._state = network.stack.start(plan.batch_size // ranks.size)
        self._dropout = Dropout(plan, device)
        self._sampler = CandidateSampler(counts, plan.candidates) if plan.candidates else None
        self._ngram_use: tuple[Tensor, Tensor] | None = None

    def backward(self, step: int, batch: Batch) -> tuple[float, float]:
        """Work out the gradients. Gives this rank's loss, and the norm of the gradient averaged over the ranks."""
        plan, device = self._plan, self._ranks.device
        random = np.random.default_rng([plan.seed, 5, step])
        batch = batch.rows(self._rows)
        ngram_sums = None
        if self._ngrams:
            kept = (
                random.random((len(self._ngrams.orders), plan.bptt, plan.batch_size), np.float32) >= plan.ngram_dropout
            )
            rows = torch.from_numpy(self._ngrams.rows(batch.window) * kept[:, :, self._rows]).to(device).flatten(1)
            ngram_sums = functional.embedding_bag(rows.T, self.weights["ngram_vectors"], mode="sum").requires_grad_()
            self._ngram_use = rows, ngram_sums
        masks = self._dropout.masks(random, self._rows)
        candidates = self._sampler.draw(batch.targets, random, device) if self._sampler else None
        arrays = batch.window[-plan.bptt :], batch.targets, batch.resets
        ids, targets, resets = (torch.from_numpy(array).to(device) for array in arrays)

        for weight in self.weights.values():
            weight.grad = None
        loss, state = self._network(ids, targets, resets, self._state, ngram_sums, masks, candidates)
        loss.backward()
        self._state = state.detach()
        return loss.item(), self._optimizer.gradient_norm()

    def update(self, rate_share: float, gradient_norm: float) -> None:
        plan = self._plan
        self._optimizer.update(plan.lr * rate_share, gradient_norm / plan.clip if plan.clip else 1)
        if self._ngram_use:
            # These gradients are sparse, so the ranks swap them instead of averaging a whole table.
            rows, sums = self._ngram_use
            assert sums.grad is not None
            rows, gradients = self._ranks.joined(rows, 1), self._ranks.joined(sums.grad / self._ranks.size, 0)
            squares = self._moments["ngram_squares"]
            adagrad_update(self.weights["ngram_vectors"], squares, rows, gradients, plan.ngram_lr * rate_share)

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
        return copy_out(self.weights) | ({"ngram_keys": self._ngrams.keys} if self._ngrams else {})

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """All that `restore` needs. Every rank must call this."""
        return copy_out(self._lasting() | {"state": self._ranks.joined(self._state, 1)})

    def restore(self, arrays: Tensors) -> None:
        copy_into(self._lasting() | {"state": self._state}, {**arrays, "state": arrays["state"][:, self._rows]})

    def _lasting(self) -> dict[str, Tensor]:
        groups = {"weights": self.weights, "good": self._good, "optimizer": self._moments}
        return {f"{group}.{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}
