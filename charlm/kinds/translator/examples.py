"""A translator's pairs, and the plan that follows from their size and the budget."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from charlm.errors import CharlmError
from charlm.kinds.supervised.evaluation import Example
from charlm.kinds.supervised.examples import (
    Size,
    SupervisedExamples,
    SupervisedPlan,
    either,
    first_weights,
    grown,
)
from charlm.kinds.supervised.parts import Architecture
from charlm.kinds.translator.model import Translator
from charlm.kinds.translator.parts import STRETCH_MARGIN, TranslatorParts, weight_shapes
from charlm.kinds.translator.sides import Side
from charlm.text import tokenizers
from charlm.text.pairs import targets_beside
from charlm.training.events import Report
from charlm.training.options import TrainOptions
from charlm.training.task import Cursor, Earlier, Sources, Task

if TYPE_CHECKING:
    from charlm.training.processes import Ranks

_SIZES = [Size(1, 48, 48), Size(1, 64, 64), *(Size(2, hidden, 64) for hidden in (64, 96, 128)), Size(2, 256, 128)]
_WIDEST = 0.4  # over the square root of the targets' tokens: a wider network would only memorise them
_BATCH_TOKENS = 2000  # at most
_LARGE_CORPUS = 20_000  # pairs, from which a batch is twice as large
_RATE = 0.006
_DROPOUT, _MOST_DROPOUT = 0.055, 0.35  # for each doubling of the epochs


class Pairs(SupervisedExamples):
    model_class = Translator
    parts_class = TranslatorParts
    own_flags = (*Translator.reading_flags, "bidirectional", "attention", "tokenizer", "vocab_size")
    beside = Translator.beside

    @classmethod
    def read_corpus(
        cls, sources: Sources, options: TrainOptions, earlier: Earlier | None, report: Report
    ) -> Iterable[list[Example]]:
        if options.tokenizer:
            tokenizers.class_of(options.tokenizer).check_options(options.vocab_size, False)
        if earlier:
            _check_flags(
                options, earlier.parts, "the run to resume" if earlier.resuming else "the model given to --init"
            )
        return super().read_corpus(sources, options, earlier, report)

    @classmethod
    def read_valid(cls, options: TrainOptions) -> list[Example]:
        if not (options.valid and options.target_file):
            return super().read_valid(options)
        targets = targets_beside(options.valid, options.target_file)
        try:
            return super().read_valid(replace(options, target_file=targets))
        except CharlmError as error:
            if targets:
                raise
            cause = str(error).partition(" If the targets")[0]
            sibling = options.valid.stem + Path(options.target_file).suffix
            raise CharlmError(
                f"{cause} Give --valid a file of pairs, or put its targets beside it, in {sibling}."
            ) from None

    def start(
        self, options: TrainOptions, seed: int, base: TranslatorParts | None, ranks: "Ranks", report: Report
    ) -> tuple[SupervisedPlan, TranslatorParts]:
        from charlm.training import hardware

        sources, targets = zip(*self.train, strict=True)
        counted_sources, counted_targets = self.joined_copies(0), self.joined_copies(1)
        kind, size, has_features = options.tokenizer, options.vocab_size, options.feature_column is not None
        source = Side.learn(sources, counted_sources, True, kind, size, base.source if base else None, has_features)
        target = Side.learn(targets, counted_targets, False, kind, size, base.target if base else None)
        attention, vocabularies = either(options.attention, True), (source.tokenizer.size, target.tokenizer.size)
        source_lengths, target_lengths = source.encode(sources)[1], target.encode(targets)[1]
        pairs, read, written = len(self.train), int(source_lengths.sum()), int(target_lengths.sum())

        def cost(shape: Architecture) -> float:
            shapes = weight_shapes(shape, attention, *vocabularies)
            decoding = (
                math.prod(size) for name, size in shapes.items() if name.startswith(("decoder", "readout", "output"))
            )
            return read * shape.encoder_parameters + written * sum(decoding)

        batch_size = max(4, min(64 if pairs >= _LARGE_CORPUS else 32, _BATCH_TOKENS * pairs // (read + written)))
        sizes = [size for size in _SIZES if size.hidden <= max(64, _WIDEST * math.sqrt(written))]
        fewest, most = max(10, 2000 / math.sqrt(pairs)), max(20, 5000 / math.sqrt(pairs))
        architecture, epochs = self.sized(options, ranks, sizes, cost, batch_size=batch_size, fewest_epochs=fewest)
        dropout = min(_MOST_DROPOUT, _DROPOUT * math.log2(1 + min(epochs, most)))
        lr = _RATE * min(1, math.sqrt(64 / architecture.hidden))
        plan = SupervisedPlan(
            **self.plan_fields(options, seed, ranks, most_epochs=most, batch_size=batch_size, lr=lr, dropout=dropout)
        )

        shapes = weight_shapes(architecture, attention, *vocabularies)
        longest = int(max(source_lengths.max(), target_lengths.max()))
        floats_a_token = 24 * architecture.width * architecture.layers + 3 * longest + 2 * vocabularies[1]
        hardware.check_memory(sum(map(math.prod, shapes.values())), plan.batch_size * longest * floats_a_token, ranks)
        weights = first_weights(architecture, shapes, seed, {"source_vectors": 0.5, "target_vectors": 0.5})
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


def _check_flags(options: TrainOptions, parts: TranslatorParts, name: str) -> None:
    """A model keeps the way that it cuts its text."""
    source, target = parts.source.tokenizer.kind, parts.target.tokenizer.kind
    if options.tokenizer and {source, target} != {options.tokenizer}:
        raise CharlmError(
            f"--tokenizer {options.tokenizer} contradicts {name}, which has {source} for its sources and {target} for "
            "its targets. Leave that flag out."
        )
    if parts.source.features and options.feature_column is None:
        raise CharlmError(f"The sources need features, because {name} has them. Add --feature-column.")
    if options.feature_column is not None and not parts.source.features:
        raise CharlmError(f"--feature-column contradicts {name}, which has no features. Leave that flag out.")
