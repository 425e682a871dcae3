"""Resuming or fine-tuning a model that has the tables. Their entries are fixed, but their vectors go on learning."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from charlm.arrays import Ids, Tensors
from charlm.format1.tables import GRADES, HITS, TableShape, clue_rows, clues_of, keys_of, tags_of
from charlm.layers.counts_reference import Text
from charlm.storage.stored_model import checking
from charlm.text.tokenizers import EOS
from charlm.training.nn.tables import SparseTable

COUNTED_TOKENS = 2**21  # from the corpus's start
_CARRIED_BLOCKS = 32
_TOKENS = HITS // GRADES
_COUNT_STEPS, _SHARE_STEPS = (1, 2, 4, 8, 24), (0.25, 0.5, 0.75, 0.9999)


class TableRates(NamedTuple):
    ngram_lr: float
    ngram_dropout: float
    recall_lr: float
    table_decay: float  # in one step at the peak rate

    @classmethod
    def of_run(cls, training: Mapping[str, Any], lr: float) -> "TableRates":
        """A run that an earlier release began has them in its training record. Any other derives them from `lr`."""
        usual = cls(5 * lr, training.get("asked", {}).get("dropout", 0.3), lr / 2, 0.0)
        rates = cls(*(training.get(name, rate) for name, rate in usual._asdict().items()))
        with checking(Path("The resume file")):
            if not all(0 <= float(rate) == rate for rate in rates) or rates.ngram_dropout >= 1:
                raise ValueError("the tables' learning rates are invalid")
        return rates


class _Batch(Protocol):
    """What the tables read of a language model's `Batch`."""

    @property
    def text(self) -> Text: ...
    @property
    def ends(self) -> Ids: ...
    @property
    def places(self) -> Ids: ...
    @property
    def targets(self) -> Ids: ...


class TrainableTables(nn.Module):
    """`counted` is the training text, if the recall table was built from it."""

    def __init__(
        self, shape: TableShape, tensors: Tensors, rates: TableRates, counted: Text | None, carry: bool
    ) -> None:
        super().__init__()
        self._tables, self._ngram_dropout = shape.load(tensors), rates.ngram_dropout
        self._unseen_hits = None
        if shape.ngram_orders:
            self.ngram_vectors = SparseTable(shape.ngram_rows, shape.embedding, rates.ngram_lr, rates.table_decay)
        if shape.recall_orders:
            self._clue_rows = clue_rows(shape.recall_orders)
            self.recall_bias = nn.Parameter(torch.empty(self._clue_rows))
            rows = self._clue_rows + shape.vocabulary
            self.recall_vectors = SparseTable(rows, shape.embedding, rates.recall_lr, rates.table_decay)
            self.recall_vectors.decayed_rows = slice(self._clue_rows, None)
            if counted is not None:
                self._unseen_hits = unseen_hits(counted, shape.recall_orders, carry)

    def forward(
        self, batch: _Batch, random: np.random.Generator, own: slice, device: torch.device
    ) -> tuple[Tensor, tuple[Tensor, Tensor] | None, Ids]:
        """For the rows `own`: the vectors to add, and any guesses with their boosts. Then all rows' wrong guesses."""

        def bags(rows: Ids) -> Tensor:
            return torch.from_numpy(np.ascontiguousarray(rows[..., own].reshape(len(rows), -1).T)).to(device)

        tables, sums, guesses, wrong = self._tables, [], None, np.empty(0, np.int64)
        if tables.ngram_orders:
            rows = tables.ngram_rows(batch.text, batch.ends)
            sums.append(self.ngram_vectors(bags(rows * (random.random(rows.shape, np.float32) >= self._ngram_dropout))))
        if tables.recall_orders:
            hits = tables.hits(batch.text, batch.ends)
            if self._unseen_hits is not None:
                unseen = self._unseen_hits.take(batch.places, axis=0, mode="clip").transpose(2, 0, 1)
                hits = np.where(batch.places < len(self._unseen_hits), unseen, hits)
            clues, guess = clues_of(hits)
            sums.append(self.recall_vectors(bags(np.vstack([clues, guess[None] + self._clue_rows]))))
            guesses = bags(guess[None])[:, 0], self.recall_bias[bags(clues)].sum(dim=1)
            wrong = guess[guess != batch.targets]
        return sum(sums[1:], sums[0]), guesses, wrong


