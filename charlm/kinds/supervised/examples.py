"""Reading and splitting the examples of a run, and the part of its plan that follows from its budget."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import xxhash

from charlm.arrays import Floats, Tensors
from charlm.errors import CharlmError
from charlm.kinds.supervised.evaluation import Evaluating, Example
from charlm.kinds.supervised.holdout import held_out
from charlm.kinds.supervised.parts import Architecture, CorpusFacts
from charlm.layers.cells import CELLS
from charlm.training.events import Note, Preparing, Report
from charlm.training.options import TrainOptions
from charlm.training.task import Draws, Earlier, Examples, Plan, Sources

if TYPE_CHECKING:
    from charlm.training.processes import Ranks

_Value = TypeVar("_Value")

_DEFAULT_SECONDS = 280.0
_START_UP_SECONDS = 3.0
_STEP_COST = 5e7  # of the Python in one step, in the unit of `hardware.weights_per_second`
_RESETS_A_TOKEN = 0.1
_FEWEST_TO_HOLD_OUT = 5
_MOST_VALID = 5000
_FINE_TUNING_RATE_SHARE = 0.4
_RATE_SHARES = {"rnn": 0.3}  # with no gate to damp it, its state blows up at the others' rate


class Size(NamedTuple):
    layers: int
    hidden: int
    embedding: int


@dataclass(frozen=True, kw_only=True)
class SupervisedPlan(Plan):
    dropout: float


class SupervisedExamples(Examples):
    """A kind writes `start` and `task`. It may override `group`, `stratum`, `held_out_size` and `read_corpus`."""

    model_class: ClassVar[type[Evaluating]]  # whose `read_examples` reads the corpus and --valid
    plan_class: ClassVar[type[Plan]] = SupervisedPlan

    def __init__(self, examples: list[Example], valid: list[Example]) -> None:
        """`valid` is that of --valid. If it is empty, a part of the examples is held out."""
        self.digest = _digest(examples)
        self.kept_valid = valid or None
        held: set[int] = set()
        if not valid and (wanted := self.held_out_size(len(examples))) >= _FEWEST_TO_HOLD_OUT:
            held = held_out([self.group(each) for each in examples], [self.stratum(each) for each in examples], wanted)
        self.train = [example for place, example in enumerate(examples) if place not in held]
        self.valid = valid or [examples[place] for place in sorted(held)]
        self.facts = CorpusFacts(examples=len(examples), held_out=len(self.valid), digest=self.digest)

    @staticmethod
    def group(example: Example) -> str:
        """Examples with the same group stay on one side of the split."""
        text = example[0] if isinstance(example[0], str) else " ".join(example[0])
        return " ".join(text.casefold().split())

    @staticmethod
    def stratum(example: Example) -> str:
        """Each stratum keeps its share on both sides of the split."""
        return ""

    @staticmethod
    def held_out_size(examples: int) -> int:
        """Enough to rank a run's weights, and an ever smaller share of a larger corpus."""
        return round(min(examples / 10, 4 * math.sqrt(examples)))

    @classmethod
    def read_corpus(
        cls, sources: Sources, options: TrainOptions, earlier: Earlier | None, report: Report
    ) -> Iterable[list[Example]]:
        """Override this to check the corpus as it is read, or to report notes on it."""
        return cls.model_class.read_examples(sources, options)

    @classmethod
    def read(cls, sources: Sources, options: TrainOptions, earlier: Earlier | None, report: Report) -> Self:
        if sources.texts is not None and cls.beside not in sources.beside:
            raise CharlmError(f"A {cls.parts_class.kind} needs {cls.beside}=[...] beside texts=[...].")
        examples: list[Example] = []
        characters = 0
        for batch in cls.read_corpus(sources, options, earlier, report):
            examples += batch
            characters += sum(len(text) if isinstance(text, str) else sum(map(len, text)) for text, _ in batch)
            report(Preparing("reading", characters, None))
        if not examples:
            raise CharlmError("The corpus is empty, or only whitespace. Give a file with examples in it.")
        if earlier and earlier.resuming:
            return cls(examples, [(text, answer) for text, answer in earlier.valid or ()])
        self = cls(examples, cls._read_valid(options, report))
        if not self.valid:
            report(Note("Nothing could be held out for validation: the examples are too few, or all alike."))
        elif earlier and not self.kept_valid and earlier.parts.corpus.digest != self.digest:
            report(Note("Any held-out example that the model of --init trained on flatters it. --valid avoids that."))
        return self

    @classmethod
    def _read_valid(cls, options: TrainOptions, report: Report) -> list[Example]:
        if options.valid is None:
            return []
        valid = [each for batch in cls.model_class.read_examples(Sources([options.valid]), options) for each in batch]
        if not valid:
            raise CharlmError(f"{options.valid} is empty, or only whitespace. Give --valid a file with examples in it.")
        if len(valid) > _MOST_VALID:
            report(Note(f"Validation uses {_MOST_VALID:,} of the examples in {options.valid}, to bound its time."))
            valid = [valid[index * len(valid) // _MOST_VALID] for index in range(_MOST_VALID)]
        return valid

    def sized(
        self,
        options: TrainOptions,
        ranks: "Ranks",
        sizes: Sequence[Size],
        cost: Callable[[Architecture], float],
        *,
        batch_size: int,
        fewest_epochs: float,
    ) -> tuple[Architecture, float]:
        """The last of `sizes` that the budget can take through `fewest_epochs`, or else the first; and its epochs.

        `cost` counts the weights that one pass over the examples meets, at each of their tokens.
        """
        from charlm.training import hardware

        steps_an_epoch = len(self.train) / (options.batch_size or batch_size)
        shapes = [architecture_for(options, size) for size in sizes]
        if options.epochs or options.steps is not None:
            epochs = [options.epochs or (options.steps or 0) / steps_an_epoch] * len(shapes)
        else:
            seconds = options.time or _DEFAULT_SECONDS
            speed = hardware.weights_per_second(ranks.device, _RESETS_A_TOKEN) * ranks.size
            work = max(seconds - _START_UP_SECONDS, seconds / 2) * speed
            epochs = [work / (cost(shape) + steps_an_epoch * _STEP_COST * (1 + shape.layers)) for shape in shapes]
        chosen = max((place for place, each in enumerate(epochs) if each >= fewest_epochs), default=0)
        return shapes[chosen], epochs[chosen]

    def plan_fields(
        self,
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
        rows = options.batch_size or math.ceil(min(batch_size, len(self.train)) / ranks.size) * ranks.size
        steps = math.ceil((options.epochs or most_epochs) * math.ceil(len(self.train) / rows))
        rate_share = _RATE_SHARES.get(options.cell or "", 1) * (_FINE_TUNING_RATE_SHARE if options.init else 1)
        return {
            "seed": seed,
            "steps": either(options.steps, steps),
            "seconds": None if options.epochs or options.steps is not None else options.time or _DEFAULT_SECONDS,
            "batch_size": rows,
            "lr": options.lr or lr * rate_share,
            "weight_decay": either(options.weight_decay, weight_decay),
            "clip": either(options.clip, 1.0),
            "validations": validations,
            "dropout": either(options.dropout, dropout),
        }


def either(given: _Value | None, usual: _Value) -> _Value:
    return usual if given is None else given


def architecture_for(options: TrainOptions, size: Size) -> Architecture:
    """The kind's sizes, wherever the user's flags leave them open. With --init, `options` holds that model's."""
    return Architecture(
        cell=options.cell or "lstm",
        layers=options.layers or size.layers,
        hidden=options.hidden or size.hidden,
        embedding=options.embedding or size.embedding,
        bidirectional=either(options.bidirectional, True),
    )


def first_weights(
    architecture: Architecture, shapes: Mapping[str, tuple[int, ...]], seed: int, spreads: Mapping[str, float]
) -> dict[str, Floats]:
    """Weights of these `shapes`. Outside the recurrent layers, vectors are zero and matrices are uniform.

    `spreads` gives the standard deviation of any that should differ.
    """
    from charlm.training.nn.initial import initial_layer

    random = Draws.WEIGHTS.generator(seed)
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


def grown(fresh: Tensors, base: Tensors) -> dict[str, Any]:
    """For --init: the `fresh` weights, with those of `base` written over the front of each."""
    weights = {name: weight.copy() for name, weight in fresh.items()}
    for name in weights.keys() & base.keys():
        weights[name][tuple(map(slice, base[name].shape))] = base[name]
    return weights


def _digest(examples: list[Example]) -> str:
    digest = xxhash.xxh3_128()
    for start in range(0, len(examples), 4096):
        digest.update(json.dumps(examples[start : start + 4096]).encode())
    return digest.hexdigest()
