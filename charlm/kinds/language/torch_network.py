"""The trainable network and its first weights. `kinds/language/network.py` is the version for inference."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from charlm.arrays import Tensors
from charlm.kinds.language.config import Architecture
from charlm.layers.counts_reference import FEATURES, LENGTH_CLASSES, MIXED_TALLIES, RECENT_LONGEST, TALLIES, Followers
from charlm.text.tokenizers import UNK
from charlm.training.nn.compiled_scan import layer_norm, linear, look_up
from charlm.training.nn.dropout import dropped
from charlm.training.nn.inputs import TrainableInputs, initial_inputs
from charlm.training.nn.recurrent import RecurrentStack, initial_layer
from charlm.training.nn.sampled_softmax import Candidates
from charlm.training.task import RandomStream

_FIRST_INDEX_GAIN = 0.05
_STEPS_PER_ENTRY = 2  # in a batch, from which it pays to compute the input products of the whole vocabulary
_NEW_TOKENS_SHARE = 0.01  # of the probability of UNK, for all new tokens together


def initial_weights(architecture: Architecture, counts: NDArray[Any], seed: int) -> dict[str, NDArray[Any]]:
    """Fresh weights. They begin by predicting each token at its frequency."""
    random = RandomStream.WEIGHTS.generator(seed)
    weights = initial_inputs(architecture, 0.1 if architecture.tied else 0.5, random)
    for index in range(architecture.layers):
        inputs = architecture.hidden if index else architecture.embedding
        layer = initial_layer(architecture.cell, inputs, architecture.hidden, random)
        weights |= {f"layers.{index}.{name}": weight for name, weight in layer.items()}
    for name, shape in architecture.output_shapes().items():
        weights[name] = np.zeros(shape, np.float32)
        if name.endswith("weight"):
            weights[name] += (2 * random.random(shape, np.float32) - 1) * np.float32(0.3 * shape[1] ** -0.5)
    weights["output_bias"] += np.log((counts + 0.5) / (counts + 0.5).sum())
    return weights


def grown_weights(
    parent: Tensors, architecture: Architecture, counts: NDArray[np.int64], seed: int
) -> dict[str, NDArray[Any]]:
    """The weights of --init or a pretrained base, with whatever `architecture` adds. At first that changes little."""
    shapes = architecture.shapes()
    weights: dict[str, NDArray[Any]] = {
        name: np.zeros(shapes[name], np.float32)
        for name in ("count_weight", "gain_weight", "gain_bias")
        if name in shapes
    }
    weights |= {name: tensor for name, tensor in parent.items() if name in shapes}
    if architecture.labels:
        known = weights.get("label_vectors", np.zeros((1, architecture.embedding), np.float32))
        weights["label_vectors"] = np.pad(known, [(0, architecture.labels - len(known)), (0, 0)], "mean")
    new_counts = counts[len(parent["output_bias"]) :] + 1.0
    if not len(new_counts):
        return weights
    # A new token starts as a rare copy of UNK, which is what it was before.
    random = RandomStream.WEIGHTS.generator(seed)
    for name in sorted({"embedding", "output_weight"} & weights.keys()):
        noise = random.normal(0, 0.1 * parent[name].std(), (len(new_counts), parent[name].shape[1]))
        weights[name] = np.concatenate([parent[name], parent[name][UNK] + noise], dtype=np.float32)
    if architecture.old_tables:
        weights |= architecture.old_tables.grown_weights(parent)
    biases = parent["output_bias"][UNK] + np.log(_NEW_TOKENS_SHARE * new_counts / new_counts.sum())
    weights["output_bias"] = np.concatenate([parent["output_bias"], biases], dtype=np.float32)
    return weights


def with_new_index(weights: Tensors, architecture: Architecture) -> dict[str, NDArray[Any]]:
    """Weights for adding an n-gram index to a network trained with only a cache. At first it changes little."""
    mixer, gains, biases = (weights[name].copy() for name in ("count_weight", "gain_weight", "gain_bias"))
    width, of_index = architecture.mixed_width, np.arange(FEATURES) % TALLIES < RECENT_LONGEST
    mixer[:, : 2 * width] = 0
    # The longest and the shortest match always had length 0, so those two columns became a bias.
    for first in len(MIXED_TALLIES) * width + LENGTH_CLASSES * np.arange(2):
        mixer[:, first : first + LENGTH_CLASSES] = mixer[:, first, None]
    mixer[:, [-7, -6, -4, -3, -1]] = 0  # the index's totals and peaks
    gains[of_index], biases[of_index] = 0, _FIRST_INDEX_GAIN
    return {"count_weight": mixer, "gain_weight": gains, "gain_bias": biases}


class Masks(NamedTuple):
    inputs: Tensor | None = None
    outputs: Tensor | None = None
    between: list[Tensor] | None = None
    weights: list[Tensor] | None = None


class TrainingBatch(NamedTuple):
    """One step's batch. Tensors are [T, B], or [T * B, ...] where they have further axes."""

    ids: Tensor
    targets: Tensor
    resets: Tensor | None = None
    labels: Tensor | None = None
    followers: Followers | None = None
    mixed: Tensor | None = None
    candidates: Candidates | None = None
    masks: Masks = Masks()
    added: Tensor | None = None  # format 1 only: further input vectors
    guesses: tuple[Tensor, Tensor] | None = None  # format 1 only: a token for each step, and its logit's boost


