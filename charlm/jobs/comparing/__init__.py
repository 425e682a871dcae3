"""Training several cells on equal terms."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

from charlm import limits
from charlm.errors import CharlmError, OptionError
from charlm.jobs import plots
from charlm.jobs.comparing.standings import Compared, Run, plot_curves, summarize
from charlm.jobs.outputs import check_output
from charlm.kinds.language.architecture import Architecture
from charlm.kinds.language.learning.corpus import Corpus
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.modelfile import ModelParts
from charlm.layers import CELLS
from charlm.options import Computing, duration, option
from charlm.text.files import PathLike
from charlm.training import processes
from charlm.training.events import Event, Note, Report, Stepped, counted, ignore
from charlm.training.options import MODEL_SUFFIX, Budget, CorpusOptions, Recipe, TrainOptions
from charlm.training.task import Sources

_DEFAULT_STEPS = 1000


def _cell_list(value: str | Iterable[str]) -> str:
    cells = [cell.strip() for cell in (value if isinstance(value, str) else ",".join(value)).split(",")]
    if not set(cells) <= CELLS.keys() or len(set(cells)) < len(cells):
        raise ValueError(f"name some of {', '.join(CELLS)}, each once, with commas between")
    return ",".join(cells)


@dataclass(frozen=True, kw_only=True)
class CompareOptions(Computing, Recipe, CorpusOptions, Budget):
    # The comparison sets these two for each run. As class variables they are not options.
    cell: ClassVar[None] = None  # type: ignore[misc]
    hidden: ClassVar[None] = None  # type: ignore[misc]

    time: float | None = option(
        None,
        f"Time for each run, start-up apart: 20s, 5m. With no budget, a run is {_DEFAULT_STEPS:,} steps.",
        metavar="DURATION",
        parse=duration,
        above=0,
    )
    cells: str | None = option(None, "The cells to compare. Default: all six.", metavar="A,B,C", parse=_cell_list)
    params: int | None = option(
        None, "Recurrent parameters of each. Default: as many as train would pick.", least=1, most=limits.PARAMETERS
    )
    seeds: int = option(3, "Runs of each cell.", least=1, most=100)
    seed: int = option(1, "The first seed. The others follow it.", least=0, most=2**63)
    device: str | None = field(default=None, metadata=TrainOptions.__dataclass_fields__["device"].metadata)
    plot: Path | None = option(None, "Draw the learning curves in this .png, .svg or .pdf file.", metavar="FILE")
    keep: Path | None = option(None, "Save the first seed's models here, as <cell>.safetensors.", metavar="FOLDER")
    overwrite: bool = option(False, "Replace models that are in the folder of --keep.")

    @property
    def cell_names(self) -> list[str]:
        return self.cells.split(",") if self.cells else list(CELLS)


def compare(
    *corpus: PathLike | Iterable[PathLike], texts: Iterable[str] | None = None, **options: Any
) -> list[Compared]:
    """Compare cells on files and folders, or on `texts`. The keywords are the flags of `charlm compare`."""
    settings = CompareOptions.from_keywords(options)
    results = summarize(list(train_all(Sources.of(corpus, texts).paths, texts, settings)))
    if settings.plot:
        plot_curves(settings.plot, results)
    return results


def train_all(
    paths: Sequence[PathLike], texts: Iterable[str] | None, options: CompareOptions, report: Report = ignore
) -> Iterator[Run]:
    """Each run as it ends. Whatever can be refused is refused before the first."""
    kept = {cell: options.keep / f"{cell}{MODEL_SUFFIX}" for cell in options.cell_names} if options.keep else {}
    for path in kept.values():
        check_output(path, options.overwrite, is_model=True)
    plots.check_plot(options.plot)
    settings = _train_options(options)
    prepared = _prepare(paths, texts, settings, report)

    from charlm.jobs.comparing.contest import Contest

    with processes.join(options.device) as group:
        contest = Contest(prepared, settings, options.cell_names, options.params, group)
        report(Note(_terms(contest.shapes[0], prepared, settings)))
        progress = _Progress(report, options.seeds * len(options.cell_names))
        for parts in contest.runs(range(options.seed, options.seed + options.seeds), progress.report):
            if path_to_keep := kept.pop(parts.architecture.cell, None):
                LanguageModel(parts).save(path_to_keep)
            yield progress.finished(parts)


def _train_options(options: CompareOptions) -> TrainOptions:
    shared = {each.name for each in fields(TrainOptions)} & {each.name for each in fields(options)} - {"overwrite"}
    settings = TrainOptions(**{name: getattr(options, name) for name in shared})
    if processes.world_size() > 1:
        raise OptionError("compare runs in one process. Start it without torchrun.")
    has_budget = options.time or options.epochs or options.steps is not None
    return settings if has_budget else replace(settings, steps=_DEFAULT_STEPS)


def _prepare(paths: Sequence[PathLike], texts: Iterable[str] | None, options: TrainOptions, report: Report) -> Corpus:
    prepared = Corpus.read(Sources(list(paths), texts), options, None, report)
    if not prepared.valid:
        raise CharlmError("Cells are compared on held-out text, and there is none. Give more text, or --valid FILE.")
    return prepared


def _terms(shape: Architecture, corpus: Corpus, options: TrainOptions) -> str:
    held_out = sum(len(text) + 1 for text in corpus.valid_texts)
    sources = ["the corpus"] * shape.holds_phrases + ["the text just read"] * shape.matches_recent
    counts = f"counts from {' and '.join(sources)}" if sources else "no counts"
    if options.time:
        budget = f"{options.time:g} s"
    else:
        budget = counted(options.epochs, "epoch") if options.epochs else counted(options.steps or 0, "step")
    return (
        f"Corpus    unit {corpus.facts.unit}, {held_out:,} characters for validation\n"
        f"Models    {counted(shape.layers, 'layer')}, embedding {shape.embedding}, {counts}\n"
        f"Budget    {budget} for each run"
    )


class _Progress:
    """Reports many runs as one, with each note only once."""

    def __init__(self, report: Report, runs: int) -> None:
        self._report, self._runs = report, runs
        self._done, self._started = 0, time.monotonic()
        self._noted: set[Note] = set()

    def report(self, event: Event) -> None:
        if isinstance(event, Stepped):
            share = (self._done + event.progress) / self._runs
            left = (time.monotonic() - self._started) * (1 / max(share, 1e-3) - 1)
            self._report(replace(event, progress=share, seconds_left=left))
        elif isinstance(event, Note) and event not in self._noted:
            self._noted.add(event)
            self._report(event)

    def finished(self, parts: ModelParts) -> Run:
        shape, record = parts.architecture, parts.training
        bits, speed = record["valid"]["bits_per_char"], record["tokens_per_second"]
        self._done += 1
        self._report(
            Note(
                f"Run {self._done} of {self._runs}: {shape.cell}, seed {record['seed']}, "
                f"rate {record['lr']:.2g}, {record['steps']:,} steps, {bits:.3f} bits/char"
            )
        )
        return Run(shape.cell, shape.hidden, shape.recurrent_parameters, bits, speed, parts.curve)
