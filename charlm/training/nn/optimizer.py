"""AdamW. `torch.optim`'s classes would spend a second importing the compiler."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from charlm.layers import compiled
from charlm.training.nn.compiled_scan import can_compile, kernel_threads

_BETA1, _BETA2, _EPSILON = 0.9, 0.99, 1e-8
_PARTS = ("mean", "variance", "steps")


class AdamW:
    """The weights and the tensors of `state` may be changed in place, but not replaced.

    `rate_shares` names the weights that take only a share of the rate. They decay as quickly as the others.
    """

    def __init__(self, weights: dict[str, Tensor], weight_decay: float, rate_shares: Mapping[str, float] = {}) -> None:
        self._weights = weights
        shares = {name: rate_shares.get(name, 1.0) for name in weights}
        self._settings = {
            name: (shares[name], weight_decay * (weights[name].ndim > 1) / shares[name]) for name in weights
        }
        self.state: dict[str, Tensor] = {}
        for name, weight in weights.items():
            self.state[f"mean.{name}"] = torch.zeros_like(weight)
            self.state[f"variance.{name}"] = torch.zeros_like(weight)
            self.state[f"steps.{name}"] = weight.new_zeros(1)
        # Views for the compiled kernels, made once: a small model's update takes no longer than making them.
        self._arrays: dict[str, list[Any]] = {}
        if can_compile(*weights.values()) and all(weight.is_contiguous() for weight in weights.values()):
            for name, weight in weights.items():
                tensors = (weight.detach(), *(self.state[f"{part}.{name}"] for part in _PARTS))
                self._arrays[name] = [_flat(tensor) for tensor in tensors]

    def _gradients(self) -> dict[str, Tensor]:
        return {name: weight.grad for name, weight in self._weights.items() if weight.grad is not None}

    def gradient_norm(self) -> float:
        gradients = self._gradients().values()
        if not self._arrays:
            return float(torch.stack([each.flatten().dot(each.flatten()) for each in gradients]).sum().sqrt())
        path, threads = compiled.scan_path(), kernel_threads()
        return math.sqrt(sum(compiled.extension.sum_of_squares(path, _flat(each), threads) for each in gradients))

    def update(self, rate: float, shrink: float) -> None:
        """One step on the gradients, divided by `shrink` if that is above 1. Biases are not decayed."""
        if not self._arrays:
            self._update_in_torch(rate, shrink)
            return
        path, threads, scale = compiled.scan_path(), kernel_threads(), 1 / max(1, shrink)
        for name, gradient in self._gradients().items():
            weight, mean, variance, steps = self._arrays[name]
            steps[0] += 1
            (share, decay), constants = self._settings[name], (_BETA1, _BETA2, _EPSILON)
            compiled.extension.adamw(
                path, _flat(gradient), weight, mean, variance, steps[0], rate * share, decay, scale, constants, threads
            )

    @torch.no_grad()
    def _update_in_torch(self, rate: float, shrink: float) -> None:
        gradients = self._gradients()
        for share, decay in {self._settings[name] for name in gradients}:
            names = [name for name in gradients if self._settings[name] == (share, decay)]
            weights = [self._weights[name] for name in names]
            means, variances, steps = ([self.state[f"{part}.{name}"] for name in names] for part in _PARTS)
            adamw(
                weights,
                [gradients[name] for name in names],
                means,
                variances,
                [],
                steps,
                fused=True,
                grad_scale=weights[0].new_tensor(shrink) if shrink > 1 else None,
                amsgrad=False,
                beta1=_BETA1,
                beta2=_BETA2,
                lr=rate * share,
                weight_decay=decay,
                eps=_EPSILON,
                maximize=False,
            )


def _flat(tensor: Tensor) -> Any:
    return tensor.numpy().ravel()
