"""The language model as the loop sees it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from charlm.kinds.language.learning import planner
from charlm.kinds.language.learning.batches import Batches, unknown_rates
from charlm.kinds.language.learning.corpus import Corpus
from charlm.kinds.language.learning.lookups import Lookups
from charlm.kinds.language.learning.plan import LanguagePlan
from charlm.kinds.language.learning.trainable import Guesses, Masks, TrainableNetwork, grown_weights, initial_weights
from charlm.kinds.language.learning.validation import Validator
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.modelfile import ModelParts
from charlm.kinds.language.results import SCORE_KEYS
from charlm.layers import CELLS
from charlm.layers.counts.recall import clue_rows
from charlm.text.tokenizers import UNK
from charlm.training import hardware
from charlm.training.events import Note, Report, counted
from charlm.training.nn.dropout import Dropout
from charlm.training.nn.sampled_softmax import CandidateSampler
from charlm.training.nn.tables import SparseTable
from charlm.training.options import TrainOptions
from charlm.training.processes import Ranks
from charlm.training.task import Cursor, Draws, Loss, Task, Validation

_PREVIEW_CHARACTERS = 70


def first_model(
    prepared: Corpus, options: TrainOptions, seed: int, base: ModelParts | None, ranks: Ranks, report: Report
) -> tuple[LanguagePlan, ModelParts]:
    plan, architecture, indexes = planner.make_plan(prepared, options, seed, base, ranks)
    floats = architecture.layers * architecture.hidden * (2 * len(CELLS[architecture.cell].gates) + 6)
    floats += 8 * architecture.embedding + 4 * (plan.candidates or architecture.vocabulary)
    hardware.check_memory(architecture.parameters, floats * plan.bptt * plan.batch_size, ranks)
    for note in planner.advice(prepared, options):
        report(Note(note))
    facts, fingerprints = prepared.facts, prepared.fingerprints
    if base:
        weights = grown_weights(base.tensors, prepared.counts, seed)
        facts = replace(facts, longest=max(facts.longest, base.corpus.longest))
        if fingerprints and not base.fingerprints:
            report(Note("The model given to --init has no fingerprints, so this one has none, and --novel is refused."))
        fingerprints = fingerprints | base.fingerprints if fingerprints and base.fingerprints else None
    else:
        counts = prepared.counts.astype(float)
        counts[UNK] += counts @ unknown_rates(prepared)
        weights = initial_weights(architecture, counts, seed)

    return plan, ModelParts(
        architecture=architecture,
        tensors={**weights, **indexes},
        tokenizer=prepared.tokenizer,
        corpus=facts,
        fingerprints=fingerprints,
        training={},
    )


class LanguageTask(Task):
    def __init__(
        self, corpus: Corpus, plan: LanguagePlan, parts: ModelParts, cursor: Cursor, ranks: Ranks, threads: int
    ) -> None:
        self._corpus, self._plan, self._device, self._threads = corpus, plan, ranks.device, threads
        self._shape = shape = parts.architecture
        self._rows = ranks.own_rows(plan.batch_size)
        self.network = network = TrainableNetwork(shape).to(ranks.device)
        for table, rate in (("ngram", plan.ngram_lr), ("recall", plan.recall_lr)):
            if size := shape.shapes().get(f"{table}_vectors"):
                network.add_module(f"{table}_vectors", vectors := SparseTable(size[0], size[1], rate, plan.table_decay))
                vectors.decayed_rows = slice(0 if table == "ngram" else clue_rows(shape.recall_orders), None)
        self.blind_loss = math.log(shape.vocabulary)
        self._state = network.stack.start(plan.batch_size // ranks.size)
        self._batches = Batches(corpus, plan, cursor, shape.context)
        self._lookups = Lookups(plan, shape, parts.tensors, corpus)
        self._sampler = CandidateSampler(corpus.counts, plan.candidates) if plan.candidates else None
        self._validator = Validator(corpus, threads) if corpus.valid and ranks.leader else None
        self.final_cost = self._validator.exact_cost if self._validator else 0
        random, widest = (
            Draws.DROPOUT.generator(plan.seed),
            plan.bptt * plan.batch_size * max(shape.hidden, shape.embedding),
        )
        self._hidden_shape = shape.layer_shapes(0)["hidden_weight"]
        self._drop_inputs = Dropout(plan.input_dropout, widest, random, ranks.device)
        self._drop_outputs = Dropout(plan.dropout, widest, random, ranks.device)
        self._drop_weights = Dropout(plan.weight_dropout, math.prod(self._hidden_shape), random, ranks.device)

    def loss(self, random: np.random.Generator, progress: float) -> Loss:
        plan, batch = self._plan, self._batches.next()
        table_rows, clues = self._lookups.find(batch, random)
        masks, candidates = self._masks(random), None
        if self._sampler:
            needed = np.append(batch.targets, clues.guess[clues.guess != batch.targets]) if clues else batch.targets
            candidates = self._sampler.draw(needed.ravel(), random, self._device)
        ids, targets, resets = map(self._own, (batch.window[-plan.bptt :], batch.targets, batch.resets))
        guesses = Guesses(self._own(clues.rows).flatten(1), self._own(clues.guess).flatten()) if clues else None
        sums = [getattr(self.network, f"{t}_vectors")(self._own(rows).flatten(1).T) for t, rows in table_rows.items()]
        added = sum(sums[1:], sums[0]) if sums else None
        loss, state = self.network(ids, targets, resets, self._state, added, masks, candidates, guesses)
        self._state = state.detach()
        return Loss(loss, batch.targets.size)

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
        return torch.from_numpy(np.ascontiguousarray(array[..., self._rows])).to(self._device)

    def file_name(self, name: str) -> str:
        return name.removeprefix("stack.")

    def carried(self) -> dict[str, Tensor]:
        return {"state": self._state}

    def validate(self, parts: ModelParts) -> Validation | None:
        return Validation(*self._validator.quick(parts)) if self._validator else None

    def finish(self, parts: ModelParts) -> tuple[ModelParts, dict[str, Any] | None]:
        total = self._validator.exact(parts) if self._validator else None
        return parts, {key: getattr(total, key) for key in SCORE_KEYS} if total else None

    def describe(self) -> dict[str, str]:
        corpus, facts, shape, plan = self._corpus, self._corpus.facts, self._shape, self._plan
        return {
            "Corpus": f"unit {facts.unit}{' with carry' * facts.carry}, {counted(facts.sequences, 'sequence')}, "
            f"{facts.characters:,} characters",
            "Held out": f"{counted(sum(len(text) + 1 for text in corpus.valid), 'character')} for validation",
            "Tokens": f"{corpus.tokenizer.kind}, vocabulary {shape.vocabulary:,}, {len(corpus.tokens):,} to train on",
            "Model": f"{shape.cell} {shape.layers} x {shape.hidden}, embedding {shape.embedding}, "
            f"{shape.parameters:,} parameters",
            "Training": f"batch {plan.batch_size} x {plan.bptt}, rate {plan.lr:.2g}, dropout {plan.dropout:.2g}, "
            f"decay {plan.weight_decay:.2g}, seed {plan.seed}",
        }

    def preview(self, parts: ModelParts, count: int) -> list[str]:
        samples = LanguageModel(parts).sample(count, temperature=0.8, max_length=_PREVIEW_CHARACTERS)
        return [sample.text.replace("\n", " / ") + "…" * (sample.finish == "length") for sample in samples]

    def summary(self, parts: ModelParts) -> str:
        if not (valid := parts.training["valid"]):
            return ""
        return f"Validation: {valid['bits_per_char']:.3f} bits/char, perplexity {min(valid['perplexity'], 1e12):,.2f}."
