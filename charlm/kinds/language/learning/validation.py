"""Measuring weights on the held-out text, with the same code that scores for users."""

import math

import numpy as np

from charlm.kinds.language.learning.corpus import Corpus
from charlm.kinds.language.likelihood import separate_log_probs
from charlm.kinds.language.modelfile import ModelParts
from charlm.kinds.language.network import Network
from charlm.kinds.language.results import Perplexity
from charlm.kinds.language.scoring import total_score
from charlm.text.tokenizers import Tokens

_QUICK_TOKENS = 16_384
_STRETCHES = 16


class Validator:
    """`quick` ranks a run's weights on a bounded sample, and `exact` gives the figures for the chosen ones."""

    def __init__(self, prepared: Corpus, threads: int) -> None:
        self._prepared, self._threads = prepared, threads
        tokenizer = prepared.tokenizer
        encoded = tokenizer.encode(prepared.valid)
        self._spelling = sum(map(tokenizer.spelling_log_prob, encoded.unknown)) / len(encoded.ids)
        self._tokens_per_character = len(encoded.ids) / sum(len(text) + 1 for text in prepared.valid)
        rows = _rows(encoded.ids, encoded.ends, prepared.facts.carry)
        self._ids, self._ends = np.concatenate(rows), np.cumsum([len(row) for row in rows])
        # One unbroken stream cannot be batched, which makes it several times slower.
        unbatched = prepared.facts.carry or len(prepared.valid) < _STRETCHES
        self.exact_cost = len(encoded.ids) / len(self._ids) * (2.5 if unbatched else 1)

    def quick(self, parts: ModelParts) -> tuple[float, float]:
        """Nats for each token, and bits for each character."""
        network = Network(parts.architecture, parts.tensors)
        with np.errstate(all="ignore"):  # diverged weights are the caller's to notice
            log_probs = separate_log_probs(network, self._ids, self._ends, range(len(self._ends)), self._threads)
            loss = -float(log_probs.mean(dtype=np.float64))
        return loss, (loss - self._spelling) * self._tokens_per_character / math.log(2)

    def exact(self, parts: ModelParts) -> Perplexity:
        network, prepared = Network(parts.architecture, parts.tensors), self._prepared
        return total_score(network, parts.tokenizer, [prepared.valid], prepared.facts.carry, self._threads)


def _rows(ids: Tokens, ends: np.ndarray, carry: bool) -> list[Tokens]:
    """Stretches from all over the text, each to be scored from the start state."""
    rows = [ids] if carry else np.split(ids, ends[:-1])
    if len(rows) < _STRETCHES:
        cuts = _STRETCHES // len(rows)
        rows = [part for row in rows for part in np.array_split(row, min(cuts, len(row) // 256 + 1))]
    else:
        rows = rows[:: math.ceil(len(ids) / _QUICK_TOKENS)]
    return [row[: _QUICK_TOKENS // _STRETCHES] for row in rows]
