"""Runs on one corpus and split. Each is what `train` would do with its cell, its sizes and its seed."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from charlm.jobs.comparing import sizing
from charlm.kinds.language.learning.corpus import Corpus
from charlm.kinds.language.modelfile import ModelParts
from charlm.training import hardware
from charlm.training.checkpoints import Checkpoint
from charlm.training.events import Note, Report, ignore
from charlm.training.loop import Loop
from charlm.training.options import TrainOptions
from charlm.training.processes import Ranks
from charlm.training.run import first_checkpoint
from charlm.training.task import Examples

_WARM_UP_STEPS = 3


class Contest:
    """`parameters` is the number of recurrent parameters, by default that which `train` would choose."""

    def __init__(
        self, corpus: Corpus, options: TrainOptions, cells: Sequence[str], parameters: int | None, ranks: Ranks
    ) -> None:
        self._corpus, self._ranks = corpus, ranks
        with hardware.computing(options):
            usual = corpus.start(options, 0, None, ranks, ignore)[1].architecture
        parameters = parameters or usual.recurrent_parameters
        self.shapes = sizing.matched(usual, cells, parameters, fixed_embedding=options.embedding is not None)
        # Given both sizes, the planner would leave out the counts that `train` has by default.
        counts: dict[str, Any] = {"ngrams": usual.matches_recent, "recall": usual.holds_phrases}
        self._entrants = [
            replace(options, cell=each.cell, layers=each.layers, hidden=each.hidden, embedding=each.embedding, **counts)
            for each in self.shapes
        ]

    def runs(self, seeds: Sequence[int], report: Report) -> Iterator[ModelParts]:
        """Every cell for one seed, then for the next, so that a machine's changing load falls on all alike."""
        for options in self._entrants:
            self._warm_up(options)
        for seed in seeds:
            for options in self._entrants:
                parts, ending = self._fit(self._start(replace(options, seed=seed)), self._corpus, options, report)
                if ending == "diverged":
                    report(Note(f"{options.cell} kept diverging, and is scored as it was. Try a smaller --lr."))
                yield parts

    def _warm_up(self, options: TrainOptions) -> None:
        """Pay for lazy imports, threads and memory before any clock runs, and refuse a size that does not fit."""
        start = self._start(options)
        start = replace(start, plan=replace(start.plan, steps=_WARM_UP_STEPS, seconds=None, validations=1))
        self._fit(start, replace(self._corpus, valid=[]), options, ignore)

    def _start(self, options: TrainOptions) -> Checkpoint:
        with hardware.computing(options):
            return first_checkpoint(self._corpus, options, None, self._ranks, ignore)

    def _fit(self, start: Checkpoint, corpus: Examples, options: TrainOptions, report: Report) -> tuple[Any, str]:
        with hardware.computing(options) as threads:
            task = corpus.task(start.plan, start.best, start.position.cursor, self._ranks, threads)
            return Loop(task, start, self._ranks, threads, time.monotonic()).fit(report)
