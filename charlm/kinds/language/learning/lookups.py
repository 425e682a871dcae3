"""A training batch's rows in the tables of n-gram and recall vectors."""

import numpy as np

from charlm.arrays import Ids, Tensors
from charlm.kinds.language.architecture import Architecture
from charlm.kinds.language.learning.batches import Batch
from charlm.kinds.language.learning.corpus import Corpus
from charlm.kinds.language.learning.plan import LanguagePlan
from charlm.kinds.language.learning.recall_table import unseen_hits
from charlm.layers.counts.ngrams import NgramIndex, recent_part
from charlm.layers.counts.recall import Clues, RecallTable, clue_rows, clues_of


class Lookups:
    def __init__(self, plan: LanguagePlan, architecture: Architecture, tensors: Tensors, prepared: Corpus) -> None:
        self._plan = plan
        self._ngrams = self._recall = None
        if architecture.ngram_orders:
            self._ngrams = NgramIndex(architecture.ngram_orders, tensors["ngram_keys"], architecture.ngram_slots)
        if architecture.recall_orders:
            self._recall = RecallTable(architecture.recall_orders, tensors["recall_entries"])
            self._unseen_hits = unseen_hits(prepared.tokens, architecture.recall_orders, prepared.facts.carry)

    def find(self, batch: Batch, random: np.random.Generator) -> tuple[dict[str, Ids], Clues | None]:
        """Each table's rows [R, T, B], and any clues."""
        plan, rows, clues = self._plan, {}, None
        if ngrams := self._ngrams:
            kept = random.random((len(ngrams.orders), plan.bptt, plan.batch_size), np.float32) >= plan.ngram_dropout
            rows["ngram"] = ngrams.rows(recent_part(batch.window, plan.bptt, ngrams.orders)) * kept
        if recall := self._recall:
            hits = self._unseen_hits.take(batch.places, axis=0, mode="clip").transpose(2, 0, 1).astype(np.int64, "C")
            # The table has not counted the rest of a long corpus, so there it can simply be asked.
            if (uncounted := batch.places >= len(self._unseen_hits)).any():
                asked = recall.hits(recent_part(batch.window, plan.bptt, recall.orders))
                hits = np.where(uncounted, asked, hits)
            clues = clues_of(hits)
            rows["recall"] = np.vstack([clues.rows, clues.guess[None] + clue_rows(recall.orders)])
        return rows, clues
