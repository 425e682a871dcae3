"""A classifier's training texts as batches of features, in bounded memory."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from charlm.arrays import Ids
from charlm.kinds.classifier.features import WINDOW, Bags, Seen, Vocabulary
from charlm.kinds.supervised.batches import runs
from charlm.kinds.supervised.model import in_runs

_RUN_CHARACTERS = 2**18
_CACHED_CHARACTERS = 2**22  # features take about 40 bytes for each character
_SAMPLED_CHARACTERS = 2**24  # enough to find and weigh as many features as a file has room for


class TrainingTexts:
    """The features of a small corpus are worked out once, and those of a large one for each batch."""

    def __init__(self, texts: Sequence[str], vocabulary: Vocabulary) -> None:
        self._texts, self._vocabulary = texts, vocabulary
        self._sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        self._cache: Seen | None = None
        if self._sizes.sum() <= _CACHED_CHARACTERS:
            self._cache = seen = Seen.joined(map(vocabulary.read_whole, in_text_runs(texts)))
            self._token_bounds, self._text_bounds = _bounds(seen.lengths), _bounds(seen.by_text.sizes)
            self._vector_bounds = _bounds(seen.by_token.sizes)[self._token_bounds]
            tokens = seen.lengths
        else:
            sample = [text[:1000] for text in texts[:: len(texts) // 200 + 1]]
            tokens = np.ceil(self._sizes * (vocabulary.read(sample).lengths.sum() / sum(map(len, sample))))
        # The tokens that the recurrent network reads of each text, which for a large corpus are estimates.
        self.lengths: Ids = _in_one_window(tokens, self._sizes)

    def batch(self, places: Ids, random: np.random.Generator) -> Seen:
        """The linear model gets all of a long text, and the recurrent network one window from a random place in it."""
        seen = self._whole(places)
        lengths = _in_one_window(seen.lengths, self._sizes[places])
        if (lengths == seen.lengths).all():
            return seen
        kept = runs(_bounds(seen.lengths)[:-1] + random.integers(seen.lengths - lengths + 1), lengths)
        rows, sizes = seen.by_token
        return Seen(lengths, Bags(rows[runs(_bounds(sizes)[kept], sizes[kept])], sizes[kept]), seen.by_text)

    def sampled_bags(self) -> Iterator[tuple[Ids, Bags]]:
        """The places of texts from all over the corpus, and their features."""
        for run in in_runs(even_sample(self._texts), _RUN_CHARACTERS, lambda place: len(self._texts[place])):
            yield np.array(run), self._whole(np.array(run)).by_text

    def _whole(self, places: Ids) -> Seen:
        if (seen := self._cache) is None:
            seen = self._vocabulary.read_whole([self._texts[place] for place in places.tolist()])
            return Seen(seen.lengths, *(Bags(rows.astype(np.int64), sizes) for rows, sizes in seen[1:]))
        by_token = Bags(
            _slices(seen.by_token.rows, self._vector_bounds, places),
            _slices(seen.by_token.sizes, self._token_bounds, places),
        )
        by_text = Bags(_slices(seen.by_text.rows, self._text_bounds, places), seen.by_text.sizes[places])
        return Seen(seen.lengths[places], by_token, by_text)


def even_sample(texts: Sequence[str]) -> list[int]:
    """The places of all the texts or, in a large corpus, of a random part. Every nth could be all of one label."""
    wanted = math.ceil(len(texts) * _SAMPLED_CHARACTERS / sum(map(len, texts)))
    places: list[int] = np.sort(np.random.default_rng(0).permutation(len(texts))[: max(wanted, 2)]).tolist()
    return places


def in_text_runs(texts: Iterable[str]) -> Iterator[list[str]]:
    return in_runs(texts, _RUN_CHARACTERS)


def _in_one_window(tokens: Any, characters: Ids) -> Ids:
    lengths: Ids = np.ceil(tokens * np.minimum(1, WINDOW / characters)).astype(np.int64)
    return lengths


def _bounds(sizes: Ids) -> Ids:
    return np.append(0, sizes.cumsum())


def _slices(values: Any, bounds: Ids, places: Ids) -> Ids:
    """The values of the texts at `places`, end to end. Text n has those from `bounds[n]` to `bounds[n + 1]`."""
    pairs = zip(bounds[places].tolist(), bounds[places + 1].tolist(), strict=True)
    return np.concatenate([values[start:end] for start, end in pairs], dtype=np.int64)
