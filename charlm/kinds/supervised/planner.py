"""The part of a plan that the three kinds share: sizes that fit the budget, the schedule, and the first weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from charlm.arrays import Floats, Tensors
from charlm.kinds.supervised.config import EncoderArchitecture
from charlm.kinds.supervised.dataset import SupervisedDataset
from charlm.layers.cells import CELLS
from charlm.training.budget import either, rate_share_for, training_seconds
from charlm.training.options import TrainOptions
from charlm.training.task import Plan, RandomStream

if TYPE_CHECKING:
    from charlm.training.distributed import Ranks

_STEP_COST = 5e7  # of the Python in one step, in the unit of `hardware.weights_per_second`
_RESETS_A_TOKEN = 0.1


class Size(NamedTuple):
    layers: int
    hidden: int
    embedding: int


@dataclass(frozen=True, kw_only=True)
class SupervisedPlan(Plan):
    dropout: float


def architecture_for(options: TrainOptions, size: Size) -> EncoderArchitecture:
    """The kind's sizes, wherever the user's flags leave them open. With --init, `options` holds that model's."""
    return EncoderArchitecture(
        cell=options.cell or "lstm",
        layers=options.layers or size.layers,
        hidden=options.hidden or size.hidden,
        embedding=options.embedding or size.embedding,
        bidirectional=either(options.bidirectional, True),
    )


def first_weights(
    architecture: EncoderArchitecture, shapes: Mapping[str, tuple[int, ...]], seed: int, spreads: Mapping[str, float]
) -> dict[str, Floats]:
    """Weights of these `shapes`. Outside the recurrent layers, vectors are zero and matrices are uniform.

    `spreads` gives the standard deviation of any that should differ.
    """
    from charlm.training.nn.recurrent import initial_layer

    random = RandomStream.WEIGHTS.generator(seed)
    weights: dict[str, Floats] = {}
    for name, shape in shapes.items():
        if name.endswith(".input_weight"):
            layer = initial_layer(architecture.cell, shape[1], shape[0] // len(CELLS[architecture.cell].gates), random)
            weights |= {name.removesuffix("input_weight") + part: weight for part, weight in layer.items()}
    for name, shape in shapes.items():
        if name not in weights:
            spread = spreads.get(name, (3 * shape[-1]) ** -0.5 if len(shape) > 1 else 0)
            weights[name] = (random.random(shape, np.float32) - 0.5) * (spread * math.sqrt(12))
    return {name: weight.astype(np.float32) for name, weight in weights.items()}


def grown(fresh: Tensors, parent: Tensors) -> dict[str, Any]:
    """For --init: the `fresh` weights, with those of `parent` written over the front of each."""
    weights = {name: weight.copy() for name, weight in fresh.items()}
    for name in weights.keys() & parent.keys():
        weights[name][tuple(map(slice, parent[name].shape))] = parent[name]
    return weights


def sized(
    dataset: SupervisedDataset,
    options: TrainOptions,
    ranks: "Ranks",
    sizes: Sequence[Size],
    cost: Callable[[EncoderArchitecture], float],
    *,
    batch_size: int,
    fewest_epochs: float,
    cpu_cost: Callable[[EncoderArchitecture], float] = lambda shape: 0.0,
) -> tuple[EncoderArchitecture, float]:
    """The last of `sizes` that the budget can take through `fewest_epochs`, or else the first; and its epochs.

    `cost` counts the weights that one pass over the examples meets, at each of their tokens. `cpu_cost` is
    the work, in the same unit, that a GPU does not speed up, such as looking up features.
    """
    from charlm.training import hardware

    steps_an_epoch = len(dataset.train) / (options.batch_size or batch_size)
    shapes = [architecture_for(options, size) for size in sizes]
    if (seconds := options.seconds) is None:
        epochs = [options.epochs or (options.steps or 0) / steps_an_epoch] * len(shapes)
    else:
        speed = hardware.speeds(ranks.device, _RESETS_A_TOKEN)

        def epoch_seconds(shape: EncoderArchitecture) -> float:
            # Processes share the examples of a step, but each runs all of its Python.
            shared = cost(shape) / speed.device + cpu_cost(shape) / speed.cpu
            return shared / ranks.size + steps_an_epoch * _STEP_COST * (1 + shape.layers) / speed.cpu

        epochs = [training_seconds(seconds) / epoch_seconds(shape) for shape in shapes]
    chosen = max((place for place, each in enumerate(epochs) if each >= fewest_epochs), default=0)
    return shapes[chosen], epochs[chosen]


def plan_fields(
    dataset: SupervisedDataset,
    options: TrainOptions,
    seed: int,
    ranks: "Ranks",
    *,
    most_epochs: float,
    batch_size: int,
    lr: float,
    dropout: float,
    weight_decay: float = 0.1,
    validations: int = 4,
) -> dict[str, Any]:
    """The fields of a `SupervisedPlan`: the kind's choices, wherever the user's flags leave them open.

    Without --epochs or --steps, a run ends after `most_epochs` or when its time is up. The rate is lowered here
    for --init and for the plain RNN.
    """
    rows = options.batch_size or math.ceil(min(batch_size, len(dataset.train)) / ranks.size) * ranks.size
    ranks.own_rows(rows)  # refuses a batch that the processes cannot share evenly
    steps = math.ceil((options.epochs or most_epochs) * math.ceil(len(dataset.train) / rows))
    rate_share = rate_share_for(options.cell, fine_tuning=bool(options.init))
    return {
        "seed": seed,
        "steps": either(options.steps, steps),
        "seconds": options.seconds,
        "batch_size": rows,
        "lr": options.lr or lr * rate_share,
        "weight_decay": either(options.weight_decay, weight_decay),
        "clip": either(options.clip, 1.0),
        "validations": validations,
        "dropout": either(options.dropout, dropout),
    }
