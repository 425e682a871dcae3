"""From the surprisal of a line's characters to its oddest part and a p-value. See docs/outliers.md.

A character's excess is its surprisal, less what was to be expected. A line's oddest part is the run of characters with
the largest total excess (a scan statistic), and its score is that total's logarithm, less a baseline for its length.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from charlm.arrays import Doubles

_TOLERANCE = 1.3  # times the expected surprisal. Ordinary text has a negative excess, so a run ends where it resumes
_RANDOM_ENTROPY = 2.6  # nats, more than a random digit has. In a log, this is a hash or a name
_RANDOM_TOLERANCE = 3  # a network learns its corpus's hashes by heart, so new ones surprise it more than it expects
_CERTAIN_ENTROPY = 0.2  # nats
_TEMPLATED_SHARE = 0.25  # of characters that are certain. Prose has about a tenth at most, and a log 40 to 90%
_COMMON_SHARE = 0.06  # of lines. A symbol that fewer have is rare
_RARE_SYMBOL_COST = 5  # times the usual surprisal of a character
_PEAK_SHARE = 0.1  # of a line's highest excess, which other characters must average to be marked with it
_LENGTH_GROUPS = 4  # each has its own baseline, since long lines score more, and templates differ
_BASELINE_QUANTILE = 0.75  # near the tail, but below any junk among the lines
_TEMPLATED_BASELINE_QUANTILE = 0.95  # a log has little junk, and most of its lines score next to nothing
_LEAST_OVERFIT = 0.1  # a network learns its corpus's rarest parts best, and held-out lines are too few to show that
_TAIL_LINES = 8  # a quantile with fewer lines above it is noise
_TAIL_EXPONENT = 3  # of the Pareto distribution that takes over from there
_TIE = 1e-3  # scores this close are equal, as for a line and its copies


class Surprisals(NamedTuple):
    """A line with its line break, and figures in nats for each of its characters."""

    text: str
    surprisal: Doubles
    entropy: Doubles  # of the model's prediction there
    is_learnt: bool  # the network was trained on this line


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """What ordinary lines look like to one model. Scores are logarithms, so a difference between two is a ratio."""

    is_templated: bool  # the text is mostly fixed, as a log is
    usual_surprisal: float  # nats for each character
    common_symbols: str
    lengths: Sequence[float] = (1.0,)
    baselines: Sequence[float] = (0.0,)  # a fairly high score at each of `lengths`
    overfit: float = 0.0  # how much lower a line scores for having been learnt
    quantiles: Sequence[float] = (0.0,)  # the scores at which p is 1, 1/2, 1/4 and so on

    def __post_init__(self) -> None:
        numbers = [self.usual_surprisal, self.overfit, *self.lengths, *self.baselines, *self.quantiles]
        is_complete = self.quantiles and len(self.lengths) == len(self.baselines) > 0
        if not (is_complete and np.isfinite(numbers).all() and isinstance(self.common_symbols, str)):
            raise ValueError("the calibration is invalid")

    @classmethod
    def fit(cls, learnt: Sequence[Surprisals], held_out: Sequence[Surprisals], overfit: float = 0.0) -> Self:
        """Held-out lines are too few to show a tail. So learnt lines give its shape, and held-out ones its level.

        `overfit` is an estimate to use if there are no held-out lines.
        """
        lines = [*learnt, *held_out]
        is_certain = np.concatenate([line.entropy for line in lines]) < _CERTAIN_ENTROPY
        symbols = Counter(symbol for line in lines for symbol in _symbols(line.text))
        fitted = cls(
            is_templated=bool(is_certain.mean() > _TEMPLATED_SHARE),
            usual_surprisal=float(np.median([line.surprisal.mean() for line in lines])),
            common_symbols="".join(sorted(each for each in symbols if symbols[each] > _COMMON_SHARE * len(lines))),
        )
        scores = np.array([_raw_score(fitted._excess(line)) for line in lines])
        lengths = np.array([len(line.text) for line in lines])
        edges = np.quantile(lengths, np.linspace(0, 1, _LENGTH_GROUPS, endpoint=False))
        numbers = edges.searchsorted(lengths, "right")
        groups = [numbers == number for number in np.unique(numbers)]
        quantile = _TEMPLATED_BASELINE_QUANTILE if fitted.is_templated else _BASELINE_QUANTILE
        medians = [float(np.median(lengths[group])) for group in groups]
        baselines = [float(np.quantile(scores[group], quantile)) for group in groups]
        scores -= np.interp(lengths, medians, baselines)

        if held_out:
            overfit = _upper_half_level(scores[len(learnt) :]) - _upper_half_level(scores[: len(learnt)])
        overfit = max(overfit, 0) + _LEAST_OVERFIT
        scores[: len(learnt)] += overfit

        lines_above = [len(lines) // 2**halvings for halvings in range((len(lines) // _TAIL_LINES).bit_length())]
        quantiles = np.sort(scores)[-np.array(lines_above)].tolist()
        return replace(fitted, lengths=medians, baselines=baselines, overfit=overfit, quantiles=quantiles)

    def judge(self, line: Surprisals) -> tuple[float, int, int]:
        """A line's score as if it were new, and where its oddest part starts and ends."""
        excess = self._excess(line)
        score = _raw_score(excess) - float(np.interp(len(line.text), self.lengths, self.baselines))
        start, end = _best_run(excess - _PEAK_SHARE * excess.max())
        return score + self.overfit * line.is_learnt, start, end

    def p_value(self, score: float) -> float:
        """The share of ordinary lines that score at least as much."""
        halvings = np.interp(score - _TIE, self.quantiles, range(len(self.quantiles)))
        beyond = max(0, score - _TIE - self.quantiles[-1])
        return float(2**-halvings * math.exp(-_TAIL_EXPONENT * beyond))

    def _excess(self, line: Surprisals) -> Doubles:
        if self.is_templated:
            # The model knows where a number or an ID comes, so only a surprise elsewhere is odd.
            tolerance = np.where(line.entropy > _RANDOM_ENTROPY, _RANDOM_TOLERANCE, _TOLERANCE)
            return line.surprisal - tolerance * line.entropy
        # Entropy would excuse junk here, since the model learns to expect anything once junk has begun.
        excess = line.surprisal - _TOLERANCE * self.usual_surprisal
        # Markup is easy to learn, even from a few lines. So a rare symbol is odd, however predictable.
        if rare := _symbols(line.text).difference(self.common_symbols):
            excess[[each in rare for each in line.text]] += _RARE_SYMBOL_COST * self.usual_surprisal
        return excess


def _symbols(text: str) -> set[str]:
    """Punctuation and the like. The vowel signs of Hindi or Thai are marks, and part of their words."""
    return {each for each in set(text) if unicodedata.category(each)[0] in "PSC" and each != "\n"}


def _best_run(excess: Doubles) -> tuple[int, int]:
    """The start and end of the maximum subarray."""
    totals = excess.cumsum()
    totals_before = totals - excess
    end = int((totals - np.minimum.accumulate(totals_before)).argmax()) + 1
    return int(totals_before[:end].argmin()), end


def _raw_score(excess: Doubles) -> float:
    start, end = _best_run(excess)
    return math.log1p(max(excess[start:end].sum(), 0))


def _upper_half_level(scores: Doubles) -> float:
    """The mean of the upper half, without the top tenth, where junk would lie."""
    return float(np.quantile(scores, np.linspace(0.5, 0.9, 9)).mean())
