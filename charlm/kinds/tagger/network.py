"""The tagger's network on NumPy, the search for the best possible tags, and the probabilities of their spans."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from charlm.arrays import Floats, Ids
from charlm.kinds.tagger.config import USUAL_SPAN_SCALE, StoredTagger
from charlm.kinds.tagger.features import features_of
from charlm.kinds.tagger.schemes import legal_moves
from charlm.layers.encoder import Encoder
from charlm.layers.features import FeatureIndex, summed
from charlm.layers.ops import Linear
from charlm.text.spans import OUTSIDE, letter_and_label

_Logs: TypeAlias = NDArray[np.float64]
_TRIED_SCALES = USUAL_SPAN_SCALE * 1.1 ** np.arange(-12, 12)  # from a third of the usual one to three times it
_SCALE_SPREAD = 0.3  # of the prior on the scale's logarithm, which keeps a few held-out spans from deciding it
_LEAST_PROB = 1e-3  # allows for mistakes in the held-out tags


class TaggerNetwork:
    def __init__(self, stored: StoredTagger) -> None:
        shape, tensors = stored.architecture, stored.tensors
        self._index, self._vectors = FeatureIndex(tensors["feature_keys"]), tensors["features"]
        self.encoder = Encoder(shape.cell, shape.layers, shape.bidirectional, tensors)
        self._output = Linear(tensors["output.weight"], tensors["output.bias"])
        self._search = Search(stored.tagset.states) if stored.tagset.scheme else None
        self._probabilities, self._scale = SpanProbabilities(stored.tagset.states), stored.span_scale

    def inputs(self, sentences: Sequence[Sequence[str]]) -> tuple[Floats, Ids]:
        """A vector for each token, end to end, and the sentences' lengths."""
        features = features_of(sentences)
        vectors = summed(self._vectors, self._index.ids(features.of_words))[features.words]
        vectors += summed(self._vectors, self._index.ids(features.of_tokens))
        return vectors, features.lengths

    def scores(self, sentences: Sequence[Sequence[str]], threads: int) -> Floats:
        """The logits, [tokens, states]."""
        return self._output(self.encoder(*self.inputs(sentences), threads), threads)

    def decode(self, sentences: Sequence[Sequence[str]], threads: int) -> list[tuple[list[int], list[float]]]:
        """For each sentence, of which none may be empty: its likeliest states, and each token's span's probability."""
        scores, lengths, path = self._best(sentences, threads)
        probs = np.zeros(len(path))
        if self._search:
            found = self._probabilities(scores * self._scale, lengths, path)
            for first, last, prob in zip(*self._probabilities.spans_in(path), found, strict=True):
                probs[first : last + 1] = prob
        states, shares, ends = path.tolist(), probs.tolist(), lengths.cumsum().tolist()
        return [(states[start:end], shares[start:end]) for start, end in pairwise([0, *ends])]

    def fitted_scale(self, sentences: Sequence[Sequence[str]], answers: Ids, threads: int) -> float:
        """Temperature scaling: the `span_scale` that best predicts which of the spans found are in `answers`."""
        scores, lengths, path = self._best(sentences, threads)
        firsts, lasts = self._probabilities.spans_in(path)
        errors = np.append(0, np.cumsum(path != answers))
        is_right = errors[lasts + 1] == errors[firsts]

        def loss(scale: float) -> float:
            probs = self._probabilities(scores * scale, lengths, path)
            prior = (np.log(scale / USUAL_SPAN_SCALE) / _SCALE_SPREAD) ** 2 / 2
            return float(prior - np.log(np.where(is_right, probs, 1 - probs) + _LEAST_PROB).sum())

        return round(float(_TRIED_SCALES[np.argmin(list(map(loss, _TRIED_SCALES)))]), 3)

    def _best(self, sentences: Sequence[Sequence[str]], threads: int) -> tuple[Floats, Ids, Ids]:
        """The scores, the sentences' lengths, and the likeliest possible states."""
        scores, lengths = self.scores(sentences, threads), np.array(list(map(len, sentences)))
        ends = lengths.cumsum()
        return scores, lengths, self._search(scores, ends - lengths, ends) if self._search else scores.argmax(axis=1)


