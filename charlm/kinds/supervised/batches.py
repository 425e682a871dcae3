"""The order of training: batches of examples of like length, which follow from the seed and the cursor alone."""

import math

import numpy as np

from charlm.arrays import Flags, Ids
from charlm.training.task import Cursor, Draws

_SORTED_BATCHES = 16  # more would save little padding, and make a batch's examples too alike


class Batches:
    """Every batch is full, so the last one of an epoch repeats a few examples."""

    def __init__(self, lengths: Ids, batch_size: int, seed: int, cursor: Cursor) -> None:
        self._lengths, self._batch_size, self._seed, self._cursor = lengths, batch_size, seed, cursor
        self._epoch = self._shuffled()

    def next(self) -> Ids:
        """The places of the next batch's examples, from the shortest up."""
        cursor = self._cursor
        if cursor.step >= len(self._epoch):
            cursor.pool, cursor.step = cursor.pool + 1, 0
            self._epoch = self._shuffled()
        cursor.step += 1
        batch: Ids = self._epoch[cursor.step - 1]
        return batch

    def _shuffled(self) -> Ids:
        random, size = Draws.EPOCH.generator(self._seed, self._cursor.pool), self._batch_size
        order = np.resize(random.permutation(len(self._lengths)), math.ceil(len(self._lengths) / size) * size)
        pools = np.arange(len(order)) // (_SORTED_BATCHES * size)
        return random.permutation(order[np.lexsort((self._lengths[order], pools))].reshape(-1, size))


def runs(starts: Ids, lengths: Ids) -> Ids:
    """The places in runs that have these starts and lengths, end to end."""
    places: Ids = np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
    return places


def grid(lengths: Ids) -> tuple[Ids, Flags]:
    """For sequences that lie end to end: their places, each row filled up with its last, and which are no filling."""
    steps = np.arange(lengths.max())
    return (lengths.cumsum() - lengths)[:, None] + np.minimum(steps, lengths[:, None] - 1), steps < lengths[:, None]
