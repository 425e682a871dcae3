"""Reading and splitting the examples of a run, and the part of its plan that follows from its budget."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import xxhash

from charlm.arrays import Floats, Ids, Tensors
from charlm.errors import CharlmError
from charlm.kinds.supervised.evaluation import Evaluating, Example
from charlm.kinds.supervised.holdout import Copies, coarse_filter, held_out, matches_any, ranks_among_equals
from charlm.kinds.supervised.parts import Architecture, CorpusFacts
from charlm.layers.cells import CELLS
from charlm.text.features import distinct
from charlm.text.labelled import quoted
from charlm.training.events import Note, Preparing, Report, counted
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
_COPIES_COUNTED_ONCE, _FEWEST_TEXTS = 5, 5
_SHOWN_CHARACTERS = 100
_MOST_FILTERS = 3  # of earlier runs. Each bars a third of new text from being held out.
_FINE_TUNING_RATE_SHARE = 0.4
_RATE_SHARES = {"rnn": 0.3}  # with no gate to damp it, its state blows up at the others' rate


class Size(NamedTuple):
    layers: int
    hidden: int
    embedding: int


@dataclass(frozen=True, kw_only=True)
class SupervisedPlan(Plan):
    dropout: float


class Document(list[Example]):
    """A batch of examples that must stay on one side of the split, with all other batches of the same name."""

    def __init__(self, examples: Iterable[Example], name: str) -> None:
        super().__init__(examples)
        self.name = name


class SupervisedExamples(Examples):
    """A kind writes `start` and `task`. The other public methods are its hooks."""

    model_class: ClassVar[type[Evaluating]]  # whose `read_examples` reads the corpus and --valid
    plan_class: ClassVar[type[Plan]] = SupervisedPlan

    def __init__(
        self,
        examples: list[Example],
        valid: list[Example],
        documents: Sequence[range] = (),
        earlier: Earlier | None = None,
    ) -> None:
        """`valid` is that of --valid. If it has nothing new, a part of the examples is held out."""
        self.digest, size = _digest(examples), len(examples)
        before = earlier.parts.corpus if earlier else None
        near_copies = not (earlier and earlier.resuming and not earlier.parts.corpus.groups_near_copies)
        # The corpus of before is split as it was. Of another, only what no earlier run trained on is held out.
        is_same = earlier and before and before.digest == self.digest and (earlier.resuming or not before.given_valid)
        filters = before.fingerprints[: -1 if is_same else None][-_MOST_FILTERS:] if before else []
        names, strata = distinct(map(self.stratum, chain(examples, valid)))
        both = examples + valid if valid else examples
        copies = Copies.among(lambda place: self.group(both[place]), strata, exact_only=not near_copies)
        is_new = ~np.isin(copies.extended[size:], copies.extended[:size]) | (not near_copies)
        self.kept_valid = _thinned(list(compress(valid, is_new))) or None
        copies, strata, overlap = Copies(*(keys[:size] for keys in copies)), strata[:size], int((~is_new).sum())

        self.strata = {names[stratum]: count for stratum, count in enumerate(np.bincount(strata).tolist()) if count}
        is_held = np.zeros(size, bool)
        self.valid: list[Example] = self.kept_valid or []
        if not self.valid:
            is_first = (ranks_among_equals(copies.exact + strata.astype(np.uint64)) == 0) | (not near_copies)
            groups = copies.near.copy()
            for document in documents if near_copies else ():
                groups[document] = np.bitwise_xor.reduce(np.unique(copies.exact[document]))
            if (wanted := self.held_out_size(int(is_first.sum()))) >= _FEWEST_TO_HOLD_OUT:
                barred = matches_any(copies.exact, filters)
                is_held = held_out(groups, strata, names, is_first, barred, wanted, rescue=near_copies)
            # Two documents can share a line.
            is_measured = is_held & ~np.isin(copies.near, copies.near[~is_held])
            overlap += int((is_held & ~is_measured).sum())
            self.valid = list(compress(examples, is_measured))
            if near_copies:
                self.valid = _thinned(list({repr(example): example for example in self.valid}.values()))
        self.train = list(compress(examples, ~is_held))
        self._groups, self._strata = copies.near[~is_held], strata[~is_held]
        self.facts = CorpusFacts(
            examples=size,
            held_out=len(self.valid),
            digest=self.digest,
            given_valid=bool(self.kept_valid),
            overlap=overlap,
            groups_near_copies=near_copies,
            fingerprints=[*filters, coarse_filter(np.unique(copies.exact[~is_held]))],
        )

    def copy_sets(self) -> Ids:
        """For each training example, the first of its copies. A word is stored only if two of these sets have it.

        A set is small, so a text that comes very often counts again. A stratum of a few texts could not be learnt
        without their words, so each of its examples is a set.
        """
        ranks, order = ranks_among_equals(self._groups), self._groups.argsort(kind="stable")
        firsts = np.empty_like(order)
        firsts[order] = order[np.arange(len(order)) - ranks[order] % _COPIES_COUNTED_ONCE]
        is_small = np.bincount(self._strata, ranks == 0) < _FEWEST_TEXTS
        return np.where(is_small[self._strata], np.arange(len(order)), firsts)

    def joined_copies(self, side: int) -> list[str]:
        """The inputs (side 0) or the answers (side 1) of each of `copy_sets`, as the lines of one text."""
        texts, firsts = [example[side] for example in self.train], self.copy_sets()
        is_first = firsts == np.arange(len(firsts))
        for place in np.flatnonzero(~is_first).tolist():
            texts[firsts[place]] += "\n" + texts[place]
        return list(compress(texts, is_first))

    @staticmethod
    def shown(example: Example) -> str:
        """An example as it was read, for the plan. Quotes show where each part ends."""
        if isinstance(example[0], str):
            return "  →  ".join(_abridged(repr(side)) for side in example)
        return _abridged(repr(" ".join(map("{}/{}".format, *example)))[1:-1])

    def forgotten_labels(self, base: Any) -> list[str]:
        """The labels of the model of --init that no example has. `start` must drop them under --drop-labels."""
        return []

    @staticmethod
    def group(example: Example) -> str:
        """The text by which copies of an example are found. They stay on one side of the split."""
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
        documents: dict[str, range] = {}
        characters = 0
        for batch in cls.read_corpus(sources, options, earlier, report):
            if isinstance(batch, Document):
                start = documents[batch.name].start if batch.name in documents else len(examples)
                documents[batch.name] = range(start, len(examples) + len(batch))
            examples += batch
            characters += sum(len(text) if isinstance(text, str) else sum(map(len, text)) for text, _ in batch)
            report(Preparing("reading", characters, None))
        if not examples:
            raise CharlmError("The corpus is empty, or only whitespace. Give a file with examples in it.")
        report(Preparing("finding copies", characters, None))
        whole = [places for places in documents.values() if len(places) > 1]
        if earlier and earlier.resuming:
            return cls(examples, [(text, answer) for text, answer in earlier.valid or ()], whole, earlier)
        self = cls(examples, cls.read_valid(options), whole, earlier)
        if earlier and not options.drop_labels and (forgotten := self.forgotten_labels(earlier.parts)):
            raise CharlmError(
                f"The corpus has no example of {counted(len(forgotten), 'label')} that the model of --init knows "
                f"({quoted(forgotten, 20)}), so training would unlearn them. Add examples of each, for instance by "
                "naming the model's own corpus too, or add --drop-labels to go on without them."
            )
        for note in self._notes(options, earlier):
            report(Note(note))
        return self

    @classmethod
    def read_valid(cls, options: TrainOptions) -> list[Example]:
        if options.valid is None:
            return []
        valid = [each for batch in cls.model_class.read_examples(Sources([options.valid]), options) for each in batch]
        if not valid:
            raise CharlmError(f"{options.valid} is empty, or only whitespace. Give --valid a file with examples in it.")
        return valid

    def _notes(self, options: TrainOptions, earlier: Earlier | None) -> Iterator[str]:
        if overlap := self.facts.overlap:
            yield f"Left out of validation, because the text overlaps the training text: {counted(overlap, 'example')}."
        if not self.valid:
            yield "There will be no held-out figure: the examples are too few, all alike, or learnt before."
        elif options.valid and not self.kept_valid:
            yield f"{options.valid} has no new text, so a part of the corpus is held out instead."
        elif len(self.valid) == _MOST_VALID:
            yield f"Validation uses {_MOST_VALID:,} examples, to bound its time."
        if self.valid and earlier and not self.kept_valid and not earlier.parts.corpus.fingerprints:
            yield "The model of --init is from release 2, and may have trained on held-out text. --valid avoids that."

    def sized(
        self,
        options: TrainOptions,
        ranks: "Ranks",
        sizes: Sequence[Size],
        cost: Callable[[Architecture], float],
        *,
        batch_size: int,
        fewest_epochs: float,
        cpu_cost: Callable[[Architecture], float] = lambda shape: 0.0,
    ) -> tuple[Architecture, float]:
        """The last of `sizes` that the budget can take through `fewest_epochs`, or else the first; and its epochs.

        `cost` counts the weights that one pass over the examples meets, at each of their tokens. `cpu_cost` is
        the work, in the same unit, that a GPU does not speed up, such as looking up features.
        """
        from charlm.training import hardware

        steps_an_epoch = len(self.train) / (options.batch_size or batch_size)
        shapes = [architecture_for(options, size) for size in sizes]
        if options.epochs or options.steps is not None:
            epochs = [options.epochs or (options.steps or 0) / steps_an_epoch] * len(shapes)
        else:
            seconds = options.time or _DEFAULT_SECONDS
            speed = hardware.speeds(ranks.device, _RESETS_A_TOKEN)

            def epoch_seconds(shape: Architecture) -> float:
                # Processes share the examples of a step, but each runs all of its Python.
                shared = cost(shape) / speed.device + cpu_cost(shape) / speed.cpu
                return shared / ranks.size + steps_an_epoch * _STEP_COST * (1 + shape.layers) / speed.cpu

            epochs = [max(seconds - _START_UP_SECONDS, seconds / 2) / epoch_seconds(shape) for shape in shapes]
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
        ranks.own_rows(rows)  # refuses a batch that the processes cannot share evenly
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


def _thinned(valid: list[Example]) -> list[Example]:
    """An even sample, which bounds the time of a validation."""
    size = min(len(valid), _MOST_VALID)
    return [valid[index * len(valid) // size] for index in range(size)]


def _abridged(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 20]}…{text[-19:]}"


def _digest(examples: list[Example]) -> str:
    digest = xxhash.xxh3_128()
    for start in range(0, len(examples), 4096):
        digest.update(json.dumps(examples[start : start + 4096]).encode())
    return digest.hexdigest()
