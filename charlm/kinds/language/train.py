"""How a language model learns: its loss with teacher forcing and truncated BPTT, and what a run shows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from charlm.arrays import Tensors
from charlm.kinds.language.batches import Batch, TokenBatches
from charlm.kinds.language.config import LanguagePlan, StoredLanguageModel
from charlm.kinds.language.dataset import LanguageDataset
from charlm.kinds.language.line_surprisal import calibrate, most_tokens, sample_lines
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.planner import initialize
from charlm.kinds.language.repeats import IndexedText
from charlm.kinds.language.results import SCORE_KEYS
from charlm.kinds.language.torch_network import Masks, TrainableLanguageModel, TrainingBatch
from charlm.kinds.language.validation import Validator
from charlm.layers.counts_reference import Followers
from charlm.training.distributed import Ranks
from charlm.training.events import counted
from charlm.training.nn.dropout import Dropout
from charlm.training.nn.inputs import Contexts, likely_followers
from charlm.training.nn.sampled_softmax import CandidateSampler
from charlm.training.task import Cursor, Loss, RandomStream, Task, Validation

_PREVIEW_CHARACTERS = 70
_BEYOND_THE_INDEX = 2**31
_CALIBRATED_SHARE = 1 / 12  # of the tokens that training read


class LanguageTask(Task):
    plan_class = LanguagePlan
    initialize = staticmethod(initialize)
    network: TrainableLanguageModel

    def __init__(
        self,
        corpus: LanguageDataset,
        plan: LanguagePlan,
        stored: StoredLanguageModel,
        cursor: Cursor,
        ranks: Ranks,
        threads: int,
    ) -> None:
        self._corpus, self._plan, self._ranks, self._threads = corpus, plan, ranks, threads
        # The index and cache features are partly constant. At the full rate, they would swamp the token's embedding.
        boost = 2 if plan.index_dropout else 1  # index dropout leaves fewer rows to train those weights
        self.rate_shares = {"count_weight": 0.15 * boost, "gain_weight": 0.2 * boost}
        self._base = stored.training.get("base")
        self._shape = shape = stored.architecture
        self._rows = ranks.own_rows(plan.batch_size)
        self.network = network = TrainableLanguageModel(shape, stored.tensors)
        self._old_tables = None
        if shape.old_tables:
            from charlm.format1.training import TableRates, TrainableTables

            rates, text = TableRates.of_run(stored.training, plan.lr), corpus.tokens if corpus.in_old_tables else None
            self._old_tables = TrainableTables(shape.old_tables, stored.tensors, rates, text, stored.corpus.carry)
            network.old_tables = self._old_tables
        self.blind_loss = math.log(shape.vocabulary)
        self._state = network.to(ranks.device).stack.start(plan.batch_size // ranks.size)
        self._batches = TokenBatches(corpus, plan, cursor, shape)
        self._selection = IndexedText(corpus.repeats, plan.counted_room) if shape.counted_tokens else None
        numbers = {label: number for number, label in enumerate(stored.labels)}
        self._label_runs = np.array([(end, numbers[label]) for end, label in corpus.label_runs]).T
        self._sampler = CandidateSampler(corpus.counts, plan.candidates) if plan.candidates else None
        self._validator = Validator(corpus, threads) if corpus.valid and ranks.leader else None
        random = RandomStream.DROPOUT.generator(plan.seed)
        widest = plan.bptt * plan.batch_size * max(shape.hidden, shape.embedding)
        self._hidden_shape = shape.layer_shapes(0)["hidden_weight"]
        self._drop_inputs = Dropout(plan.input_dropout, widest, random, ranks.device)
        self._drop_outputs = Dropout(plan.dropout, widest, random, ranks.device)
        self._drop_weights = Dropout(plan.weight_dropout, math.prod(self._hidden_shape), random, ranks.device)

    def loss(self, random: np.random.Generator, progress: float) -> Loss:
        batch, device = self._batches.next(), self._ranks.device
        step = TrainingBatch(self._own(batch.ids), self._own(batch.targets), self._own(batch.resets))
        needed = batch.targets.ravel()
        if self._shape.labels:
            ends, labels = self._label_runs
            step = step._replace(labels=self._own(labels[ends.searchsorted(batch.places, "right")]))
        if self._old_tables:
            added, guesses, wrong_guesses = self._old_tables(batch, random, self._rows, device)
            step, needed = step._replace(added=added, guesses=guesses), np.append(needed, wrong_guesses)
        followers, mixed = self._tally(batch)
        step = step._replace(followers=followers, mixed=mixed, masks=self._masks(random))
        if self._sampler:
            wanted = likely_followers(followers, self._shape.vocabulary) if followers else None
            if wanted is not None and self._ranks.size > 1:
                wanted = np.array(self._ranks.summed(wanted.tolist()))
            step = step._replace(candidates=self._sampler.draw(needed, random, device, wanted))
        loss, state = self.network(step, self._state)
        self._state = state.detach()
        return Loss(loss, batch.targets.size)

    def _tally(self, batch: Batch) -> tuple[Followers | None, Tensor | None]:
        if not self._shape.has_counts:
            return None, None
        ends, reach, places = (array[:, self._rows].ravel() for array in (batch.ends, batch.reach, batch.places))
        hidden = self._selection.hidden(places) if self._selection else None
        if hidden is not None and self._plan.index_dropout:
            is_alone = self._batches.rows_without_index()[self._rows]
            hidden.reshape(-1, len(is_alone), 2)[:, is_alone] = 0, _BEYOND_THE_INDEX
        return self.network.inputs.tally(Contexts(batch.text, ends, reach, hidden))

    def _masks(self, random: np.random.Generator) -> Masks:
        """Each is drawn for the whole batch, so that the number of processes does not change it."""
        plan, shape = self._plan, self._shape

        def own_rows(dropout: Dropout, width: int) -> Any:
            mask = dropout.mask(random, plan.bptt, plan.batch_size, width)
            return None if mask is None else mask[:, self._rows]

        inputs = own_rows(self._drop_inputs, shape.embedding)
        outputs, *between = (own_rows(self._drop_outputs, shape.hidden) for _ in range(shape.layers))
        weights: Any = [self._drop_weights.mask(random, *self._hidden_shape) for _ in range(shape.layers)]
        return Masks(inputs, outputs, between if plan.dropout else None, weights if plan.weight_dropout else None)

    def _own(self, array: NDArray[Any]) -> Tensor:
        """This process's share of the batch's rows, which are the last axis."""
        return torch.from_numpy(np.ascontiguousarray(array[..., self._rows])).to(self._ranks.device)

    def file_name(self, name: str) -> str:
        return self.network.file_name(name)

    def carried(self) -> dict[str, Tensor]:
        return {"state": self._state}

    def export(self, stored: StoredLanguageModel, weights: Tensors) -> StoredLanguageModel:
        stored = replace(stored, tensors={**stored.tensors, **weights})
        return self._validator.calibrated(stored) if self._validator and self._plan.averaging else stored

    def validate(self, stored: StoredLanguageModel) -> Validation | None:
        if not (validator := self._validator):
            return None
        tokens = validator.exact_tokens + min(self._calibrated_tokens(stored), len(self._corpus.tokens))
        self.final_cost = (1 + tokens / validator.quick_tokens) * (1.7 if self._plan.index_dropout else 1)
        return validator.quick(stored)

    def _calibrated_tokens(self, stored: StoredLanguageModel) -> float:
        read = stored.curve[-1].step * self._plan.batch_size * self._plan.bptt if stored.curve else 0
        return min(_CALIBRATED_SHARE * read, most_tokens(self._shape.parameters))

    def _with_calibrations(self, stored: StoredLanguageModel) -> StoredLanguageModel:
        """What `outliers` needs, for the model with its corpus file and alone."""
        corpus, numbers = self._corpus, {label: number for number, label in enumerate(stored.labels)}
        held_out = [(text, numbers.get(label or "", 0)) for texts, label in corpus.valid for text in texts]
        tokens, calibrations = self._calibrated_tokens(stored), {}
        for model in [stored, stored.without_index()] if self._plan.index_dropout else [stored]:
            learnt, new = sample_lines(corpus.tokenizer, corpus.tokens, self._label_runs, held_out, tokens)
            if calibration := calibrate(LanguageModel(model).runtime, learnt, new, self._threads):
                calibrations[model.mode] = calibration
            tokens /= 2
        return replace(stored, calibrations=calibrations)

    def finish(self, stored: StoredLanguageModel) -> tuple[StoredLanguageModel, dict[str, Any] | None]:
        stored = self._with_calibrations(stored)
        if not (validator := self._validator):
            return stored, None

        def figures_of(model: StoredLanguageModel) -> dict[str, Any]:
            total = validator.exact(model)
            return {key: getattr(total, key) for key in SCORE_KEYS}

        figures = figures_of(stored)
        if self._plan.index_dropout:
            both = {"valid_with_corpus": figures, "valid_alone": figures_of(stored.without_index())}
            stored = replace(stored, training={**stored.training, **both})
        return stored, figures

    def describe(self) -> dict[str, str]:
        corpus, facts, shape, plan = self._corpus, self._corpus.facts, self._shape, self._plan
        index = f"an index of {shape.counted_tokens:,} tokens" * bool(shape.counted_tokens)
        recent = f"the last {shape.recent:,} tokens read" * bool(shape.recent)
        lines = {
            "Corpus": f"unit {facts.unit}{' with carry' * facts.carry}, {counted(facts.sequences, 'sequence')}, "
            f"{facts.characters:,} characters",
            "Example": repr(corpus.example[:_PREVIEW_CHARACTERS]) + "…" * (len(corpus.example) > _PREVIEW_CHARACTERS),
            "Labels": f"{shape.labels:,}" * bool(shape.labels),
            "Held out": f"{counted(sum(len(text) + 1 for text in corpus.valid_texts), 'character')} for validation",
            "Tokens": f"{corpus.tokenizer.kind}, vocabulary {shape.vocabulary:,}, {len(corpus.tokens):,} to train on",
            "Model": f"{shape.cell} {shape.layers} x {shape.hidden}, embedding {shape.embedding}, "
            f"{shape.parameters:,} parameters",
            "Base": f"{self._base}, pretrained" * bool(self._base),
            "Counts": " and ".join(filter(None, (index, recent))),
            "Training": f"batch {plan.batch_size} x {plan.bptt}, rate {plan.lr:.2g}, dropout {plan.dropout:.2g}, "
            f"decay {plan.weight_decay:.2g}, seed {plan.seed}",
        }
        return {heading: line for heading, line in lines.items() if line}

    def preview(self, stored: StoredLanguageModel, count: int) -> list[str]:
        samples = LanguageModel(stored).sample(count, temperature=0.8, max_length=_PREVIEW_CHARACTERS)
        return [sample.text.replace("\n", " / ") + "…" * (sample.finish == "length") for sample in samples]

    def summary(self, stored: StoredLanguageModel) -> str:
        lines = []
        if valid := stored.training["valid"]:
            bits, perplexity = valid["bits_per_char"], min(valid["perplexity"], 1e12)
            lines.append(f"Validation: {bits:.3f} bits/char, perplexity {perplexity:,.2f}.")
        if alone := stored.training.get("valid_alone"):
            lines.append(f"Without the corpus file: {alone['bits_per_char']:.3f} bits/char.")
        return "\n".join(lines)
