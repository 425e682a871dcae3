"""Comparing cells on equal terms: the options, each cell's mean and spread, and the curves. contest.py trains."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
from numpy.typing import NDArray

from charlm import limits
from charlm.errors import CharlmError, OptionError, require
from charlm.jobs import outputs
from charlm.jobs.outputs import check_output
from charlm.kinds.language.config import Architecture, StoredLanguageModel
from charlm.kinds.language.dataset import LanguageDataset
from charlm.kinds.language.model import LanguageModel
from charlm.layers import CELLS
from charlm.options import ThreadOptions, duration, option, takes
from charlm.storage.stored_model import CurvePoint
from charlm.text.files import PathLike
from charlm.training import distributed
from charlm.training.events import Event, Note, Report, Stepped, counted, ignore
from charlm.training.options import MODEL_SUFFIX, Budget, CorpusOptions, Hyperparameters, TrainOptions
from charlm.training.task import Sources

if TYPE_CHECKING:
    from charlm.keywords import CompareKeywords

_DEFAULT_STEPS = 1000
_CONFIDENCE = 0.95
_CURVE_POINTS = 100
_JSON_KEYS = ("cell", "hidden", "recurrent_parameters", "bits_per_char", "spread", "tokens_per_second")


def _cell_list(value: str | Iterable[str]) -> str:
    cells = [cell.strip() for cell in (value if isinstance(value, str) else ",".join(value)).split(",")]
    if not set(cells) <= CELLS.keys() or len(set(cells)) < len(cells):
        raise ValueError(f"name some of {', '.join(CELLS)}, each once, with commas between")
    return ",".join(cells)


@dataclass(frozen=True, kw_only=True)
class CompareOptions(ThreadOptions, Hyperparameters, CorpusOptions, Budget):
    # The comparison sets these two for each run. As class variables they are not options.
    cell: ClassVar[None] = None  # type: ignore[misc]
    hidden: ClassVar[None] = None  # type: ignore[misc]

    time: float | None = option(
        None,
        f"Time for each run, not counting start-up: 20s, 5m. With no budget, a run is {_DEFAULT_STEPS:,} steps.",
        metavar="DURATION",
        parse=duration,
        above=0,
    )
    cells: str | None = option(None, "The cells to compare. Default: all six.", metavar="A,B,C", parse=_cell_list)
    params: int | None = option(
        None,
        "Recurrent parameters in each model. Default: as many as train would pick.",
        least=1,
        most=limits.PARAMETERS,
    )
    seeds: int = option(3, "Runs of each cell, each with its own seed.", least=1, most=100)
    seed: int = option(1, "The first seed. The others follow it.", least=0, most=2**63)
    device: str | None = field(default=None, metadata=TrainOptions.__dataclass_fields__["device"].metadata)
    plot: Path | None = option(None, "Draw the learning curves in this .png, .svg or .pdf file.", metavar="FILE")
    keep: Path | None = option(None, "Save the first seed's models here, as <cell>.safetensors.", metavar="FOLDER")
    overwrite: bool = option(False, "Replace models that are in the folder of --keep.")

    @property
    def cell_names(self) -> list[str]:
        return self.cells.split(",") if self.cells else list(CELLS)


@dataclass(frozen=True, slots=True)
class Run:
    cell: str
    hidden: int
    recurrent_parameters: int
    bits_per_char: float
    tokens_per_second: int
    curve: tuple[CurvePoint, ...]


@dataclass(frozen=True, slots=True)
class Compared:
    """One cell's means over the seeds. `spread` is the standard deviation of `bits_per_char`, or None for one seed."""

    cell: str
    hidden: int
    recurrent_parameters: int
    bits_per_char: float
    spread: float | None
    tokens_per_second: int
    _runs: Sequence[Run] = field(repr=False, compare=False)

    def as_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _JSON_KEYS}


@takes(CompareOptions)
def compare(
    *corpus: PathLike | Iterable[PathLike], texts: Iterable[str] | None = None, **options: Unpack["CompareKeywords"]
) -> list[Compared]:
    """Train a language model with each recurrent cell, at one size and budget, and give a result for each cell.

    `corpus` is files and folders, as for `train`. In its place, `texts` gives the text in memory.

    Example:
        charlm.compare("corpora/names.txt", cells=["gru", "lstm"], steps=500)
    """
    settings = CompareOptions.from_keywords(options)
    results = summarize(list(train_all(Sources.of(corpus, texts).paths, texts, settings)))
    if settings.plot:
        plot_curves(settings.plot, results)
    return results


