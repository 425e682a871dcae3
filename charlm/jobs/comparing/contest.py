"""Runs on one corpus and split. Each is what `train` would do with its cell, its sizes and its seed."""

import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from charlm import limits
from charlm.errors import OptionError
from charlm.kinds.language.config import Architecture, StoredLanguageModel
from charlm.kinds.language.dataset import LanguageDataset
from charlm.kinds.language.train import LanguageTask
from charlm.training import hardware
from charlm.training.checkpoints import Checkpoint
from charlm.training.distributed import Ranks
from charlm.training.events import Note, Report, ignore
from charlm.training.loop import Loop
from charlm.training.options import TrainOptions
from charlm.training.run import first_checkpoint
from charlm.training.task import Task

_WARM_UP_STEPS = 3
_SIZE_TOLERANCE = 1.05
_NARROWEST_EMBEDDING = 4


class Contest:
    """`parameters` is the number of recurrent parameters, by default that which `train` would choose."""

    def __init__(
        self, corpus: LanguageDataset, options: TrainOptions, cells: Sequence[str], parameters: int | None, ranks: Ranks
    ) -> None:
        self._corpus, self._ranks = corpus, ranks
        with hardware.computing(options):
            usual = LanguageTask.initialize(corpus, options, 0, None, ranks, ignore)[1].architecture
        parameters = parameters or usual.recurrent_parameters
        self.shapes = matched_sizes(usual, cells, parameters, fixed_embedding=options.embedding is not None)
        self._entrants = [
            replace(options, cell=each.cell, layers=each.layers, hidden=each.hidden, embedding=each.embedding)
            for each in self.shapes
        ]

    def runs(self, seeds: Sequence[int], report: Report) -> Iterator[tuple[StoredLanguageModel, str]]:
        """Every cell for one seed, then for the next, so that a machine's changing load falls on all alike."""
        for options in self._entrants:
            self._warm_up(options)
        for seed in seeds:
            for options in self._entrants:
                stored, ending = self._fit(self._start(replace(options, seed=seed)), self._corpus, options, report)
                if ending == "diverged":
                    report(Note(f"{options.cell} kept diverging, and is scored as it was. Try a smaller --lr."))
                yield stored, ending

    def _warm_up(self, options: TrainOptions) -> None:
        """Pay for lazy imports, threads and memory before any clock runs, and refuse a size that does not fit."""
        start = self._start(options)
        start = replace(start, plan=replace(start.plan, steps=_WARM_UP_STEPS, seconds=None, validations=1))
        self._fit(start, replace(self._corpus, valid=[]), options, ignore)

    def _start(self, options: TrainOptions) -> Checkpoint:
        with hardware.computing(options):
            return first_checkpoint(LanguageTask, self._corpus, options, None, self._ranks, ignore)

    def _fit(
        self, start: Checkpoint, corpus: LanguageDataset, options: TrainOptions, report: Report
    ) -> tuple[Any, str]:
        with hardware.computing(options) as threads:
            task_class: type[Task] = LanguageTask
            task = task_class(corpus, start.plan, start.best, start.position.cursor, self._ranks, threads)
            return Loop(task, start, self._ranks, threads, time.monotonic()).fit(report)


def _nearest_size(base: Architecture, cell: str, parameters: int) -> Architecture:
    """`base` with this cell, at the width that comes nearest to that many recurrent parameters."""

    def excess(hidden: int) -> int:
        return replace(base, cell=cell, hidden=hidden).recurrent_parameters - parameters

    above = 1 + bisect_left(range(1, limits.HIDDEN), 0, key=excess)
    return replace(base, cell=cell, hidden=min(above, max(above - 1, 1), key=lambda hidden: abs(excess(hidden))))


def matched_sizes(
    base: Architecture, cells: Sequence[str], parameters: int, fixed_embedding: bool
) -> list[Architecture]:
    """One for each cell, within 5% of `parameters` and of one another.

    In a small model one more unit is a large step, so the embedding that all share narrows until the sizes meet.
    """
    narrower = () if fixed_embedding else range(base.embedding - 1, _NARROWEST_EMBEDDING - 1, -1)
    for embedding in (base.embedding, *narrower):
        sized = [_nearest_size(replace(base, embedding=embedding), cell, parameters) for cell in cells]
        counts = [parameters, *(each.recurrent_parameters for each in sized)]
        if max(counts) <= _SIZE_TOLERANCE * min(counts):
            return sized
    fix = "a smaller --params" if any(each.hidden == limits.HIDDEN for each in sized) else "a larger --params"
    raise OptionError(
        f"These cells cannot all be sized within 5% of {parameters:,} recurrent parameters. "
        f"Give {fix}{', or leave out --embedding' * fixed_embedding}."
    )
