"""Rows of training tokens, packed with no padding.

The corpus is dealt into pools that fit in memory. A pool depends only on the seed and its number, so a run can
resume at any step.
"""

import math
from typing import NamedTuple

import numpy as np

from charlm.arrays import Flags, Ids
from charlm.kinds.language.learning.corpus import Corpus
from charlm.kinds.language.learning.plan import LanguagePlan
from charlm.text.tokenizers import EOS, UNK, Tokens
from charlm.training.task import Cursor, Draws

_POOL_TOKENS = 2**21
_FEWEST_STEPS = 32  # in a pool: each row's start cuts a sequence, which should be rare
_BLOCK_TOKENS = {False: 2**12, True: 2**14}  # by carry
_RESETS_UNDER_CARRY = 0.1  # so that the model also meets the start state


class Batch(NamedTuple):
    window: Ids  # [context + T, B]: the inputs, after the ids that their contexts reach back to
    targets: Ids  # [T, B]
    resets: Flags  # [T, B]: where the state is zeroed before the step
    places: Ids  # [T, B]: of the targets, in the corpus


class Batches:
    def __init__(self, prepared: Corpus, plan: LanguagePlan, cursor: Cursor, context: int) -> None:
        self.cursor = cursor
        self._tokens, self._carry, self._plan = prepared.tokens, prepared.facts.carry, plan
        self._context = context
        self._unknown_rates = unknown_rates(prepared).astype(np.float32)
        self._deal()

    def next(self) -> Batch:
        bptt = self._plan.bptt
        if self.cursor.step * bptt >= len(self._resets):
            self.cursor.pool, self.cursor.step = self.cursor.pool + 1, 0
            self._deal()
        start = self.cursor.step * bptt
        self.cursor.step += 1
        ids, steps = self._pool[start : start + self._context + bptt + 1].astype(np.int64), slice(start, start + bptt)
        return Batch(ids[:-1], ids[self._context + 1 :], self._resets[steps], self._places[steps])

    def _deal(self) -> None:
        rows, bptt = self._plan.batch_size, self._plan.bptt
        random = Draws.POOL.generator(self._plan.seed, self.cursor.pool)
        places = self._blocks(max(1, _FEWEST_STEPS * rows * bptt // len(self._tokens)))
        if not self._carry:
            places = places.take(_shuffled_sequences(self._tokens.take(places), random))
        stream = self._tokens.take(places).astype(np.int32)
        stream[(random.random(len(stream), np.float32) < self._unknown_rates.take(stream))] = UNK

        # Rows are consecutive stretches of the stream, which wraps round to fill the last.
        length = math.ceil(len(stream) / (rows * bptt)) * bptt
        shift = random.integers(len(stream))
        size = rows * length + self._context + 1
        stream, places = np.resize(np.roll(stream, shift), size), np.resize(np.roll(places, shift), size)
        self._places = places[self._context + 1 :].reshape(rows, length).T
        windows = np.lib.stride_tricks.sliding_window_view(stream, length + self._context + 1)
        self._pool = np.ascontiguousarray(windows[::length].T)
        self._resets = self._pool[self._context : -1] == EOS
        if self._carry:
            self._resets[self._resets] = random.random(self._resets.sum()) < _RESETS_UNDER_CARRY
        self._resets[0] = True

    def _blocks(self, copies: int) -> Ids:
        """The places of this pool's share of one epoch's shuffled blocks. A small corpus goes in several times."""
        size = _BLOCK_TOKENS[self._carry]
        blocks = max(1, len(self._tokens) // size)
        pools = math.ceil(len(self._tokens) / _POOL_TOKENS)
        epoch, share = divmod(self.cursor.pool, pools)
        order = Draws.EPOCH.generator(self._plan.seed, epoch).permutation(blocks)[share::pools]
        parts = [np.arange(self._edge(block, blocks), self._edge(block + 1, blocks)) for block in order.tolist()]
        return np.concatenate(parts * copies)

    def _edge(self, block: int, blocks: int) -> int:
        """Where a block starts: just after an EOS, if one is near."""
        place = len(self._tokens) * block // blocks
        ends = np.flatnonzero(self._tokens[place : place + _BLOCK_TOKENS[self._carry] // 2] == EOS)
        return place + int(ends[0]) + 1 if block and len(ends) else place


def unknown_rates(prepared: Corpus) -> np.ndarray:
    """How often each id stands in for UNK. Tokens seen once show how often new ones come, as in Good-Turing."""
    if prepared.tokenizer.kind == "sentencepiece":
        return np.zeros(len(prepared.counts))
    floor = min(1e-3, max(2e-5, 1 / len(prepared.tokens)))
    rates = np.where(prepared.counts == 1, 0.5 if prepared.valid else 0.1, floor)
    rates[EOS] = 0
    return rates


def _shuffled_sequences(stream: np.ndarray, random: np.random.Generator) -> Tokens:
    """Indices into `stream`."""
    starts = np.append(0, np.flatnonzero(stream[:-1] == EOS) + 1)
    order = random.permutation(len(starts))
    lengths = np.diff(starts, append=len(stream))[order]
    shifts = starts[order] - (lengths.cumsum() - lengths)
    return np.arange(len(stream), dtype=np.int32) + np.repeat(shifts, lengths).astype(np.int32)
