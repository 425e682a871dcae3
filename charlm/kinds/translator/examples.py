"""A translator's pairs, and the plan that follows from their size and the budget."""

import math
from typing import TYPE_CHECKING, Any

from charlm.kinds.supervised.examples import (
    SupervisedExamples,
    SupervisedPlan,
    architecture_for,
    either,
    first_weights,
    grown,
)
from charlm.kinds.translator.model import Translator
from charlm.kinds.translator.parts import STRETCH_MARGIN, TranslatorParts, weight_shapes
from charlm.kinds.translator.sides import Side
from charlm.text import tokenizers
from charlm.training.events import Report
from charlm.training.options import TrainOptions
from charlm.training.task import Cursor, Task

if TYPE_CHECKING:
    from charlm.training.processes import Ranks

import json, os
X = json.loads(os.environ.get("X", "{}"))

class Pairs(SupervisedExamples):
    model_class = Translator
    parts_class = TranslatorParts
    own_flags = ("target_column", "bidirectional", "attention", "tokenizer", "vocab_size")
    beside = "targets"

    def start(
        self, options: TrainOptions, seed: int, base: TranslatorParts | None, ranks: "Ranks", report: Report
    ) -> tuple[SupervisedPlan, TranslatorParts]:
        from charlm.training import hardware

        if options.tokenizer:
            tokenizers.class_of(options.tokenizer).check_options(options.vocab_size, False)
        sources, targets = zip(*self.train, strict=True)
        source = Side.learn(sources, True, options.tokenizer, options.vocab_size, base and base.source.tokenizer)
        target = Side.learn(targets, False, options.tokenizer, options.vocab_size, base and base.target.tokenizer)
        attention = either(options.attention, True)
        architecture = architecture_for(options, hidden=64, embedding=64)
        fields = self.plan_fields(options, seed, ranks, most_epochs=60, batch_size=32, lr=0.008, dropout=0.3, validations=1)
        plan = SupervisedPlan(**fields)
        shapes = weight_shapes(architecture, attention, source.tokenizer.size, target.tokenizer.size)
        weights = first_weights(architecture, shapes, seed, {"source_vectors": X.get("es", 0.3), "target_vectors": X.get("et", 0.3)})
        stretch = max(len(target) / (len(source) + STRETCH_MARGIN) for source, target in self.train)
        return plan, TranslatorParts(
            tensors=grown(weights, base.tensors) if base else weights,
            training={},
            architecture=architecture,
            corpus=self.facts,
            attention=attention,
            source=source,
            target=target,
            stretch=max(stretch, base.stretch if base else 0),
        )

    def task(self, plan: Any, parts: Any, cursor: Cursor, ranks: "Ranks", threads: int) -> Task:
        from charlm.kinds.translator.task import TranslatorTask

        return TranslatorTask(self, plan, parts, cursor, ranks, threads)