class TrainableLanguageModel(nn.Module):
    projection_weight: Tensor
    projection_bias: Tensor
    output_weight: Tensor
    output_bias: Tensor

    def __init__(self, architecture: Architecture, tensors: Tensors) -> None:
        super().__init__()
        self._tied = architecture.tied
        self.inputs = TrainableInputs(architecture, tensors)
        for name, shape in architecture.output_shapes().items():
            self.register_parameter(name, nn.Parameter(torch.empty(shape)))
        self.stack = RecurrentStack(architecture.cell, architecture.embedding, architecture.hidden, architecture.layers)

    @staticmethod
    def file_name(name: str) -> str:
        """A weight's name in the model file lacks that of the module that holds it."""
        return name.split(".", 1)[-1]

    def forward(self, step: TrainingBatch, state: Tensor) -> tuple[Tensor, Tensor]:
        """The mean loss, and the last state."""
        embedding, ids, candidates, masks = self.inputs.embedding, step.ids, step.candidates, step.masks
        output_vectors = embedding if self._tied else self.output_weight
        is_plain = all(each is None for each in (step.mixed, step.labels, step.added, masks.inputs, candidates))
        by_table = is_plain and _STEPS_PER_ENTRY * len(embedding) <= ids.numel()
        if by_table:
            vectors = embedding
        elif candidates and self._tied:
            # One lookup makes one dense gradient, where two would make two and add them.
            looked_up = look_up(embedding, torch.cat([ids.flatten(), candidates.ids]))
            vectors, output_vectors = looked_up.split([ids.numel(), len(candidates.ids)])
            vectors = vectors.view(*ids.shape, -1)
        else:
            vectors = look_up(embedding, ids)
            output_vectors = look_up(output_vectors, candidates.ids) if candidates else output_vectors
        vectors = self.inputs(vectors, step.mixed, step.labels)
        vectors = vectors if step.added is None else vectors + step.added.view_as(vectors)
        outputs, state = self.stack(
            dropped(vectors, masks.inputs),
            state,
            step.resets,
            ids=ids if by_table else None,
            weight_masks=masks.weights,
            between_masks=masks.between,
        )
        return self._loss(layer_norm(outputs, masks.outputs), output_vectors, step), state

    def _loss(self, hidden: Tensor, output_vectors: Tensor, step: TrainingBatch) -> Tensor:
        biases, targets, candidates = self.output_bias, step.targets, step.candidates
        if candidates:
            biases = biases.index_select(0, candidates.ids) + candidates.corrections
            targets = candidates.columns[targets]
        projected = linear(hidden, self.projection_weight, self.projection_bias) if self._tied else hidden
        logits = linear(projected, output_vectors, biases)
        if step.guesses:
            columns, boosts = step.guesses
            if candidates:
                # A row's own guess is always included, so it needs no correction.
                columns = candidates.columns[columns]
                boosts = boosts - candidates.corrections[columns]
            logits = logits.scatter_add(2, columns.view(*targets.shape, 1), boosts.view(*targets.shape, 1))
        loss = self.inputs.loss(logits, hidden, step.followers, targets, candidates.columns if candidates else None)
        # This constant brings the loss that is shown close to the exact softmax's.
        return loss + candidates.corrections[targets].mean() if candidates else loss
