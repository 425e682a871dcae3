"""The gradient of a prediction with respect to each earlier input vector."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from charlm.arrays import Floats, Ids
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.torch_network import TrainableLanguageModel, TrainingBatch
from charlm.layers.inputs import History, InputLayer
from charlm.options import ThreadOptions
from charlm.training import hardware
from charlm.training.weights import copy_into

_CHUNK_UNITS = 2**20


class Window(NamedTuple):
    """The tokens that one prediction looks back on."""

    state: Floats  # before the first
    vectors: Floats  # [T - 1, 1, E]: the inputs for all but the last
    history: History  # before the last
    last: int


def gradient_norms(model: LanguageModel, windows: list[Window], targets: Ids, threads: int) -> NDArray[np.float64]:
    """Norms [T, B] of the gradient of log P(`targets` [B]), in float64, since they soon leave float32's range."""
    shape, tensors, steps = model.stored.architecture, model.stored.tensors, len(windows[0].vectors) + 1
    rows = max(1, _CHUNK_UNITS // (steps * shape.hidden * shape.layers + shape.vocabulary))
    with hardware.computing(ThreadOptions(threads=threads)):
        network = TrainableLanguageModel(shape, tensors).double().requires_grad_(False)
        copy_into({network.file_name(name): weight for name, weight in network.named_parameters()}, tensors)
        chunks = (slice(first, first + rows) for first in range(0, len(targets), rows))
        return np.hstack([_norms(network, model.network.inputs, windows[each], targets[each]) for each in chunks])


def _norms(
    network: TrainableLanguageModel, layer: InputLayer, windows: list[Window], targets: Ids
) -> NDArray[np.float64]:
    states, earlier, histories, last_ids = zip(*windows, strict=True)
    last, hints, _ = layer.read(np.array([last_ids]), History.join(histories))
    inputs = torch.from_numpy(np.concatenate([np.hstack(earlier), last])).double().requires_grad_()
    state = torch.from_numpy(np.hstack(states)).double()
    if len(inputs) > 1:
        _, state = network.stack(inputs[:-1], state)

    # Only the last step needs the softmax. The network adds a token's own vector, so that is taken off first.
    ids, (followers, guesses) = torch.zeros(1, len(targets), dtype=torch.int64), hints.flat()
    step = TrainingBatch(
        ids, torch.from_numpy(targets)[None], followers=followers, added=inputs[-1] - network.inputs.embedding[0]
    )
    if guesses:
        step = step._replace(guesses=(torch.from_numpy(guesses.tokens), torch.from_numpy(guesses.boosts).double()))
    (gradient,) = torch.autograd.grad(network(step, state)[0] * len(targets), inputs)
    # Unlike a sum of squares, hypot keeps the whole range.
    norms: NDArray[np.float64] = np.hypot.reduce(gradient.abs().numpy(), axis=2)
    return norms
