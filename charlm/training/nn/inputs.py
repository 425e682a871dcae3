"""The trainable version of `layers/inputs.py`, and the loss, which includes the bias from the index and the cache."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from charlm.arrays import Floats, Ids, Tensors
from charlm.layers import compiled
from charlm.layers.counts_reference import MIXED_TALLIES, TALLIES, Followers, Text
from charlm.layers.inputs import InputShape
from charlm.training.nn.compiled_scan import (
    as_arrays,
    as_tensors,
    can_compile,
    kernel_threads,
    linear,
    linear_backward,
    linear_forward,
    look_up,
)

_LEARNT = ("embedding", "label_vectors", "count_weight", "gain_weight", "gain_bias")
_FIRST_GAINS = (0.3, 0.3, 0.3, 0.3, 0.0)  # of each tally's logarithm, so that the counts help from the first step


class Contexts(NamedTuple):
    """The contexts of N steps in a text, as `Index.tally` takes them."""

    text: Text
    ends: Ids
    reach: Ids
    hidden: Ids | None = None


def initial_inputs(shape: InputShape, scale: float, random: np.random.Generator) -> dict[str, Floats]:
    """Fresh weights. The tokens' and the labels' vectors have the standard deviation `scale`."""
    weights = {name: np.zeros(size, np.float32) for name, size in InputShape.shapes(shape).items() if name in _LEARNT}
    for name in sorted({"embedding", "label_vectors"} & weights.keys()):
        weights[name] = random.standard_normal(weights[name].shape, np.float32) * np.float32(scale)
    if shape.has_counts:
        size = weights["count_weight"].shape
        weights["count_weight"] = (2 * random.random(size, np.float32) - 1) * np.float32(0.3 * size[1] ** -0.5)
        weights["gain_bias"][:TALLIES] = _FIRST_GAINS
    return weights


def likely_followers(followers: Followers, vocabulary: int) -> NDArray[np.float64]:
    """Each token's extra probability of being in the sampled softmax, from its counts in the index and the cache."""
    entries, _ = followers.entries()
    shares = reduce(np.maximum, (followers.features[entries, TALLIES + kind] for kind in MIXED_TALLIES[1:]))
    return np.bincount(followers.tokens[entries], shares, vocabulary).astype(np.float64)


class TrainableInputs(nn.Module):
    embedding: Tensor
    label_vectors: Tensor
    count_weight: Tensor
    gain_weight: Tensor
    gain_bias: Tensor

    def __init__(self, shape: InputShape, tensors: Tensors) -> None:
        super().__init__()
        self._index, self._mixed_width = shape.index_of(tensors), shape.mixed_width
        for name, size in InputShape.shapes(shape).items():
            if name in _LEARNT:
                self.register_parameter(name, nn.Parameter(torch.empty(size)))

    def tally(self, contexts: Contexts) -> tuple[Followers | None, Tensor | None]:
        """Look up each step in the index and the cache. No gradient reaches the embedding through the mixed vectors."""
        if not self._index:
            return None, None
        embedding = self.embedding.detach()
        on_host = embedding if can_compile(embedding) else embedding[:, : self._mixed_width].float().contiguous().cpu()
        followers, mixed = self._index.tally(on_host.numpy(), *contexts, threads=kernel_threads())
        return followers, torch.from_numpy(mixed).to(embedding)

    def forward(self, vectors: Tensor, mixed: Tensor | None, labels: Tensor | None) -> Tensor:
        """The stack's inputs [T, B, E], from the tokens' rows of `embedding`."""
        if labels is not None:
            vectors = vectors + look_up(self.label_vectors, labels)
        return vectors if mixed is None else vectors + linear(mixed.view(*vectors.shape[:2], -1), self.count_weight)

    def loss(
        self,
        logits: Tensor,
        hidden: Tensor,
        followers: Followers | None,
        targets: Tensor,
        columns: Tensor | None = None,
    ) -> Tensor:
        """The mean cross-entropy of `logits` [T, B, C], which are overwritten, after adding the counts' bias.

        `hidden` [T, B, H] is normalised. If the logits are not of all tokens, `columns` holds each token's, or -1.
        """
        if can_compile(logits):
            gain_layer = (hidden, self.gain_weight, self.gain_bias) if followers else ()
            loss: Tensor = _CompiledLoss.apply(followers, targets, columns, logits, *gain_layer)  # type: ignore[no-untyped-call]
            return loss
        logits = logits.flatten(0, 1)
        if followers:
            gains = linear(hidden.flatten(0, 1), self.gain_weight, self.gain_bias)
            entries, owners = followers.entries()
            arrays = owners, followers.tokens[entries], followers.features[entries]
            rows, tokens, features = (torch.from_numpy(array).to(logits.device) for array in arrays)
            places = tokens.long() if columns is None else columns[tokens]
            boosts = (gains.index_select(0, rows) * features).sum(dim=1) * (places >= 0)
            logits = logits.flatten().index_add(0, rows * logits.shape[1] + places.clamp(min=0), boosts).view_as(logits)
        return functional.cross_entropy(logits, targets.flatten())


class _CompiledLoss(torch.autograd.Function):
    """It works out the gradients at once, while all is in the CPU cache. Their gradient overwrites the logits."""

    @staticmethod
    def forward(ctx: Any, followers: Followers | None, *tensors: Tensor | None) -> Tensor:
        kernels: Any = compiled.extension
        (targets, columns, logits, *gain_layer), threads = as_arrays(*tensors), kernel_threads()
        rows, ctx.gradients = logits.reshape(targets.size, -1), (logits,)
        if followers:
            gains = linear_forward(*gain_layer).reshape(targets.size, -1)
            kernels.boost(rows, gains, *followers, columns, False, threads)
        loss = kernels.cross_entropy(compiled.scan_path(), rows, targets.ravel(), rows, 0.0, threads)
        if followers:
            kernels.boost(rows, gains, *followers, columns, True, threads)
            ctx.gradients += linear_backward(gain_layer[0], gain_layer[1], gains)
        return torch.from_numpy(np.array(loss, np.float32))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        scale = d_loss.item()
        return None, None, None, *as_tensors(*[each if scale == 1 else each * scale for each in ctx.gradients])
