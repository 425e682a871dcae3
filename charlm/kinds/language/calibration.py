"""From the surprisal of a line's characters to its oddest part and a p-value. See docs/outliers.md.

A line has two scan statistics, each the largest sum over a short run of its characters:

- surprisal above the corpus's usual rate, which finds junk that the model has learnt to expect nothing of;
- surprisal above the model's own entropy, which finds one wrong word and passes over a random ID.

Its score is the larger one, once each is standardised among ordinary lines of that length.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from charlm.arrays import Doubles, Flags, Ids
from charlm.text.tokenizers.char import code_points

_WINDOW = 64  # characters, a power of two. Over a longer run, a new topic would outweigh a wrong word
_MARGIN = 0.3  # nats for each character, above the usual rate
_COMMON_SHARE, _MOST_RARITY, _RARITY_WEIGHT = math.exp(-2), 2.0, 3.0  # of symbols
_ENTROPY_WEIGHT = 0.7
_UNSURE = 1.0  # nats of entropy
_PEAK_SHARE = 0.1  # of the worst character's excess, which the others must average to be marked with it
_PROSE_MEDIAN = 0.2  # nats. In a log most characters are certain, so the median surprisal is far lower
_BIN_LINES, _LENGTH_POWER = 50, 0.15  # past the longest bin, a statistic grows with this power of the length
_CENTRE, _LEAST_SPREAD = 0.4, 0.5  # a quantile, and nats
_LEAST_SLOPE = 2.0  # of the highest credible score, against -log p
_TAIL_LINES, _TAIL_SHAPE, _LEAST_TAIL = 8, 0.25, 0.3
_USUAL_STRETCH, _TRUSTED_LINES = 1.3, 100  # in prose. This many held-out lines count as much as that prior

# For a log, and for prose. A log's lengths tell its templates apart. Prose has more junk, which must not set the scale.
_LENGTH_BINS, _UPPER_QUANTILE, _JUNK_SHARE = (16, 4), (0.95, 0.75), (0.005, 0.1)


class Surprisals(NamedTuple):
    """Lines end to end, each with its line break, and figures in nats for each of their characters."""

    text: str
    ends: Ids
    surprisal: Doubles
    entropy: Doubles
    is_learnt: Flags  # for each line: whether the network was trained on it

    @property
    def lengths(self) -> Ids:
        return np.diff(self.ends, prepend=0)

    def rates(self, chosen: Flags) -> Doubles:
        """For some lines, less their worst tenth: surprisal over length, and over entropy where the model is unsure."""
        rates = np.add.reduceat(self.surprisal, self.ends - self.lengths) / self.lengths
        usual = (chosen & (rates <= np.quantile(rates[chosen], 0.9))).repeat(self.lengths)
        unsure = usual & (self.entropy > _UNSURE)
        relative = (1 + self.surprisal[unsure].sum()) / (1 + self.entropy[unsure].sum())
        return np.array([self.surprisal[usual].mean() + 1e-6, relative])


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """What ordinary lines look like to one model."""

    inflation: float  # how much more surprising a new line is than one that was learnt
    rate: float  # nats for each character of a new line
    prose: float  # from 0 for templates, where a random ID is no junk, to 1
    symbols: Mapping[str, float]  # the share of lines that have each frequent symbol
    lengths: Sequence[float] = (1.0,)
    centres: Sequence[Sequence[float]] = ((0.0,), (0.0,))  # of each statistic, at each of `lengths`
    spreads: Sequence[Sequence[float]] = ((1.0,), (1.0,))
    quantiles: Sequence[float] = (0.0,)  # the scores at which p is 1, 1/2, 1/4 and so on
    tail: float = 1.0  # the scale of the generalised Pareto distribution beyond them

    def __post_init__(self) -> None:
        tables = np.array([self.lengths, *self.centres, *self.spreads], float)
        positive = [self.inflation, self.rate, self.tail, *self.symbols.values(), *tables[[0, 3, 4]].ravel()]
        is_sound = tables.shape == (5, len(self.lengths)) and tables.size and np.diff(self.quantiles).ndim == 1
        if not (is_sound and self.quantiles and 0 <= self.prose <= 1 and all(0 < each < 1e30 for each in positive)):
            raise ValueError("the calibration is invalid")

    @classmethod
    def fit(cls, lines: Surprisals, is_held_out: Flags, inflation: float = 1.0) -> Self:
        """Held-out lines are too few to show a tail. So lines of the corpus give its shape, and they give its level."""
        lines, lengths = lines._replace(is_learnt=lines.is_learnt | ~is_held_out), lines.lengths
        prose, own = min(1.0, float(np.median(lines.surprisal)) / _PROSE_MEDIAN), lines.rates(~is_held_out)
        if is_held_out.any():
            # In a log, the rate per character would tell only which templates were held out.
            inflation = float(lines.rates(is_held_out) / own @ [prose, 1 - prose])
        counts = Counter(each for line in lines.text.split("\n") for each in set(line) if _is_symbol(each))
        least = max(2, len(lengths) * _COMMON_SHARE / math.exp(_MOST_RARITY))
        fitted = cls(
            inflation=max(1.0, inflation),
            rate=max(1.0, inflation) * float(own[0]),
            prose=prose,
            symbols={symbol: count / len(lengths) for symbol, count in sorted(counts.items()) if count > least},
        )
        sums = np.maximum.reduceat(_best_sums(fitted._excess(lines), lines), lines.ends - lengths, axis=1)
        most_bins, upper = (np.interp(fitted.prose, (0, 1), each) for each in (_LENGTH_BINS, _UPPER_QUANTILE))
        edges = np.quantile(lengths, np.linspace(0, 1, int(np.clip(len(lengths) / _BIN_LINES, 1, most_bins)), False))
        groups = edges.searchsorted(lengths, "right")
        bins = [groups == group for group in np.unique(groups)]
        lows, highs = np.stack([np.quantile(sums[:, each], (_CENTRE, upper), axis=1) for each in bins], axis=2)
        medians, spreads = [float(np.median(lengths[each])) for each in bins], highs - lows + _LEAST_SPREAD
        fitted = replace(fitted, lengths=medians, centres=lows.tolist(), spreads=spreads.tolist())
        scores = fitted._standardised(sums, lengths).max(axis=0)
        return fitted._with_quantiles(scores, scores[is_held_out])

    def _with_quantiles(self, scores: Doubles, held_out: Doubles) -> Self:
        ranked, shares = np.sort(scores)[::-1], np.arange(1, len(scores) + 1) / len(scores)
        # Junk among these lines would hide other junk, so the worst scores may rise only so far above the rest.
        junk = float(np.interp(self.prose, (0, 1), _JUNK_SHARE))
        edge, below = np.quantile(scores, [1 - junk, 1 - math.e * junk])
        ranked = np.minimum(ranked, edge + max(_LEAST_SLOPE, edge - below) * np.log(np.maximum(1, junk / shares)))
        # A network learns the rare parts of its corpus by heart, so new lines have a longer tail.
        stretch, trust = _USUAL_STRETCH**self.prose, len(held_out) / (len(held_out) + _TRUSTED_LINES)
        if trust:
            new, usual = (1 + np.quantile(each, (0.8, 0.85, 0.9, 0.95)).clip(0).sum() for each in (held_out, scores))
            stretch += trust * (np.clip(new / usual, 1, 2) - stretch)
        ranked *= stretch
        counts = len(scores) >> np.arange((len(scores) // _TAIL_LINES).bit_length())
        tail = (1 - _TAIL_SHAPE) * float(ranked[: counts[-1] - 1].mean() - ranked[counts[-1] - 1])
        return replace(self, quantiles=ranked[counts - 1].tolist(), tail=max(tail, _LEAST_TAIL))

    def judge(self, lines: Surprisals) -> tuple[Doubles, list[tuple[int, int]]]:
        """Each line's score, and where its oddest part starts and ends."""
        excess, lengths, starts, parts = self._excess(lines), lines.lengths, lines.ends - lines.lengths, []
        scores = self._standardised(np.maximum.reduceat(_best_sums(excess, lines), starts, axis=1), lengths)
        chosen = excess[scores.argmax(axis=0).repeat(lengths), np.arange(len(lines.text))]
        chosen -= _PEAK_SHARE * np.maximum.reduceat(chosen, starts).clip(0).repeat(lengths)
        sums = _best_sums(chosen[None], lines)[0]
        for first, last in zip(starts.tolist(), lines.ends.tolist(), strict=True):
            end = int(sums[first:last].argmax()) + 1
            backwards = chosen[first : first + end][: -_WINDOW - 1 : -1]
            parts.append((end - 1 - int(backwards.cumsum().argmax()), end))
        return scores.max(axis=0).round(6), parts  # the last digits depend on the lines before

    def p_values(self, scores: Doubles) -> Doubles:
        """The share of ordinary lines that score at least as much."""
        scores = scores - 1e-3  # a line that repeats ties with its copies
        halvings = np.interp(scores, self.quantiles, range(len(self.quantiles)))
        beyond = (scores - self.quantiles[-1]).clip(0) / self.tail
        shares: Doubles = 2.0**-halvings * (1 + _TAIL_SHAPE * beyond) ** (-1 / _TAIL_SHAPE)
        return shares

    def _excess(self, lines: Surprisals) -> Doubles:
        """What each character adds to each statistic [2, characters]."""
        surprisal = lines.surprisal * np.where(lines.is_learnt, self.inflation, 1).repeat(lines.lengths)
        # Markup is easy to learn, even from a few lines. So a symbol that few lines have is odd, however predictable.
        points, places = np.unique(code_points(lines.text), return_inverse=True)
        shares = [self.symbols.get(each, 1e-9) if _is_symbol(each) else 1 for each in map(chr, points.tolist())]
        rarity = np.log(_COMMON_SHARE / np.array(shares)).clip(0, _MOST_RARITY)[places]
        return np.stack([surprisal + self.rate * (_RARITY_WEIGHT * rarity - 1) - _MARGIN, surprisal - lines.entropy])

    def _standardised(self, sums: Doubles, lengths: Ids) -> Doubles:
        centres, spreads = (
            np.array([np.interp(lengths, self.lengths, row) for row in table]) for table in (self.centres, self.spreads)
        )
        shrunk = sums / np.maximum(1, lengths / self.lengths[-1]) ** _LENGTH_POWER
        scores: Doubles = (shrunk - centres) / spreads * [[self.prose], [_ENTROPY_WEIGHT]]
        return scores


def _is_symbol(character: str) -> bool:
    return not (character.isalnum() or character.isspace())


def _best_sums(excess: Doubles, lines: Surprisals) -> Doubles:
    """For each character, the largest sum over a run that ends there, within its line and the window."""
    totals, starts = excess.cumsum(axis=1), (lines.ends - lines.lengths).repeat(lines.lengths)
    lowest = totals - excess
    for step in 2 ** np.arange(_WINDOW.bit_length() - 1):
        np.minimum(lowest, lowest[:, np.maximum(np.arange(len(starts)) - step, starts)], out=lowest)
    sums: Doubles = totals - lowest
    return sums
