"""The translator's network on torch, and how it learns."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from charlm.arrays import Ids
from charlm.kinds.supervised.batches import grid, runs
from charlm.kinds.supervised.evaluation import Evaluation, Example
from charlm.kinds.supervised.examples import SupervisedPlan
from charlm.kinds.supervised.task import SupervisedTask, shortened, weighted
from charlm.kinds.translator.examples import Pairs
from charlm.kinds.translator.model import Translator, answers_by_source
from charlm.kinds.translator.parts import TranslatorParts
from charlm.text.tokenizers import EOS, UNK
from charlm.training.nn.compiled_scan import cross_entropy, linear, look_up
from charlm.training.nn.encoder import TrainableEncoder
from charlm.training.nn.recurrent import RecurrentStack
from charlm.training.processes import Ranks
from charlm.training.task import Cursor, Validation

_SMOOTHING = 0.03
_UNKNOWN_RATE, _UNKNOWN_RATE_IF_SEEN_ONCE = 0.001, 0.5  # how often a source's token is read as UNK
_VALID_TOKENS = 8000


class TrainableTranslator(nn.Module):
    def __init__(self, parts: TranslatorParts) -> None:
        super().__init__()
        self._shape = shape = parts.architecture
        self._attends = parts.attention
        self.source_vectors = nn.Parameter(torch.empty(parts.tensors["source_vectors"].shape))
        self.target_vectors = nn.Parameter(torch.empty(parts.tensors["target_vectors"].shape))
        self.encoder = TrainableEncoder(shape.cell, shape.embedding, shape.hidden, shape.layers, shape.bidirectional)
        self.decoder = RecurrentStack(shape.cell, shape.embedding, shape.width, shape.layers)
        self.bridge, self.readout, self.output = (
            nn.Linear(*parts.tensors[f"{name}.weight"].shape[::-1]) for name in ("bridge", "readout", "output")
        )

    def forward(
        self, sources: Ids, source_lengths: Ids, targets: Ids, target_lengths: Ids, drop: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The logits of each of `targets`, given those before it. Both sides' ids lie end to end."""
        shape, device = self._shape, self.source_vectors.device

        def tensor(array: Any) -> Tensor:
            return torch.from_numpy(array).to(device)

        memory = self.encoder(drop(look_up(self.source_vectors, tensor(sources))), source_lengths, drop)
        places, is_source = grid(source_lengths)
        memory = memory.index_select(0, tensor(places.ravel())).view(*places.shape, -1)
        ends = torch.cat([memory[:, -1, : shape.hidden], memory[:, 0, shape.hidden :]], dim=1)
        state = _apply(self.bridge, ends).tanh().view(len(ends), shape.layers, -1).transpose(0, 1)

        places, is_target = grid(target_lengths)
        before = np.append(EOS, targets)[places.T.copy()]
        inputs = drop(look_up(self.target_vectors, tensor(before)))
        between = [drop(inputs.new_ones(*before.shape, shape.width)) for _ in range(shape.layers - 1)]
        outputs = self.decoder(inputs, state, between_masks=between)[0].transpose(0, 1)
        if self._attends:
            barred = tensor(np.where(is_source, 0, -np.inf).astype(np.float32))[:, None]
            attention = torch.baddbmm(barred, outputs, memory.transpose(1, 2)).softmax(dim=2)
            outputs = torch.cat([outputs, attention @ memory], dim=2)
        outputs = outputs.flatten(0, 1).index_select(0, tensor(np.flatnonzero(is_target)))
        return _apply(self.output, _apply(self.readout, drop(outputs)).tanh())


class TranslatorTask(SupervisedTask):
    network: TrainableTranslator
    first_parts: TranslatorParts
    final_cost = 2.0

    def __init__(
        self, examples: Pairs, plan: SupervisedPlan, parts: TranslatorParts, cursor: Cursor, ranks: Ranks, threads: int
    ) -> None:
        sources, targets = zip(*examples.train, strict=True)
        self._sources, self._source_lengths = parts.source.encode(sources)
        self._targets, self._target_lengths = parts.target.encode(targets)
        super().__init__(examples, plan, parts, cursor, ranks, threads, self._source_lengths + self._target_lengths)
        self.network, self.blind_loss = TrainableTranslator(parts), math.log(parts.target.tokenizer.size)
        self._source_starts, self._target_starts = (
            each.cumsum() - each for each in (self._source_lengths, self._target_lengths)
        )
        counts = np.bincount(self._sources, minlength=parts.source.tokenizer.size)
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

    def validate(self, parts: TranslatorParts) -> Validation | None:
        if not self._valid:
            return None
        total, tokens = 0.0, 0
        pairs: list[Example] = [(source, targets[0]) for source, targets in self._valid.items()]
        for start in range(0, len(pairs), 64):
            sources, targets = zip(*pairs[start : start + 64], strict=True)
            ids, lengths = parts.target.encode(targets)
            logits = self.network(*parts.source.encode(sources), ids, lengths, lambda values: values)
            total += len(ids) * float(cross_entropy(logits, self.tensor(ids)))
            tokens += len(ids)
        return Validation(total / tokens, error=self._errors(parts, beam=1).cer)

    def evaluation(self, parts: TranslatorParts) -> Evaluation:
        return self._errors(parts)

    def _errors(self, parts: TranslatorParts, **options: int) -> Evaluation:
        model = Translator(parts)
        outputs = [result.text or "" for result in model.translate(list(self._valid), threads=self.threads, **options)]
        return model.errors(outputs, self._valid.values())

    def describe_kind(self) -> dict[str, str]:
        parts = self.first_parts
        source, target = (f"{side.tokenizer.vocab_size:,} {side.name}" for side in (parts.source, parts.target))
        return {"Tokens": f"from {source} to {target}, {'with' if parts.attention else 'without'} attention"}

    def preview(self, parts: TranslatorParts, count: int) -> list[str]:
        results = Translator(parts).translate(self.previewed(count), beam=1, threads=self.threads)
        return [f"{shortened(result.source)}  →  {shortened(result.text or '?')}" for result in results]


def _apply(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return linear(inputs, layer.weight, layer.bias)
