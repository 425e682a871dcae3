"""A new translator's vocabularies, sizes, rates and first weights, which follow from the corpus and the budget."""

import math
from typing import TYPE_CHECKING

from charlm.kinds.supervised.config import EncoderArchitecture
from charlm.kinds.supervised.planner import Size, SupervisedPlan, first_weights, grown, plan_fields, sized
from charlm.kinds.translator.config import STRETCH_MARGIN, StoredTranslator, weight_shapes
from charlm.kinds.translator.dataset import TranslatorDataset
from charlm.kinds.translator.vocabulary import Vocabulary
from charlm.training import hardware
from charlm.training.budget import either
from charlm.training.events import Report
from charlm.training.options import TrainOptions

if TYPE_CHECKING:
    from charlm.training.distributed import Ranks

_SIZES = [Size(1, 48, 48), Size(1, 64, 64), *(Size(2, hidden, 64) for hidden in (64, 96, 128)), Size(2, 256, 128)]
_WIDEST = 0.4  # over the square root of the targets' tokens: a wider network would only memorise them
_BATCH_TOKENS = 2000  # at most
_LARGE_CORPUS = 20_000  # pairs, from which a batch is twice as large
_RATE = 0.006
_DROPOUT, _MOST_DROPOUT = 0.055, 0.35  # for each doubling of the epochs


def initialize(
    dataset: TranslatorDataset,
    options: TrainOptions,
    seed: int,
    parent: StoredTranslator | None,
    ranks: "Ranks",
    report: Report,
) -> tuple[SupervisedPlan, StoredTranslator]:
    sources, targets = zip(*dataset.train, strict=True)
    counted_sources, counted_targets = dataset.joined_copies(0), dataset.joined_copies(1)
    kind, size, has_features = options.tokenizer, options.vocab_size, options.feature_column is not None
    source = Vocabulary.learn(
        sources, counted_sources, True, kind, size, parent.source if parent else None, has_features
    )
    target = Vocabulary.learn(targets, counted_targets, False, kind, size, parent.target if parent else None)
    attention, vocabularies = either(options.attention, True), (source.tokenizer.size, target.tokenizer.size)
    source_lengths, target_lengths = source.encode(sources)[1], target.encode(targets)[1]
    pairs, read, written = len(dataset.train), int(source_lengths.sum()), int(target_lengths.sum())

    def cost(shape: EncoderArchitecture) -> float:
        shapes = weight_shapes(shape, attention, *vocabularies)
        decoding = (
            math.prod(size) for name, size in shapes.items() if name.startswith(("decoder", "readout", "output"))
        )
        return read * shape.encoder_parameters + written * sum(decoding)

    batch_size = max(4, min(64 if pairs >= _LARGE_CORPUS else 32, _BATCH_TOKENS * pairs // (read + written)))
    sizes = [size for size in _SIZES if size.hidden <= max(64, _WIDEST * math.sqrt(written))]
    fewest, most = max(10, 2000 / math.sqrt(pairs)), max(20, 5000 / math.sqrt(pairs))
    architecture, epochs = sized(dataset, options, ranks, sizes, cost, batch_size=batch_size, fewest_epochs=fewest)
    dropout = min(_MOST_DROPOUT, _DROPOUT * math.log2(1 + min(epochs, most)))
    lr = _RATE * min(1, math.sqrt(64 / architecture.hidden))
    plan = SupervisedPlan(
        **plan_fields(dataset, options, seed, ranks, most_epochs=most, batch_size=batch_size, lr=lr, dropout=dropout)
    )

    shapes = weight_shapes(architecture, attention, *vocabularies)
    longest = int(max(source_lengths.max(), target_lengths.max()))
    floats_a_token = 24 * architecture.width * architecture.layers + 3 * longest + 2 * vocabularies[1]
    hardware.check_memory(sum(map(math.prod, shapes.values())), plan.batch_size * longest * floats_a_token, ranks)
    weights = first_weights(architecture, shapes, seed, {"source_vectors": 0.5, "target_vectors": 0.5})
    stretch = max(len(target) / (len(source) + STRETCH_MARGIN) for source, target in dataset.train)
    return plan, StoredTranslator(
        tensors=grown(weights, parent.tensors) if parent else weights,
        training={},
        architecture=architecture,
        corpus=dataset.facts,
        attention=attention,
        source=source,
        target=target,
        stretch=max(stretch, parent.stretch if parent else 0),
    )
