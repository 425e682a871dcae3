"""A task's weights in training: gradients, optimisers, the weight average, and a copy for rollback."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from charlm.arrays import Tensors
from charlm.training.distributed import Ranks
from charlm.training.nn.optimizer import AdamW
from charlm.training.nn.tables import SparseTable
from charlm.training.task import Plan, Task


class Weights:
    def __init__(self, task: Task, first: Tensors, plan: Plan, ranks: Ranks) -> None:
        self._task, self._plan, self._ranks = task, plan, ranks
        network = task.network.to(ranks.device)
        self._dense: dict[str, Tensor] = {task.file_name(name): each for name, each in network.named_parameters()}
        self._tables = {
            task.file_name(name): each for name, each in network.named_modules() if isinstance(each, SparseTable)
        }
        self.by_name = self._dense | {name: table.vectors for name, table in self._tables.items()}
        copy_into(self.by_name, first)
        self._optimizer = AdamW(dict(self._dense), plan.weight_decay, task.rate_shares)
        self._moments = self._optimizer.state | {f"squares.{name}": each.squares for name, each in self._tables.items()}
        self._good = {name: weight.detach().clone() for name, weight in self.by_name.items()}
        self._averaged_steps = torch.zeros(1)
        self._average = {name: torch.zeros_like(weight) for name, weight in self.by_name.items() if plan.averaging}

    def backward(self, loss: Tensor) -> float:
        """Work out the gradients, averaged over the processes, and give their norm."""
        for weight in self._dense.values():
            weight.grad = None
        loss.backward()
        gradients = []
        for weight in self._dense.values():
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            gradients.append(weight.grad)
        self._ranks.average(gradients)
        return self._optimizer.gradient_norm()

    def update(self, step: int, rate_share: float, gradient_norm: float) -> None:
        plan = self._plan
        self._optimizer.update(plan.lr * rate_share, gradient_norm / plan.clip if plan.clip else 1)
        for table in self._tables.values():
            table.update(step, rate_share, self._ranks)

    @torch.no_grad()
    def add_to_average(self) -> None:
        self._averaged_steps += 1
        for name, weight in self.by_name.items():
            self._average[name].lerp_(weight, 1 / self._averaged_steps.item())

    @torch.no_grad()
    def mark_good(self) -> None:
        for name, weight in self.by_name.items():
            self._good[name].copy_(weight)

    @torch.no_grad()
    def go_back(self) -> None:
        """Roll back to the last good weights, and reset the average, the optimiser's moments and the carried state."""
        for name, weight in self.by_name.items():
            weight.copy_(self._good[name])
        self._averaged_steps.zero_()
        for tensor in [*self._average.values(), *self._moments.values(), *self._task.carried().values()]:
            tensor.zero_()
        for table in self._tables.values():
            table.forget()

    def export(self) -> dict[str, NDArray[Any]]:
        """The weights, or their average once there is one, in half precision: validation scores what the file holds."""
        weights = self._average if self._averaged_steps.item() else self.by_name
        return {name: weight.detach().half().float().cpu().numpy() for name, weight in weights.items()}

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """All that `restore` needs. Every process must call this."""
        carried = {name: self._ranks.joined(state, 1) for name, state in self._task.carried().items()}
        return {
            name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in (self._lasting() | carried).items()
        }

    def restore(self, arrays: Tensors) -> None:
        copy_into(self._lasting(), arrays)
        carried = self._task.carried()
        copy_into(carried, {name: arrays[name][:, self._ranks.own_rows(self._plan.batch_size)] for name in carried})

    def _lasting(self) -> dict[str, Tensor]:
        groups = {"weights": self.by_name, "good": self._good, "optimizer": self._moments}
        if self._average:
            groups["average"] = self._average | {"steps": self._averaged_steps}
        return {f"{group}.{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}


@torch.no_grad()
def copy_into(tensors: dict[str, Tensor], arrays: Tensors) -> None:
    for name, tensor in tensors.items():
        if arrays[name].shape != tensor.shape:
            raise ValueError(f"{name} has the wrong shape")
        tensor.copy_(torch.from_numpy(np.require(arrays[name], requirements="W")))
