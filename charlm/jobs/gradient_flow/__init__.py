"""How the gradient of a prediction shrinks or grows with the distance back in the text."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np

from charlm.arrays import Ids
from charlm.errors import CharlmError, OptionError, require
from charlm.jobs import ModelLike, Opener, as_model, is_path, outputs
from charlm.kinds import load
from charlm.kinds.language.model import LanguageModel
from charlm.options import ThreadOptions, option, takes
from charlm.text import files, formats
from charlm.text.files import PathLike, Reading, as_path
from charlm.text.tokenizers import EOS

if TYPE_CHECKING:
    from charlm.jobs.gradient_flow.input_gradients import Window
    from charlm.keywords import GradientKeywords

Models: TypeAlias = ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike]

_CHARACTERS = 100_000
_PREDICTIONS = 256
_FEWEST_PREDICTIONS = 32
_LARGEST = 1e100  # neither JSON nor a plot can hold infinity


@dataclass(frozen=True, kw_only=True)
class GradientOptions(ThreadOptions, Reading):
    distance: int = option(100, "How many tokens to look back.", least=1, most=1000)
    plot: Path | None = option(None, "Draw the curves in this .png, .svg or .pdf file.", metavar="FILE")


@dataclass(frozen=True, slots=True)
class Gradient:
    """Medians over predictions. `relative` is the share of the norm at distance 1, the token just before."""

    model: str
    distance: int
    norm: float
    relative: float

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


@takes(GradientOptions)
def gradients(models: Models, file: PathLike, **options: Unpack["GradientKeywords"]) -> list[Gradient]:
    """Measure vanishing or exploding gradients on the text of `file`: a result for each model and distance.

    `models` is a language model or its path, a list of them, or a dict from names to them.

    Example:
        charlm.gradients(model, "test.txt", distance=5)
    """
    settings = GradientOptions.from_keywords(options)
    return [point for curve in measure(models, as_path(file), settings) for point in curve]


def measure(models: Models, file: PathLike, options: GradientOptions, opener: Opener = load) -> list[list[Gradient]]:
    require("torch", "Measuring gradients")
    outputs.check_plot(options.plot)
    named = _named(models, opener)
    units = {model.stored.corpus.unit for _, model in named}
    lines = _opening_lines(file, options, "paragraph" if "paragraph" in units else "line")
    curves = [_curve(name, model, lines, options) for name, model in named]
    if options.plot:
        _plot(options.plot, curves)
    return curves


def _named(models: Models, opener: Opener) -> list[tuple[str, LanguageModel]]:
    if isinstance(models, Mapping):
        named = [(str(name), as_model(model, opener)) for name, model in models.items()]
    else:
        given: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
        loaded = [as_model(each, opener) for each in given]
        names = [
            str(each) if is_path(each) else model.stored.architecture.cell
            for each, model in zip(given, loaded, strict=True)
        ]
        stems = [Path(name).stem for name in names]
        named = list(zip(stems if len(set(stems)) == len(stems) else names, loaded, strict=True))
    if not named:
        raise OptionError("Give at least one model.")
    return named


def _opening_lines(file: PathLike, reading: Reading, unit: str) -> list[str]:
    """Read once for all models, because a pipe cannot be read again."""
    kept, room = [], _CHARACTERS
    for each in (among := files.files_in(file)):
        for line in (line for batch in formats.read_passages(each, reading, unit, among) for line in batch.lines):
            kept.append(line[:room])
            room -= len(line) + bool(line)
            if room <= 0:
                return kept
        kept.append("")
    if not any(kept):
        raise CharlmError(f"{files.name_of(file)} is empty, or only whitespace. Give a file with text in it.")
    return kept


def _curve(name: str, model: LanguageModel, lines: list[str], options: GradientOptions) -> list[Gradient]:
    from charlm.jobs.gradient_flow.input_gradients import gradient_norms

    stored = model.stored
    texts = [text for batch in files.sequences_of([lines], stored.corpus.unit) for text in batch]
    targets = stored.tokenizer.encode(texts).ids.astype(np.int64)
    inputs, places = np.append(EOS, targets[:-1]), np.arange(len(targets))
    origins = np.zeros_like(places) if stored.corpus.carry else np.maximum.accumulate(places * (inputs == EOS))
    chosen, reach = _choose(places - origins + 1, options.distance)
    windows = _windows(model, inputs, origins[chosen], chosen + 1 - reach, reach, options.thread_count)
    with np.errstate(all="ignore"):
        norms = gradient_norms(model, windows, targets[chosen], options.thread_count)[::-1]
        norms = np.nan_to_num(norms, nan=_LARGEST, posinf=_LARGEST).clip(max=_LARGEST)
        shares = np.nan_to_num(norms / norms[0]).clip(max=_LARGEST)
    medians = zip(np.median(norms, axis=1).tolist(), np.median(shares, axis=1).tolist(), strict=True)
    return [Gradient(name, distance, norm, share) for distance, (norm, share) in enumerate(medians, 1)]


def _choose(contexts: Ids, distance: int) -> tuple[Ids, int]:
    """Predictions from all over the text, and how far back all of them can see: every distance uses the same ones."""
    enough = min(_FEWEST_PREDICTIONS, len(contexts) // 20 + 1)
    reach = min(distance, int(np.sort(contexts)[-enough]))
    able = np.flatnonzero(contexts >= reach)
    return np.sort(np.random.default_rng(0).permutation(able)[:_PREDICTIONS]), reach


def _windows(model: LanguageModel, inputs: Ids, origins: Ids, starts: Ids, length: int, threads: int) -> "list[Window]":
    """The text is read from each window's origin, under the commonest label if the model has any."""
    from charlm.jobs.gradient_flow.input_gradients import Window

    network, windows = model.network, []
    fresh = network.start(1, np.array([np.argmax([*model.stored.labels.values(), 0])]))
    state, place = fresh, 0
    for origin, start in zip(origins.tolist(), starts.tolist(), strict=True):
        if origin > place:
            state, place = fresh, origin
        if start > place:
            state, place = network.read(inputs[place:start, None], state, threads)[1], start
        last = start + length - 1
        vectors, _, history = network.inputs.read(inputs[start:last, None], state.history, threads)
        windows.append(Window(state.recurrent, vectors, history, inputs[last]))
    return windows


def _plot(path: Path, curves: Sequence[Sequence[Gradient]]) -> None:
    from matplotlib.ticker import LogFormatter

    with outputs.panels(path, 1) as (axes,):
        for curve in curves:
            axes.plot([point.distance for point in curve], [point.relative or np.nan for point in curve])
        axes.set(yscale="log", xlabel="distance back, in tokens", ylabel="gradient norm, relative to distance 1")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter())  # labels a span of under a decade
        axes.legend(axes.lines, [curve[0].model for curve in curves])
