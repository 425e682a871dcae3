"""AdamW and its schedule. `torch.optim`'s classes would spend a second importing the compiler."""

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_WARM_UP_STEPS = 20
_DECAYING_SHARE = 0.7


def schedule(step: int, progress: float) -> float:
    """The share of the peak rate: a short warm-up, a plateau, then a straight line down to zero."""
    return min(1, (step + 1) / _WARM_UP_STEPS) * min(1, (1 - progress) / _DECAYING_SHARE)


class AdamW:
    def __init__(self, weights: dict[str, Tensor], weight_decay: float) -> None:
        self._weights, self._weight_decay = weights, weight_decay
        self.state: dict[str, Tensor] = {}
        for name, weight in weights.items():
            self.state[f"mean.{name}"] = torch.zeros_like(weight)
            self.state[f"variance.{name}"] = torch.zeros_like(weight)
            self.state[f"steps.{name}"] = weight.new_zeros(1)

    def gradient_norm(self) -> float:
        gradients = [weight.grad.flatten() for weight in self._weights.values() if weight.grad is not None]
        return float(torch.stack([gradient.dot(gradient) for gradient in gradients]).sum().sqrt())

    @torch.no_grad()
    def update(self, rate: float, shrink: float) -> None:
        """One step on the gradients divided by `shrink`. Biases are not decayed."""
        for is_matrix in (True, False):
            names = [name for name, weight in self._weights.items() if (weight.ndim > 1) == is_matrix]
            weights = [self._weights[name] for name in names]
            means, variances, steps = ([self.state[f"{part}.{name}"] for name in names] for part in _PARTS)
            adamw(
                weights,
                [weight.grad for weight in weights if weight.grad is not None],
                means,
                variances,
                [],
                steps,
                fused=True,
                grad_scale=weights[0].new_tensor(shrink) if shrink > 1 else None,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=rate,
                weight_decay=self._weight_decay * is_matrix,
                eps=1e-8,
                maximize=False,
            )


_PARTS = ("mean", "variance", "steps")
