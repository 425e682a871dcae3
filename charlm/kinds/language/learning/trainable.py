"""The trainable network. `charlm.network` is its twin for inference."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from charlm.arrays import Tensors
from charlm.kinds.language.architecture import INDEXES, Architecture
from charlm.text.tokenizers import UNK
from charlm.training.nn.compiled_scan import linear
from charlm.training.nn.dropout import dropped
from charlm.training.nn.recurrent import RecurrentStack
from charlm.training.nn.sampled_softmax import Candidates
from charlm.training.task import Draws


def initial_weights(architecture: Architecture, counts: NDArray[Any], seed: int) -> dict[str, NDArray[Any]]:
    """Fresh weights, less the indexes. They begin by predicting each token at its frequency."""
    random = Draws.WEIGHTS.generator(seed)
    weights = {}
    for name, shape in architecture.shapes().items():
        if name == "embedding":
            weights[name] = random.standard_normal(shape, np.float32) * np.float32(0.1 if architecture.tied else 0.5)
        elif name == "output_bias":
            weights[name] = np.log((counts + 0.5) / (counts + 0.5).sum()).astype(np.float32)
        elif name.endswith("weight"):
            scale = shape[1] ** -0.5 * (1 if name.startswith("layers") else 0.3)
            weights[name] = (2 * random.random(shape, np.float32) - 1) * np.float32(scale)
        elif name not in INDEXES:
            weights[name] = np.zeros(shape, np.float32)
    return weights


class Masks(NamedTuple):
    inputs: Tensor | None = None
    outputs: Tensor | None = None
    between: list[Tensor] | None = None
    weights: list[Tensor] | None = None


class Guesses(NamedTuple):
    """`charlm.recall.Clues`, for N steps."""

    rows: Tensor  # [orders, N]
    ids: Tensor  # [N]


class TrainableNetwork(nn.Module):
    """The tables of vectors that are added to the embedding are the trainer's: their gradients are sparse."""

    recall_bias: Tensor
    embedding: Tensor
    projection_weight: Tensor
    projection_bias: Tensor
    output_weight: Tensor
    output_bias: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.stack = RecurrentStack(architecture.cell, architecture.embedding, architecture.hidden, architecture.layers)
        for name, shape in architecture.shapes().items():
            if not name.startswith(("layers.", "ngram_", "recall_entries", "recall_vectors")):
                self.register_parameter(name, nn.Parameter(torch.empty(shape)))

    def weights(self) -> dict[str, Tensor]:
        """The parameters, by their names in the model file."""
        return {name.removeprefix("stack."): parameter for name, parameter in self.named_parameters()}

    def forward(
        self,
        ids: Tensor,
        targets: Tensor,
        resets: Tensor,
        state: Tensor,
        added: Tensor | None,
        masks: Masks,
        candidates: Candidates | None,
        guesses: Guesses | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The mean loss over `targets` [T, B], and the last state."""
        tied = self.architecture.tied
        if candidates and tied:
            # One lookup makes one dense gradient, where two would make two and add them.
            looked_up = self.embedding.index_select(0, torch.cat([ids.flatten(), candidates.ids]))
            inputs, vectors = looked_up.split([ids.numel(), len(candidates.ids)])
        else:
            inputs = self.embedding.index_select(0, ids.flatten())
            vectors = self.embedding if tied else self.output_weight
            vectors = vectors.index_select(0, candidates.ids) if candidates else vectors
        inputs = (inputs if added is None else inputs + added).view(*ids.shape, -1)

        outputs, state = self.stack(
            dropped(inputs, masks.inputs), state, resets, weight_masks=masks.weights, between_masks=masks.between
        )
        outputs = dropped(functional.layer_norm(outputs, outputs.shape[2:]), masks.outputs).flatten(0, 1)
        if tied:
            outputs = linear(outputs, self.projection_weight, self.projection_bias)
        return self._loss(outputs, vectors, targets.flatten(), candidates, guesses), state

    def _loss(
        self, outputs: Tensor, vectors: Tensor, targets: Tensor, candidates: Candidates | None, guesses: Guesses | None
    ) -> Tensor:
        biases = self.output_bias
        if candidates:
            biases, targets = (
                biases.index_select(0, candidates.ids) + candidates.corrections,
                candidates.columns[targets],
            )
        logits = linear(outputs, vectors, biases)
        if guesses:
            columns = guesses.ids
            boosts = self.recall_bias.index_select(0, guesses.rows.flatten()).view_as(guesses.rows).sum(dim=0)
            if candidates:
                # A row's own guess is always included, so it needs no correction.
                columns = candidates.columns[columns]
                boosts = boosts - candidates.corrections[columns]
            logits.scatter_add_(1, columns[:, None], boosts[:, None])
        loss = functional.cross_entropy(logits, targets)
        # This constant brings the loss that is shown close to the exact softmax's.
        return loss + candidates.corrections[targets].mean() if candidates else loss


_NEW_TOKENS_SHARE = 0.01


def grown_weights(base: Tensors, counts: NDArray[np.int64], seed: int) -> dict[str, NDArray[Any]]:
    """The weights with rows for new tokens. Each starts as a rare copy of UNK, which is what it was before."""
    weights = dict(base)
    new_counts = counts[len(base["output_bias"]) :] + 1.0
    if not len(new_counts):
        return weights
    random = Draws.WEIGHTS.generator(seed)
    for name in sorted({"embedding", "output_weight"} & weights.keys()):
        noise = random.normal(0, 0.1 * base[name].std(), (len(new_counts), base[name].shape[1]))
        weights[name] = np.concatenate([base[name], base[name][UNK] + noise], dtype=np.float32)
    if "recall_vectors" in base:
        weights["recall_vectors"] = np.pad(base["recall_vectors"], [(0, len(new_counts)), (0, 0)])
    biases = base["output_bias"][UNK] + np.log(_NEW_TOKENS_SHARE * new_counts / new_counts.sum())
    weights["output_bias"] = np.concatenate([base["output_bias"], biases], dtype=np.float32)
    return weights