def train_all(
    paths: Sequence[PathLike], texts: Iterable[str] | None, options: CompareOptions, report: Report = ignore
) -> Iterator[Run]:
    """Each run as it ends. Whatever can be refused is refused before the first."""
    require("torch", "Training")
    kept = {cell: options.keep / f"{cell}{MODEL_SUFFIX}" for cell in options.cell_names} if options.keep else {}
    for path in kept.values():
        check_output(path, options.overwrite, is_model=True)
    outputs.check_plot(options.plot)
    settings = _train_options(options)
    prepared = _prepare(paths, texts, settings, report)

    from charlm.jobs.comparing.contest import Contest

    with distributed.join(options.device) as group:
        contest = Contest(prepared, settings, options.cell_names, options.params, group)
        report(Note(_terms(contest.shapes[0], prepared, settings)))
        progress = _Progress(report, options.seeds * len(options.cell_names))
        for stored, ending in contest.runs(range(options.seed, options.seed + options.seeds), progress.report):
            path_to_keep = kept.pop(stored.architecture.cell, None)
            if path_to_keep and (ending == "finished" or not path_to_keep.exists()):
                LanguageModel(stored).save(path_to_keep)
            yield progress.finished(stored)


def _train_options(options: CompareOptions) -> TrainOptions:
    shared = {each.name for each in fields(TrainOptions)} & {each.name for each in fields(options)} - {"overwrite"}
    settings = TrainOptions(**{name: getattr(options, name) for name in shared}, base="none")
    if distributed.world_size() > 1:
        raise OptionError("compare runs in one process. Start it without torchrun.")
    has_budget = options.time or options.epochs or options.steps is not None
    return settings if has_budget else replace(settings, steps=_DEFAULT_STEPS)


def _prepare(
    paths: Sequence[PathLike], texts: Iterable[str] | None, options: TrainOptions, report: Report
) -> LanguageDataset:
    prepared = LanguageDataset.read(Sources(list(paths), texts), options, None, report)
    if not prepared.valid:
        raise CharlmError("Cells are compared on held-out text, and there is none. Give more text, or --valid FILE.")
    return prepared


def _terms(shape: Architecture, corpus: LanguageDataset, options: TrainOptions) -> str:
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

    def finished(self, stored: StoredLanguageModel) -> Run:
        shape, record = stored.architecture, stored.training
        bits, speed = record["valid"]["bits_per_char"], record["tokens_per_second"]
        self._done += 1
        self._report(
            Note(
                f"Run {self._done} of {self._runs}: {shape.cell}, seed {record['seed']}, "
                f"rate {record['lr']:.2g}, {record['steps']:,} steps, {bits:.3f} bits/char"
            )
        )
        return Run(shape.cell, shape.hidden, shape.recurrent_parameters, bits, speed, stored.curve)


def summarize(runs: Sequence[Run]) -> list[Compared]:
    results = []
    for cell in dict.fromkeys(run.cell for run in runs):
        own = [run for run in runs if run.cell == cell]
        bits, speed = [run.bits_per_char for run in own], round(fmean(run.tokens_per_second for run in own))
        spread = stdev(bits) if len(own) > 1 else None
        results.append(Compared(cell, own[0].hidden, own[0].recurrent_parameters, fmean(bits), spread, speed, own))
    return results


def is_tie(first: Compared, second: Compared) -> bool:
    """Whether the difference is within the noise, by Student's two-sided t-test. One seed can show no difference."""
    if first.spread is None or second.spread is None:
        return True
    seeds = len(first._runs)
    gap, error = abs(first.bits_per_char - second.bits_per_char), math.hypot(first.spread, second.spread) / seeds**0.5
    # Equal sizes make the degrees of freedom even, and then P(|T| < t) is a finite series.
    angle = math.atan2(gap, error * math.sqrt(2 * seeds - 2))
    series = sum(math.comb(2 * k, k) * (math.cos(angle) / 2) ** (2 * k) for k in range(seeds - 1))
    return math.sin(angle) * series < _CONFIDENCE


def plot_curves(path: Path, results: Sequence[Compared]) -> None:
    """Each cell's mean curve, in a band from its lowest seed to its highest."""
    with outputs.panels(path, 2) as panels:
        for result in results:
            if not (curves := [curve for run in result._runs if (curve := _resampled(run.curve)) is not None]):
                continue
            steps, seconds, bits = np.stack(curves, axis=1)
            color = f"C{list(CELLS).index(result.cell)}"
            line = ".--" if "-" in result.cell else ".-"  # a variant often lies right on its parent
            for axes, places in zip(panels, (steps.mean(axis=0), seconds.mean(axis=0)), strict=True):
                axes.plot(places, bits.mean(axis=0), line, markevery=[-1], color=color, label=result.cell)
                axes.fill_between(places, bits.min(axis=0), bits.max(axis=0), color=color, alpha=0.15, linewidth=0)
        panels[0].set(xlabel="updates", xlim=(0, None), ylabel="validation bits per character")
        panels[1].set(xlabel="seconds", xlim=(0, None))
        panels[1].legend()


def _resampled(curve: Sequence[CurvePoint]) -> NDArray[np.float64] | None:
    """Steps, seconds and bits at even shares of a run, since a time budget gives each seed its own points."""
    points = [(p.step, p.seconds, p.valid_bits_per_char) for p in curve if p.valid_bits_per_char is not None]
    if not points:
        return None
    shares = np.linspace(0, len(points) - 1, _CURVE_POINTS)
    return np.array([np.interp(shares, range(len(points)), column) for column in np.array(points).T])
