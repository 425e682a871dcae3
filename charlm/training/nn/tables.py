"""Large tables of vectors, of which a step touches few rows."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

if TYPE_CHECKING:
    from charlm.training.processes import Ranks

_DECAY_STEPS = 16  # a step touches few rows, and decay touches them all


class SparseTable(nn.Module):
    """Vectors that are summed in bags, and learn by row-wise Adagrad. The model file names them as the module is named.

    `decay` is the share lost in one step at the peak rate. With `padding`, row 0 stands for nothing and stays as it is.
    """

    vectors: Tensor
    squares: Tensor

    def __init__(self, rows: int, width: int, rate: float, decay: float = 0.0, padding: bool = True) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(rows, width))
        self.register_buffer("squares", torch.zeros(rows))
        self.rate, self.decay, self.padding = rate, decay, padding
        self.decayed_rows = slice(None)
        self._lookups: list[tuple[Tensor, Tensor, Tensor]] = []

    def forward(self, rows: Tensor, sizes: Tensor | None = None) -> Tensor:
        """Sums [N, width]: of each line of `rows` [N, K], or of runs of `rows` [M] that have these `sizes` [N]."""
        if sizes is None:
            rows, sizes = rows.flatten(), rows.new_full((len(rows),), rows.shape[1])
        sums = functional.embedding_bag(rows, self.vectors, sizes.cumsum(0) - sizes, mode="sum")
        if torch.is_grad_enabled():
            self._lookups.append((rows, sizes, sums.requires_grad_()))
        return sums

    def update(self, step: int, rate_share: float, ranks: "Ranks") -> None:
        """Learn from the gradients of this step's sums."""
        for rows, sizes, sums in self._lookups:
            if sums.grad is not None:
                # These gradients are sparse, so the processes swap them instead of averaging whole tables.
                gradients = ranks.joined(sums.grad / ranks.size, 0) if ranks.size > 1 else sums.grad
                self._learn(ranks.joined(rows, 0), ranks.joined(sizes, 0), gradients, self.rate * rate_share)
        self.forget()
        if self.decay and step % _DECAY_STEPS == 0:
            self.vectors[self.decayed_rows] *= math.exp(-_DECAY_STEPS * rate_share * self.decay)

    def forget(self) -> None:
        self._lookups.clear()

    def _learn(self, rows: Tensor, sizes: Tensor, gradients: Tensor, rate: float) -> None:
        bags = torch.repeat_interleave(sizes)
        if self.padding:
            used = rows.nonzero()[:, 0]
            rows, bags = rows[used], bags[used]
        self.squares.index_add_(0, rows, gradients.square().mean(dim=1)[bags])
        steps = gradients.index_select(0, bags).mul_((self.squares[rows] + 1e-16).rsqrt_()[:, None] * -rate)
        self.vectors.index_add_(0, rows, steps)
