"""A run's labelled examples: reading them, splitting them for validation, and batching them by length."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress
from typing import Any, ClassVar, Self

import numpy as np
import xxhash

from charlm.arrays import Flags, Ids
from charlm.errors import CharlmError
from charlm.kinds.supervised.config import DatasetFacts
from charlm.kinds.supervised.model import EvaluationMixin, Example
from charlm.kinds.supervised.split import Copies, coarse_filter, held_out, matches_any
from charlm.text.copies import ranks_among_equals
from charlm.text.features import distinct
from charlm.text.labels import refuse_forgetting
from charlm.training.events import Note, Preparing, Report, counted
from charlm.training.options import TrainOptions
from charlm.training.task import Cursor, Dataset, PriorModel, RandomStream, Sources

_FEWEST_TO_HOLD_OUT = 5
_MOST_VALID = 5000
_COPIES_COUNTED_ONCE, _FEWEST_TEXTS = 5, 5
_SHOWN_CHARACTERS = 100
_MOST_FILTERS = 3  # of earlier runs. Each bars a third of new text from being held out.
_SORTED_BATCHES = 16  # more would save little padding, and make a batch's examples too alike


class Document(list[Example]):
    """A batch of examples that must stay on one side of the split, with all other batches of the same name."""

    def __init__(self, examples: Iterable[Example], name: str) -> None:
        super().__init__(examples)
        self.name = name


class SupervisedDataset(Dataset):
    """The public methods are hooks for each kind."""

    model_class: ClassVar[type[EvaluationMixin]]  # whose `read_examples` reads the corpus and --valid

    def __init__(
        self,
        examples: list[Example],
        valid: list[Example],
        documents: Sequence[range] = (),
        earlier: PriorModel | None = None,
    ) -> None:
        """`valid` is that of --valid. If it has nothing new, a part of the examples is held out."""
        self.digest, size = _digest(examples), len(examples)
        before = earlier.stored.corpus if earlier else None
        near_copies = not (earlier and earlier.resuming and not earlier.stored.corpus.groups_near_copies)
        # The corpus of before is split as it was. Of another, only what no earlier run trained on is held out.
        is_same = earlier and before and before.digest == self.digest and (earlier.resuming or not before.given_valid)
        filters = before.fingerprints[: -1 if is_same else None][-_MOST_FILTERS:] if before else []
        names, strata = distinct(map(self.stratum, chain(examples, valid)))
        both = examples + valid if valid else examples
        copies = Copies.among(lambda place: self.group(both[place]), strata, exact_only=not near_copies)
        # NumPy 2.0's other method overflows on 64-bit keys.
        is_new = ~np.isin(copies.extended[size:], copies.extended[:size], kind="sort") | (not near_copies)
        self.kept_valid = _thinned(list(compress(valid, is_new))) or None
        copies, strata, overlap = Copies(*(keys[:size] for keys in copies)), strata[:size], int((~is_new).sum())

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
            is_measured = is_held & ~np.isin(copies.near, copies.near[~is_held], kind="sort")
            overlap += int((is_held & ~is_measured).sum())
            self.valid = list(compress(examples, is_measured))
            if near_copies:
                self.valid = _thinned(list({repr(example): example for example in self.valid}.values()))
        self.train = list(compress(examples, ~is_held))
        self._groups, self._strata = copies.near[~is_held], strata[~is_held]
        self.facts = DatasetFacts(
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

    def forgotten_labels(self, parent: Any) -> list[str]:
        """The labels of the model of --init that no example has. The planner must drop them under --drop-labels."""
        return []

    @staticmethod
    def group(example: Example) -> str:
        """The text by which copies of an example are found. They stay on one side of the split."""
        text = example[0] if isinstance(example[0], str) else " ".join(example[0])
        return " ".join(text.casefold().split())

    def stratum(self, example: Example) -> str:
        """Each stratum keeps its share on both sides of the split."""
        return ""

    @staticmethod
    def held_out_size(examples: int) -> int:
        """Enough to rank a run's weights, and an ever smaller share of a larger corpus."""
        return round(min(examples / 10, 4 * math.sqrt(examples)))

    @classmethod
    def read_corpus(
        cls, sources: Sources, options: TrainOptions, earlier: PriorModel | None, report: Report
    ) -> Iterable[list[Example]]:
        """Override this to check the corpus as it is read, or to report notes on it."""
        return cls.model_class.read_examples(sources, options)

    @classmethod
    def read(cls, sources: Sources, options: TrainOptions, earlier: PriorModel | None, report: Report) -> Self:
        if sources.texts is not None and cls.answers_keyword not in sources.answers:
            raise CharlmError(f"A {cls.stored_class.kind} needs {cls.answers_keyword}=[...] beside texts=[...].")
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
        self = cls(examples, cls.read_valid(options, examples), whole, earlier)
        if earlier and not options.drop_labels:
            refuse_forgetting(self.forgotten_labels(earlier.stored))
        for note in self._notes(options, earlier):
            report(Note(note))
        return self

    @classmethod
    def read_valid(cls, options: TrainOptions, examples: list[Example]) -> list[Example]:
        """The examples of --valid, for a corpus of these `examples`."""
        if options.valid is None:
            return []
        valid = [each for batch in cls.model_class.read_examples(Sources([options.valid]), options) for each in batch]
        if not valid:
            raise CharlmError(f"{options.valid} is empty, or only whitespace. Give --valid a file with examples in it.")
        return valid

    def _notes(self, options: TrainOptions, earlier: PriorModel | None) -> Iterator[str]:
        if overlap := self.facts.overlap:
            yield f"Left out of validation, because the text overlaps the training text: {counted(overlap, 'example')}."
        if not self.valid:
            yield "There will be no held-out figure: the examples are too few, all alike, or learnt before."
        elif options.valid and not self.kept_valid:
            yield f"{options.valid} has no new text, so a part of the corpus is held out instead."
        elif len(self.valid) == _MOST_VALID:
            yield f"Validation uses {_MOST_VALID:,} examples, to bound its time."
        if self.valid and earlier and not self.kept_valid and not earlier.stored.corpus.fingerprints:
            yield "The model of --init is from release 2, and may have trained on held-out text. --valid avoids that."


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


