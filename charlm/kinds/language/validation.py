"""Validation: the loss on held-out text, computed by the same code as `charlm score`."""

import math
from bisect import bisect_right
from collections import defaultdict
from dataclasses import replace

import numpy as np

from charlm.kinds.language.config import StoredLanguageModel
from charlm.kinds.language.dataset import LanguageDataset
from charlm.kinds.language.likelihood import separate_log_probs
from charlm.kinds.language.network import LanguageNetwork
from charlm.kinds.language.results import Perplexity
from charlm.kinds.language.runtime import Runtime
from charlm.kinds.language.scoring import total_score
from charlm.text.tokenizers import Tokens
from charlm.training.task import Validation

_QUICK_TOKENS = 16_384
_STRETCHES = 16
_CALIBRATING_STRIDE = 4  # fitting one temperature needs only part of the sample
_TRIED_SCALES, _LEAST_SCALE, _MOST_SCALE = (0.9, 1.15, 1.4), 0.7, 1.8
_STATE_READERS = ("output_weight", "projection_weight", "projection_bias", "gain_weight")
_SUMMED = ("log_prob", "unknown_log_prob", "unknown", "sequences", "tokens", "characters")
_FREQUENT_LINES, _LEAST_FREQUENT_SHARE = 512, 0.05
_Samples = list[tuple[list[Tokens], str | None]]  # rows of tokens, by label


class Validator:
    """`quick` compares a run's checkpoints on a bounded sample, and `exact` scores the best on all the text."""

    def __init__(self, corpus: LanguageDataset, threads: int) -> None:
        self._corpus, self._threads = corpus, threads
        tokenizer, texts, carry = corpus.tokenizer, corpus.valid_texts, corpus.facts.carry
        encoded = tokenizer.encode(texts)
        self._spelling = sum(map(tokenizer.spelling_log_prob, encoded.unknown)) / len(encoded.ids)
        self._tokens_per_character = len(encoded.ids) / sum(len(text) + 1 for text in texts)
        self._samples: _Samples = []
        for batch in corpus.valid:
            part = tokenizer.encode(batch.texts)
            self._samples.append((_rows(part.ids, part.ends, carry, len(part.ids) / len(encoded.ids)), batch.label))
        self._frequent_share, self._frequent = _frequent_lines(corpus)
        # One unbroken stream cannot be batched, which makes it several times slower.
        unbatched = carry or len(texts) < _STRETCHES
        self.quick_tokens = sum(len(row) for rows, _ in self._samples for row in rows)
        self.exact_tokens = len(encoded.ids) * (2.5 if unbatched else 1)  # that would take as long in batches

    def quick(self, stored: StoredLanguageModel) -> Validation:
        loss = self._loss(stored, self._samples)
        bits = (loss - self._spelling) * self._tokens_per_character / math.log(2)
        return Validation(loss, bits, self._with_frequent(loss, stored) if self._frequent else None)

    def _with_frequent(self, loss: float, stored: StoredLanguageModel, stride: int = 1) -> float:
        """Mix in the loss on frequent training lines, which are never held out but do recur in new text."""
        if not self._frequent:
            return loss
        return loss + self._frequent_share * (self._loss(stored, self._frequent, stride) - loss)

    def calibrated(self, stored: StoredLanguageModel) -> StoredLanguageModel:
        """Temperature scaling: the model with its logits scaled to minimise the validation loss.

        Averaged weights give under-confident predictions. The loss is convex in the scale, and close to a parabola.
        """
        tried, stride = (_scaled(stored, scale) for scale in _TRIED_SCALES), _CALIBRATING_STRIDE
        losses = [self._with_frequent(self._loss(each, self._samples, stride), each, stride) for each in tried]
        if not np.isfinite(losses).all():
            return stored
        parabola, scales = np.polyfit(_TRIED_SCALES, losses, 2), np.arange(_LEAST_SCALE, _MOST_SCALE, 0.01)
        return _scaled(stored, scales[np.polyval(parabola, scales).argmin()])

    def _loss(self, stored: StoredLanguageModel, samples: _Samples, stride: int = 1) -> float:
        network = LanguageNetwork(stored.architecture, stored.tensors)
        runtime, log_probs = Runtime(stored, network), []
        for rows, label in samples:
            ids, ends = np.concatenate(rows[::stride]), np.cumsum([len(row) for row in rows[::stride]])
            origin = runtime.start(label).predict(network)
            log_probs.append(separate_log_probs(network, origin, ids, ends, range(len(ends)), self._threads))
        return -float(np.concatenate(log_probs).mean(dtype=np.float64))

    def exact(self, stored: StoredLanguageModel) -> Perplexity:
        """The score of all the validation text, conditioned on its labels."""
        runtime, facts = Runtime(stored, LanguageNetwork(stored.architecture, stored.tensors)), self._corpus.facts
        total = Perplexity()
        for texts, label in self._corpus.valid:
            part = total_score(runtime, [texts], facts.unit, facts.carry, label, self._threads)
            for name in _SUMMED:
                setattr(total, name, getattr(total, name) + getattr(part, name))
        return total


def _frequent_lines(corpus: LanguageDataset) -> tuple[float, _Samples]:
    """The frequent lines' share of the corpus, and a sample of them."""
    edges, lines = corpus.repeats.corpus.edges, np.flatnonzero(corpus.repeats.frequent)
    if (share := float(np.diff(edges)[lines].sum() / edges[-1])) < _LEAST_FREQUENT_SHARE or corpus.kept_valid:
        return 0.0, []
    rows: dict[str | None, list[Tokens]] = defaultdict(list)
    ends, labels = zip(*corpus.label_runs, strict=True) if corpus.label_runs else ((edges[-1],), (None,))
    stride = math.ceil(max(len(lines) / _FREQUENT_LINES, share * edges[-1] / _QUICK_TOKENS))
    for line in lines[::stride].tolist():
        rows[labels[bisect_right(ends, edges[line])]].append(
            corpus.tokens[edges[line] : edges[line + 1]].astype(np.int32)
        )
    return share, [(each, label) for label, each in rows.items()]


def _scaled(stored: StoredLanguageModel, scale: float) -> StoredLanguageModel:
    """Multiply the weights from the state to the logits by `scale`, and round them to float16 as the file does."""
    names = stored.tensors.keys() & _STATE_READERS
    scaled = {name: (stored.tensors[name] * scale).astype(np.float16).astype(np.float32) for name in names}
    return replace(stored, tensors={**stored.tensors, **scaled})


def _rows(ids: Tokens, ends: np.ndarray, carry: bool, share: float) -> list[Tokens]:
    """Segments from all over the text, each scored from the start state. They are `share` of the sample."""
    rows, stretches = [ids] if carry else np.split(ids, ends[:-1]), math.ceil(share * _STRETCHES)
    if len(rows) < stretches:
        cuts = stretches // len(rows)
        rows = [part for row in rows for part in np.array_split(row, min(cuts, len(row) // 256 + 1))]
    else:
        rows = rows[:: math.ceil(len(ids) / (share * _QUICK_TOKENS))]
    return [row[: _QUICK_TOKENS // _STRETCHES] for row in rows]
