"""How a translator learns: its loss, its validation and what a run shows."""

import math

import numpy as np
from torch import Tensor

from charlm.arrays import Ids
from charlm.kinds.supervised.dataset import runs
from charlm.kinds.supervised.model import Evaluation, Example
from charlm.kinds.supervised.planner import SupervisedPlan
from charlm.kinds.supervised.train import SupervisedTask, shortened, weighted
from charlm.kinds.translator.config import StoredTranslator
from charlm.kinds.translator.dataset import TranslatorDataset
from charlm.kinds.translator.model import TranslateOptions, Translator, answers_by_source
from charlm.kinds.translator.planner import initialize
from charlm.kinds.translator.torch_network import TrainableTranslator
from charlm.text.tokenizers import EOS, UNK
from charlm.training.distributed import Ranks
from charlm.training.nn.compiled_scan import cross_entropy
from charlm.training.task import Cursor, Validation

_SMOOTHING = 0.03
_UNKNOWN_RATE, _UNKNOWN_RATE_IF_SEEN_ONCE = 0.001, 0.5  # how often a source's token is read as UNK
_VALID_TOKENS = 8000


class TranslatorTask(SupervisedTask):
    initialize = staticmethod(initialize)
    network: TrainableTranslator
    initial: StoredTranslator
    final_cost = 2.0

    def __init__(
        self,
        examples: TranslatorDataset,
        plan: SupervisedPlan,
        stored: StoredTranslator,
        cursor: Cursor,
        ranks: Ranks,
        threads: int,
    ) -> None:
        sources, targets = zip(*examples.train, strict=True)
        self._sources, self._source_lengths = stored.source.encode(sources)
        self._targets, self._target_lengths = stored.target.encode(targets)
        super().__init__(examples, plan, stored, cursor, ranks, threads, self._source_lengths + self._target_lengths)
        self.network, self.blind_loss = TrainableTranslator(stored), math.log(stored.target.tokenizer.size)
        self._source_starts, self._target_starts = (
            each.cumsum() - each for each in (self._source_lengths, self._target_lengths)
        )
        counts = np.bincount(self._sources, minlength=stored.source.tokenizer.size)
        self._unknown_rates = np.where(counts == 1, _UNKNOWN_RATE_IF_SEEN_ONCE, _UNKNOWN_RATE)
        self._unknown_rates[EOS] = 0
        self._mean_length = self._target_lengths.mean()
        answers = list(answers_by_source(examples.valid).items())
        self._valid = dict(answers[:: math.ceil(len(answers) * self._mean_length / _VALID_TOKENS) or 1])

    def batch_loss(self, places: Ids, progress: float) -> Tensor:
        source_lengths, target_lengths = self._source_lengths[places], self._target_lengths[places]
        sources = self._sources[runs(self._source_starts[places], source_lengths)]
        sources[self.random.random(len(sources)) < self._unknown_rates[sources]] = UNK
        targets = self._targets[runs(self._target_starts[places], target_lengths)]
        logits = self.network(sources, source_lengths, targets, target_lengths, self.drop)
        loss = cross_entropy(logits, self.tensor(targets), _SMOOTHING)
        return weighted(loss, target_lengths.mean() / self._mean_length)

    def validate(self, stored: StoredTranslator) -> Validation | None:
        if not self._valid:
            return None
        total, tokens = 0.0, 0
        pairs: list[Example] = [(source, targets[0]) for source, targets in self._valid.items()]
        for start in range(0, len(pairs), 64):
            sources, targets = zip(*pairs[start : start + 64], strict=True)
            ids, lengths = stored.target.encode(targets)
            logits = self.network(*stored.source.encode(sources), ids, lengths, lambda values: values)
            total += len(ids) * float(cross_entropy(logits, self.tensor(ids)))
            tokens += len(ids)
        return Validation(total / tokens, error=self._errors(stored, beam=1).cer)

    def evaluation(self, stored: StoredTranslator) -> Evaluation:
        return self._errors(stored)

    def _errors(self, stored: StoredTranslator, beam: int = TranslateOptions.beam) -> Evaluation:
        model = Translator(stored)
        outputs = [result.text or "" for result in model.translate(list(self._valid), threads=self.threads, beam=beam)]
        return model.errors(outputs, self._valid.values())

    def describe_kind(self) -> dict[str, str]:
        stored = self.initial
        source, target = (f"{side.tokenizer.vocab_size:,} {side.name}" for side in (stored.source, stored.target))
        return {"Tokens": f"from {source} to {target}, {'with' if stored.attention else 'without'} attention"}

    def preview(self, stored: StoredTranslator, count: int) -> list[str]:
        results = Translator(stored).translate(self.previewed(count), beam=1, threads=self.threads)
        return [f"{shortened(result.source)}  →  {shortened(result.text or '?')}" for result in results]
