"""The tagger's network on NumPy, and the search for the best possible tags."""

from collections.abc import Sequence

import numpy as np

from charlm.arrays import Floats, Ids
from charlm.kinds.tagger.config import StoredTagger
from charlm.kinds.tagger.features import features_of
from charlm.kinds.tagger.schemes import legal_moves
from charlm.layers.encoder import Encoder
from charlm.layers.features import FeatureIndex, summed
from charlm.layers.ops import Linear


class TaggerNetwork:
    def __init__(self, stored: StoredTagger) -> None:
        shape, tensors = stored.architecture, stored.tensors
        self._index, self._vectors = FeatureIndex(tensors["feature_keys"]), tensors["features"]
        self.encoder = Encoder(shape.cell, shape.layers, shape.bidirectional, tensors)
        self._output = Linear(tensors["output.weight"], tensors["output.bias"])
        self._search = Search(stored.tagset.states) if stored.tagset.scheme else None

    def inputs(self, sentences: Sequence[Sequence[str]]) -> tuple[Floats, Ids]:
        """A vector for each token, end to end, and the sentences' lengths."""
        features = features_of(sentences)
        vectors = summed(self._vectors, self._index.ids(features.of_words))[features.words]
        vectors += summed(self._vectors, self._index.ids(features.of_tokens))
        return vectors, features.lengths

    def scores(self, sentences: Sequence[Sequence[str]], threads: int) -> Floats:
        """The logits, [tokens, states]."""
        return self._output(self.encoder(*self.inputs(sentences), threads), threads)

    def states(self, sentences: Sequence[Sequence[str]], threads: int) -> list[list[int]]:
        """The likeliest possible states of each sentence. None may be empty."""
        scores = self.scores(sentences, threads)
        ends = np.cumsum([len(sentence) for sentence in sentences])
        starts = np.append(0, ends[:-1])
        flat = (self._search(scores, starts, ends) if self._search else scores.argmax(axis=1)).tolist()
        return [flat[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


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