class ExampleBatches:
    """Every batch is full, so the last one of an epoch repeats a few examples."""

    def __init__(self, lengths: Ids, batch_size: int, seed: int, cursor: Cursor) -> None:
        self._lengths, self._batch_size, self._seed, self._cursor = lengths, batch_size, seed, cursor
        self._epoch = self._shuffled()

    def next(self) -> Ids:
        """The places of the next batch's examples, from the shortest up."""
        cursor = self._cursor
        if cursor.step >= len(self._epoch):
            cursor.pool, cursor.step = cursor.pool + 1, 0
            self._epoch = self._shuffled()
        cursor.step += 1
        batch: Ids = self._epoch[cursor.step - 1]
        return batch

    def _shuffled(self) -> Ids:
        random, size = RandomStream.EPOCH.generator(self._seed, self._cursor.pool), self._batch_size
        order = np.resize(random.permutation(len(self._lengths)), math.ceil(len(self._lengths) / size) * size)
        pools = np.arange(len(order)) // (_SORTED_BATCHES * size)
        return random.permutation(order[np.lexsort((self._lengths[order], pools))].reshape(-1, size))


def runs(starts: Ids, lengths: Ids) -> Ids:
    """The places in runs that have these starts and lengths, end to end."""
    places: Ids = np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
    return places


def grid(lengths: Ids) -> tuple[Ids, Flags]:
    """For sequences that lie end to end: their places, each row filled up with its last, and which are no filling."""
    steps = np.arange(lengths.max())
    return (lengths.cumsum() - lengths)[:, None] + np.minimum(steps, lengths[:, None] - 1), steps < lengths[:, None]
