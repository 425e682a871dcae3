"""Rows of training tokens, packed with no padding.

The corpus is shuffled in pools that fit in memory. A pool depends only on the seed and its number, so a run can
resume at any step.
"""

import math
from typing import NamedTuple

import numpy as np

from charlm.arrays import Flags, Ids
from charlm.kinds.language.config import Architecture, LanguagePlan
from charlm.kinds.language.dataset import LanguageDataset
from charlm.layers.counts_reference import Text
from charlm.layers.inputs import reach_since
from charlm.text.tokenizers import EOS, UNK, Tokens
from charlm.training.task import Cursor, RandomStream

_POOL_TOKENS = 2**21
_FEWEST_STEPS = 32  # in a pool: each row's start cuts a sequence, which should be rare
_BLOCK_TOKENS = {False: 2**12, True: 2**14}  # by carry
_MOST_NOISED_TOKENS = 2**22  # a larger corpus is read too few times to be memorised
_RARE_PAIR, _MOST_NOISE, _NOISE_RATE = 3, 0.01, 0.75
_RESETS_UNDER_CARRY = 0.1  # so that the model also meets the start state


class Batch(NamedTuple):
    """Arrays [T, B], but for `text`."""

    ids: Ids
    targets: Ids
    resets: Flags  # where the state is zeroed before the step
    places: Ids  # of the targets, in the corpus
    text: Text  # the whole pool, row after row
    ends: Ids  # in `text`: the place after each input
    reach: Ids  # how many tokens before that its context has


