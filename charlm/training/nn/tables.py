"""Large tables of vectors, of which a step touches few rows."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from charlm.layers import compiled
from charlm.layers.ops import sum_bags
from charlm.training.nn.compiled_scan import as_arrays, can_compile, kernel_threads

if TYPE_CHECKING:
    from charlm.training.distributed import Ranks

_DECAY_STEPS = 16  # a step touches few rows, and decay touches them all


class _Bags(NamedTuple):
    rows: Tensor
    sizes: Tensor
    weights: Tensor | None


class SparseTable(nn.Module):
    """Vectors that are summed in bags, and learn by row-wise Adagrad. The model file names them as the module is named.

    `decay` is the share lost in one step at the peak rate. With `padding`, row 0 stands for nothing and stays as it is.
    A row moves slowly until the squares of its gradients add up to `epsilon`.
    """

    vectors: Tensor
    squares: Tensor

    def __init__(
        self, rows: int, width: int, rate: float, decay: float = 0.0, padding: bool = True, epsilon: float = 1e-16
    ) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(rows, width))
        self.register_buffer("squares", torch.zeros(rows))
        self.rate, self.decay, self.padding, self.epsilon = rate, decay, padding, epsilon
        self.decayed_rows = slice(None)
        self._lookups: list[tuple[_Bags, Tensor]] = []

    def forward(self, rows: Tensor, sizes: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
        """Sums [N, width]: of each line of `rows` [N, K], or of runs of `rows` [M] that have these `sizes` [N].

        `weights`, of the shape of `rows`, multiply the vectors. They get no gradient.
        """
        if sizes is None:
            sizes = rows.new_full((len(rows),), rows.shape[1])
        bags = _Bags(rows.flatten().long(), sizes.long(), None if weights is None else weights.detach().flatten())
        if can_compile(self.vectors):
            arrays: Any = (*as_arrays(self.vectors, *bags), kernel_threads())
            sums = torch.from_numpy(sum_bags(*arrays))
        else:
            starts = bags.sizes.cumsum(0) - bags.sizes
            sums = functional.embedding_bag(
                bags.rows, self.vectors, starts, mode="sum", per_sample_weights=bags.weights
            )
        if torch.is_grad_enabled():
            self._lookups.append((bags, sums.requires_grad_()))
        return sums

    def update(self, step: int, rate_share: float, ranks: "Ranks") -> None:
        """Learn from the gradients of this step's sums."""
        for bags, sums in self._lookups:
            if (gradients := sums.grad) is None:
                continue
            if ranks.size > 1:
                # These gradients are sparse, so the processes swap them instead of averaging whole tables.
                gradients = ranks.joined(gradients / ranks.size, 0)
                weights = None if bags.weights is None else ranks.joined(bags.weights, 0)
                bags = _Bags(ranks.joined(bags.rows, 0), ranks.joined(bags.sizes, 0), weights)
            learn = self._learn if can_compile(self.vectors) else self._learn_in_torch
            learn(bags, gradients, self.rate * rate_share)
        self.forget()
        if self.decay and step % _DECAY_STEPS == 0:
            self.vectors[self.decayed_rows] *= math.exp(-_DECAY_STEPS * rate_share * self.decay)

    def forget(self) -> None:
        self._lookups.clear()

    def _learn(self, bags: _Bags, gradients: Tensor, rate: float) -> None:
        arrays: Any = (as_arrays(self.vectors, *bags), *as_arrays(gradients, self.squares))
        arguments: Any = (compiled.scan_path(), *arrays, rate, self.epsilon, self.padding, kernel_threads())
        compiled.extension.adagrad(*arguments)

    def _learn_in_torch(self, bags: _Bags, gradients: Tensor, rate: float) -> None:
        steps = gradients.repeat_interleave(bags.sizes, dim=0, output_size=len(bags.rows))
        if bags.weights is not None:
            steps *= bags.weights[:, None]
        if self.padding:
            steps.masked_fill_(bags.rows[:, None] == 0, 0)
        self.squares.index_add_(0, bags.rows, steps.square().mean(dim=1))
        steps *= (self.squares[bags.rows] + self.epsilon).rsqrt_()[:, None]
        self.vectors.index_add_(0, bags.rows, steps, alpha=-rate)