class _ContextCounts(NamedTuple):
    """For each distinct context, in order. A rank is a count times `_TOKENS`, plus the token that has that count."""

    tags: Ids
    totals: Ids
    first: Ids
    second: Ids


def unseen_hits(tokens: Text, orders: Sequence[int], carry: bool) -> NDArray[np.int32]:
    """Hits [tokens, orders], each counted without its own sequence or, under carry, its own block of text.

    These leave-one-out hits prevent leakage, so the network learns how far to trust the table on new text.
    """
    tokens = tokens[:COUNTED_TOKENS]
    starts = np.arange(len(tokens)) % (len(tokens) // _CARRIED_BLOCKS + 1) == 0
    if not carry:
        starts[1:] |= tokens[:-1] == EOS
    blocks, hits = starts.cumsum(dtype=np.int32), np.empty((len(orders), len(tokens)), np.int32)
    for row, (tags, targets) in zip(hits, _contexts(tokens, orders), strict=True):
        tally = _tally(tags, targets)
        places = np.sort(tags + np.arange(len(tokens))) % HITS
        context = np.repeat(np.arange(len(tally.totals)), tally.totals)
        # A run is one context's places within one block.
        runs = np.flatnonzero(_changes(context) | _changes(blocks[places]))
        lengths, targets, context = np.diff(runs, append=len(places)), tokens[places], context[runs]
        first, second = (
            ranks - _TOKENS * np.add.reduceat(targets == np.repeat(ranks % _TOKENS, lengths), runs, dtype=np.int64)
            for ranks in (tally.first[context], tally.second[context])
        )
        row[places] = np.repeat(_hits(np.maximum(first, second), tally.totals[context] - lengths), lengths)
    return np.ascontiguousarray(hits.T)


def _contexts(tokens: Text, orders: Sequence[int]) -> Iterator[tuple[Ids, Ids]]:
    """For each order, the tag of the context before each token, and the tokens."""
    targets = tokens[:COUNTED_TOKENS].astype(np.int64)
    for keys in keys_of(np.append(np.full(orders[-1], EOS), targets), orders[-1] + np.arange(len(targets)), orders):
        yield tags_of(keys), targets


def _tally(tags: Ids, targets: Ids) -> _ContextCounts:
    pairs, counts = np.unique(tags + targets, return_counts=True)
    targets = pairs & (HITS - 1)
    tags, ranks = pairs - targets, counts * _TOKENS + targets
    starts = np.flatnonzero(_changes(tags))
    first = np.maximum.reduceat(ranks, starts)
    ranks[ranks == np.repeat(first, np.diff(starts, append=len(ranks)))] = 0
    return _ContextCounts(tags[starts], np.add.reduceat(counts, starts), first, np.maximum.reduceat(ranks, starts))


def _hits(ranks: Ids, totals: Ids) -> Ids:
    """The grade says how often the context was seen, and how often this token followed it."""
    counts = ranks // _TOKENS
    shares = counts.astype(np.float32) / np.maximum(totals, 1).astype(np.float32)
    grades = np.ones(len(ranks), np.uint8)
    for step in _COUNT_STEPS:
        grades += (totals > step) * np.uint8(len(_SHARE_STEPS) + 1)
    for share in _SHARE_STEPS:
        grades += shares > share
    return np.where(counts > 0, (ranks & (_TOKENS - 1)) * GRADES + grades, 0)


def _changes(values: NDArray[np.integer]) -> NDArray[np.bool_]:
    return np.append(True, values[1:] != values[:-1])