class TokenBatches:
    def __init__(self, corpus: LanguageDataset, plan: LanguagePlan, cursor: Cursor, shape: Architecture) -> None:
        self.cursor = cursor
        self._tokens, self._carry, self._plan = corpus.tokens, corpus.facts.carry, plan
        self._withheld = corpus.repeats.withheld_places
        self._lead = shape.old_tables.lookback if shape.old_tables else 0  # tokens kept before each row's start
        self._recent = shape.recent
        self._unknown_rates = unknown_rates(corpus).astype(np.float32)
        self._is_odd = _in_rare_pairs(corpus) if shape.index_optional else None
        self._deal()

    def next(self) -> Batch:
        bptt = self._plan.bptt
        if self.cursor.step * bptt >= len(self._resets):
            self.cursor.pool, self.cursor.step = self.cursor.pool + 1, 0
            self._deal()
        rows, length = self._pool.shape
        steps, first = (
            slice(self.cursor.step * bptt, (self.cursor.step + 1) * bptt),
            self._lead + self.cursor.step * bptt,
        )
        self.cursor.step += 1
        ids = self._pool[:, first : first + bptt + 1].T.astype(np.int64, "C")
        ends = first + 1 + np.arange(bptt)[:, None] + length * np.arange(rows)
        return Batch(
            ids[:-1], ids[1:], self._resets[steps], self._places[steps], self._pool.ravel(), ends, self._reach[steps]
        )

    def rows_without_index(self) -> Flags:
        """[B]: the last batch's rows with the index masked. They seldom change, because a row's state carries over."""
        phase = self.cursor.pool + self.cursor.step // _FEWEST_STEPS
        share = self._plan.index_dropout
        rows: Flags = np.diff(np.floor(share * (phase + np.arange(self._plan.batch_size + 1)))) > 0
        return rows

    def _deal(self) -> None:
        rows, bptt = self._plan.batch_size, self._plan.bptt
        random = RandomStream.POOL.generator(self._plan.seed, self.cursor.pool)
        places = self._blocks(max(1, _FEWEST_STEPS * rows * bptt // len(self._tokens)))
        if len(self._withheld) and (usable := self._withheld.searchsorted(places, "right") % 2 == 0).any():
            places = places[usable]
        if not self._carry:
            places = places.take(_shuffled_sequences(self._tokens.take(places), random))
        stream = self._tokens.take(places)
        if self._is_odd is not None:
            odd = np.flatnonzero(self._is_odd.take(places))
            odd = odd[random.random(len(odd)) < _NOISE_RATE]
            stream[odd] = random.permutation(stream[odd])
        stream[(random.random(len(stream), np.float32) < self._unknown_rates.take(stream))] = UNK

        # Rows are consecutive stretches of the stream, which wraps round to fill the last.
        length = math.ceil(len(stream) / (rows * bptt)) * bptt
        shift = random.integers(len(stream))
        size = rows * length + self._lead + 1
        stream, places = np.resize(np.roll(stream, shift), size), np.resize(np.roll(places, shift), size)
        self._places = places[self._lead + 1 :].reshape(rows, length).T
        self._pool = np.lib.stride_tricks.sliding_window_view(stream, length + self._lead + 1)[::length].copy()
        self._resets = openings = np.ascontiguousarray(self._pool[:, self._lead : -1].T == EOS)
        if self._carry:
            draws, openings = random.random(self._resets.sum()), self._resets.copy()
            # The cache is reset less often than the state, or it would seldom be as full as at inference.
            openings[openings] = draws < min(_RESETS_UNDER_CARRY, len(stream) / max(len(draws) * 4 * self._recent, 1))
            self._resets[self._resets] = draws < _RESETS_UNDER_CARRY
        self._resets[0] = openings[0] = True
        self._reach = reach_since(openings, np.zeros(rows, np.int64))

    def _blocks(self, copies: int) -> Ids:
        """The places of this pool's share of one epoch's shuffled blocks. A small corpus goes in several times."""
        size = _BLOCK_TOKENS[self._carry]
        blocks = max(1, len(self._tokens) // size)
        pools = math.ceil(len(self._tokens) / _POOL_TOKENS)
        epoch, share = divmod(self.cursor.pool, pools)
        order = RandomStream.EPOCH.generator(self._plan.seed, epoch).permutation(blocks)[share::pools]
        parts = [np.arange(self._edge(block, blocks), self._edge(block + 1, blocks)) for block in order.tolist()]
        return np.concatenate(parts * copies)

    def _edge(self, block: int, blocks: int) -> int:
        """Where a block starts: just after an EOS, if one is near."""
        place = len(self._tokens) * block // blocks
        ends = np.flatnonzero(self._tokens[place : place + _BLOCK_TOKENS[self._carry] // 2] == EOS)
        return place + int(ends[0]) + 1 if block and len(ends) else place


def unknown_rates(corpus: LanguageDataset) -> np.ndarray:
    """How often training replaces each id by UNK. As in Good-Turing, the rarest tokens stand for unseen ones."""
    if corpus.tokenizer.has_bytes:
        return np.zeros(len(corpus.counts))
    floor = min(1e-3, max(2e-5, 1 / len(corpus.tokens)))
    is_rarest = corpus.counts == corpus.tokenizer.min_sequences
    rates = np.where(is_rarest, 0.5 if corpus.valid else 0.1, floor)
    rates[EOS] = 0
    return rates


def _in_rare_pairs(corpus: LanguageDataset) -> Flags | None:
    """Where a character follows another as it hardly ever does, as in a password or a key.

    Training shuffles these among themselves, so the model learns that odd characters come, but not which.
    """
    tokens, tokenizer = corpus.tokens, corpus.tokenizer
    if len(tokens) > _MOST_NOISED_TOKENS or not corpus.valid:
        return None
    pairs = np.roll(tokens, 1).astype(np.int64) * tokenizer.size + tokens
    _, inverse, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    is_character = np.array([len(piece.decode(errors="replace")) == 1 for piece in tokenizer.pieces])[tokens]
    counts = np.where(is_character & np.roll(is_character, 1), counts[inverse], _RARE_PAIR + 1)
    # In a large script or a tiny corpus, rare pairs are ordinary text.
    choices = (counts <= most for most in range(_RARE_PAIR, 0, -1))
    return next((is_odd for is_odd in choices if is_odd.mean() <= _MOST_NOISE), None)


def _shuffled_sequences(stream: np.ndarray, random: np.random.Generator) -> Tokens:
    """Indices into `stream`."""
    starts = np.append(0, np.flatnonzero(stream[:-1] == EOS) + 1)
    order = random.permutation(len(starts))
    lengths = np.diff(starts, append=len(stream))[order]
    shifts = starts[order] - (lengths.cumsum() - lengths)
    return np.arange(len(stream), dtype=np.int32) + np.repeat(shifts, lengths).astype(np.int32)