class Search:
    """Viterbi's search among the possible sequences of BIOES `states`."""

    def __init__(self, states: Sequence[str]) -> None:
        self._legal = legal_moves(states)
        # Few sets of states can come before a state: the closed ones, or the open ones of its own label.
        sets, places = np.unique(self._legal[:, :-1].T, axis=0, return_inverse=True)
        self._set_before = places.ravel()
        self._barred = np.where(sets, 0.0, -np.inf)

    def __call__(self, scores: Floats, starts: Ids, ends: Ids) -> Ids:
        """The states with the highest sum of `scores` [tokens, states], for each sentence between these bounds."""
        best: Ids = scores.argmax(axis=1)
        # Most sentences' best states are possible as they stand.
        before = np.roll(best, 1)
        before[starts] = -1
        possible = np.logical_and.reduceat(self._legal[before, best], starts) & self._legal[best[ends - 1], -1]
        for start, end in zip(starts[~possible], ends[~possible], strict=True):
            best[start:end] = self._path(scores[start:end])
        return best

    def _path(self, scores: Floats) -> list[int]:
        totals = self._barred[self._set_before, -1] + scores[0]
        origins = []
        for row in scores[1:]:
            moves = self._barred[:, :-1] + totals
            origins.append(moves.argmax(axis=1))
            totals = moves.max(axis=1)[self._set_before] + row
        path = [int(np.where(self._legal[:-1, -1], totals, -np.inf).argmax())]
        for origin in reversed(origins):
            path.append(int(origin[self._set_before[path[-1]]]))
        return path[::-1]


class SpanProbabilities:
    """The forward-backward algorithm over the possible sequences of BIOES `states`.

    A sequence weighs the exponential of its summed scores. A span's probability is the share of the total weight
    that the sequences with exactly that span have.
    """

    def __init__(self, states: Sequence[str]) -> None:
        parts = list(map(letter_and_label, states))
        labels = list(dict.fromkeys(label for letter, label in parts if letter != OUTSIDE))
        columns = {part: column for column, part in enumerate(parts)}
        # A state that the model lacks gets the column -1, which is impossible.
        self._inside = np.array([[columns.get((letter, label), -1) for label in labels] for letter in "BIE"], np.int64)
        self._alone = np.flatnonzero([letter not in "BIE" for letter, _ in parts])
        self._is_first, self._is_last = (np.array([letter in some for letter, _ in parts]) for some in ("BS", "ES"))

    def spans_in(self, path: Ids) -> tuple[Ids, Ids]:
        """The first and the last token of each span in a possible sequence of states."""
        return np.flatnonzero(self._is_first[path]), np.flatnonzero(self._is_last[path])

    def __call__(self, scores: Floats, lengths: Ids, path: Ids) -> NDArray[np.float64]:
        """The probability of each span of `path`, in sentences that lie end to end."""
        firsts, lasts = self.spans_in(path)
        rows = np.arange(len(lengths)).repeat(lengths)[firsts]  # each span's sentence
        starts, ends = lengths.cumsum() - lengths, lengths.cumsum() - 1
        padded = np.pad(scores.astype(np.float64), ((0, 0), (0, 1)), constant_values=-np.inf)
        alone = np.logaddexp.reduce(padded[:, self._alone], axis=1)
        begin, inside, end = padded.T[self._inside]
        # Read backwards, a span opens with E and closes with B.
        forward = _closed_sums(alone, begin, inside, end, starts, lengths, 1)
        backward = _closed_sums(alone, end, inside, begin, ends, lengths, -1)
        on_path = padded[np.arange(len(path)), path]
        own = np.array([on_path[first : last + 1].sum() for first, last in zip(firsts, lasts, strict=True)])
        with_span = forward[firsts - starts[rows], rows] + own + backward[ends[rows] - lasts, rows]
        probs: NDArray[np.float64] = np.exp(np.minimum(with_span - forward[lengths[rows], rows], 0))
        return probs


def _closed_sums(
    alone: _Logs, opening: _Logs, inside: _Logs, closing: _Logs, origins: Ids, lengths: Ids, step: int
) -> _Logs:
    """[n, sentences]: the log of the weight of all ways to tag n tokens, from each origin on, with no span left open.

    `alone` [tokens] is for a token that is outside, or a whole span. The other scores are [labels, tokens].
    """
    closed = np.zeros((lengths.max() + 1, len(lengths)))
    rows, opened = np.arange(len(lengths)), np.full((len(opening), len(lengths)), -np.inf)
    for count in range(len(closed) - 1):
        goes_on = lengths[rows] > count
        rows, opened = rows[goes_on], opened[:, goes_on]
        at, before = origins[rows] + step * count, closed[count, rows]
        closed[count + 1, rows] = np.logaddexp(before + alone[at], np.logaddexp.reduce(opened + closing[:, at]))
        opened = np.logaddexp(before + opening[:, at], opened + inside[:, at])
    return closed
