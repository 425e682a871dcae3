"""Choosing whatever the user left open, from the corpus's statistics and the budget."""

import math
from collections.abc import Iterator
from dataclasses import replace

from charlm.architecture import Architecture
from charlm.cells.reference import Ids
from charlm.config import TrainOptions
from charlm.modelfile import ModelParts
from charlm.training import hardware
from charlm.training.ngram_table import frequent_ngrams
from charlm.training.plan import Plan
from charlm.training.prepare import Prepared
from charlm.training.ranks import Ranks
from charlm.training.recall_table import counted_entries


def make_plan(
    prepared: Prepared, options: TrainOptions, seed: int, base: ModelParts | None, ranks: Ranks
) -> tuple[Plan, dict[str, Ids]]:
    tokens, vocabulary = len(prepared.tokens), prepared.tokenizer.size
    tied = vocabulary > 300
    indexes = {}
    if base:
        architecture = replace(base.architecture, vocabulary=vocabulary)
    else:
        architecture = Architecture(
            cell=options.cell or "lstm",
            layers=options.layers or 1,
            hidden=options.hidden or (256 if tokens > 3e5 else 128),
            embedding=options.embedding or (96 if tied else 64),
            vocabulary=vocabulary,
            tied=tied,
        )
        if options.ngrams is not False:
            keys, slots = frequent_ngrams(prepared.tokens, (2, 3), 5, 100_000)
            architecture = replace(architecture, ngram_orders=(2, 3), ngram_rows=len(keys), ngram_slots=slots)
            indexes["ngram_keys"] = keys
        if options.recall:
            architecture = replace(architecture, recall_orders=(2, 3, 4, 6, 8, 12, 18, 32), recall_entries=1)
    if architecture.recall_orders:
        earlier = base.tensors["recall_entries"] if base else None
        indexes["recall_entries"] = counted_entries(prepared.tokens, architecture.recall_orders, earlier)
        architecture = replace(architecture, recall_entries=len(indexes["recall_entries"]))
    rows, bptt = options.batch_size or 32, options.bptt or 32
    steps = options.steps
    if steps is None:
        steps = math.ceil((options.epochs or 30) * tokens / (rows * bptt))
        steps = steps if options.epochs else max(steps, 200)
    dropout = 0.1 if options.dropout is None else options.dropout
    hardware.local_processes()
    plan = Plan(
        architecture=architecture,
        seed=seed,
        steps=steps,
        seconds=None if options.epochs or options.steps is not None else options.time or 280.0,
        batch_size=rows,
        bptt=bptt,
        lr=options.lr or 0.01,
        weight_decay=0.15 if options.weight_decay is None else options.weight_decay,
        clip=1.0 if options.clip is None else options.clip,
        dropout=dropout,
        input_dropout=0.0,
        weight_dropout=0.0,
        ngram_lr=0.06,
        recall_lr=0.01,
        ngram_dropout=0.3,
        candidates=256 if vocabulary > 1200 else 0,
        validations=10,
    )
    return plan, indexes


def advice(prepared: Prepared, options: TrainOptions) -> Iterator[str]:
    yield from ()
