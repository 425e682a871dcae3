"""Runs that share a corpus, a split and a plan, and differ only in their cell, its width and the seed."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from charlm.jobs import sizing
from charlm.kinds.language.architecture import INDEXES, Architecture
from charlm.kinds.language.learning.corpus import Corpus
from charlm.kinds.language.learning.trainable import initial_weights
from charlm.kinds.language.modelfile import ModelParts
from charlm.training import hardware
from charlm.training.checkpoints import Position
from charlm.training.events import Note, Report, ignore
from charlm.training.loop import Loop
from charlm.training.options import TrainOptions
from charlm.training.processes import Ranks
from charlm.training.run import first_checkpoint

_WARM_UP_STEPS = 3


class Contest:
    """`parameters` is the number of recurrent parameters, by default that which `train` would choose."""

    def __init__(
        self, prepared: Corpus, options: TrainOptions, cells: Sequence[str], parameters: int | None, ranks: Ranks
    ) -> None:
        self._prepared, self._ranks = prepared, ranks
        with hardware.computing(options):
            usual = prepared.start(options, 0, None, ranks, ignore)[1].architecture
            parameters = parameters or usual.recurrent_parameters
            sized = sizing.matched(usual, cells, parameters, fixed_embedding=options.embedding is not None)
            # The planner's other choices follow from the size. It plans for its own cell, whichever are compared.
            own = sizing.nearest(sized[0], usual.cell, parameters)
            sizes: dict[str, Any] = {name: getattr(own, name) for name in ("cell", "layers", "hidden", "embedding")}
            self._options = replace(options, ngrams=bool(own.ngram_orders), recall=bool(own.recall_orders), **sizes)
            self._template: Any = first_checkpoint(prepared, self._options, None, ranks, ignore)
        self.plan, self.shape = self._template.plan, self._template.best.architecture
        self.architectures = [replace(self.shape, cell=each.cell, hidden=each.hidden) for each in sized]

    def runs(self, seeds: Sequence[int], report: Report) -> Iterator[ModelParts]:
        """Every cell for one seed, then for the next, so that a machine's changing load falls on all alike."""
        for architecture in self.architectures:
            self._warm_up(architecture)
        for seed in seeds:
            for architecture in self.architectures:
                parts, ending = self._fit(self._start(architecture, seed), self._prepared, report)
                if ending == "diverged":
                    report(Note(f"{architecture.cell} kept diverging, and is scored as it was. Try a smaller --lr."))
                yield parts

    def _warm_up(self, architecture: Architecture) -> None:
        """Pay for lazy imports, threads and memory before any clock runs, and refuse a size that does not fit."""
        start = self._start(architecture, 0)
        plan = replace(start.plan, steps=_WARM_UP_STEPS, seconds=None, validations=1)
        self._fit(replace(start, plan=plan), replace(self._prepared, valid=[self._prepared.valid[0][:100]]), ignore)

    def _fit(self, start: Any, prepared: Corpus, report: Report) -> tuple[Any, str]:
        with hardware.computing(self._options) as threads:
            task = prepared.task(start.plan, start.best, start.position.cursor, self._ranks, threads)
            return Loop(task, start, self._ranks, threads, time.monotonic()).fit(report)

    def _start(self, architecture: Architecture, seed: int) -> Any:
        template = self._template.best
        of_corpus = {name: each for name, each in template.tensors.items() if name in ("output_bias", *INDEXES)}
        asked = {**template.training["asked"], "cell": architecture.cell, "hidden": architecture.hidden, "seed": seed}
        best = replace(
            template,
            architecture=architecture,
            tensors=initial_weights(architecture, self._prepared.counts, seed) | of_corpus,
            training={**template.training, "seed": seed, "asked": asked},
        )
        plan = replace(self.plan, seed=seed)
        return replace(self._template, best=best, plan=plan, position=Position())
