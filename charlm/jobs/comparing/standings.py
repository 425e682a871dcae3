"""What a comparison's runs come to: each cell's mean and spread, which differences count, and the curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from numpy.typing import NDArray

from charlm.jobs import plots
from charlm.layers import CELLS
from charlm.storage.parts import CurvePoint

_CONFIDENCE = 0.95
_CURVE_POINTS = 100
_JSON_KEYS = ("cell", "hidden", "recurrent_parameters", "bits_per_char", "spread", "tokens_per_second")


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
    with plots.panels(path, 2) as panels:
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
