"""A new run's plan and its untrained model, with the index counted."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from charlm.kinds.language.architecture import Architecture
from charlm.kinds.language.learning.batches import unknown_rates
from charlm.kinds.language.learning.corpus import Corpus
from charlm.kinds.language.learning.plan import LanguagePlan
from charlm.kinds.language.learning.planner import Machine, Planner
from charlm.kinds.language.learning.repeats import Selection
from charlm.kinds.language.learning.spool import scratch_file
from charlm.kinds.language.learning.trainable import grown_weights, initial_weights, with_new_index
from charlm.kinds.language.modelfile import ModelParts
from charlm.layers import CELLS
from charlm.layers.counts.index import sort_places
from charlm.layers.counts.reference import MATCH_LIMIT
from charlm.text.tokenizers import UNK
from charlm.training import hardware
from charlm.training.events import Note, Preparing, Report
from charlm.training.nn.compiled_scan import kernel_threads
from charlm.training.options import TrainOptions
from charlm.training.processes import Ranks

_LARGEST_UNMAPPED = 2**24  # tokens


def first_model(
    corpus: Corpus, options: TrainOptions, seed: int, base: ModelParts | None, ranks: Ranks, report: Report
) -> tuple[LanguagePlan, ModelParts]:
    resets = corpus.facts.sequences / len(corpus.tokens)
    speed, cpu_speed = hardware.speeds(ranks.device, resets) if options.seconds else (0, 0)
    machine = Machine(speed * ranks.size, cpu_speed, ranks.size, ranks.device.type == "cuda")
    plan, shape = Planner(corpus, options, base, machine).choose(seed)
    floats = shape.layers * shape.hidden * (2 * len(CELLS[shape.cell].gates) + 6)
    floats += 8 * shape.embedding + 4 * (plan.candidates or shape.vocabulary)
    hardware.check_memory(shape.parameters, floats * plan.bptt * plan.batch_size, ranks)

    selection = Selection(corpus.repeats, plan.counted_room)
    shape = replace(shape, counted_tokens=plan.inherited_tokens + selection.tokens)
    for note in _notes(corpus, plan, selection, base):
        report(Note(note))
    facts, fingerprints = corpus.facts, corpus.fingerprints
    if base:
        weights = grown_weights(base.tensors, shape, corpus.counts, seed)
        if (
            shape.counted_tokens
            and base.architecture.has_counts
            and not base.training.get("index_dropout", 0) + base.architecture.counted_tokens
        ):
            weights |= with_new_index(weights, shape)
        facts = replace(facts, longest=max(facts.longest, base.corpus.longest))
        if base.fingerprints and base.fingerprints.exact:
            fingerprints = fingerprints and fingerprints | base.fingerprints
    else:
        counts = corpus.counts.astype(float)
        counts[UNK] += counts @ unknown_rates(corpus)
        weights = initial_weights(shape, counts, seed)
    return plan, ModelParts(
        architecture=shape,
        tensors=weights | _index(shape, selection, corpus.tokens.dtype, report),
        tokenizer=corpus.tokenizer,
        corpus=facts,
        fingerprints=fingerprints,
        labels=corpus.labels,
        training={"base": base.training.get("base") if base else None},
    )


def _index(shape: Architecture, selection: Selection, ids: np.dtype[Any], report: Report) -> dict[str, NDArray[Any]]:
    if not (tokens := shape.counted_tokens):
        return {}
    text, order, filled = _room(MATCH_LIMIT + tokens, ids), _room(tokens, np.dtype(np.int32)), 0
    for part in selection.text():
        text[filled : filled + len(part)] = part
        filled += len(part)
    sort_places(text, order, kernel_threads(), lambda done: report(Preparing("counting", done, tokens)))
    return {"counted_text": text, "counted_order": order}


def _room(length: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A large array lies in a file, so that the system can take its memory back."""
    if length <= _LARGEST_UNMAPPED:
        return np.empty(length, dtype)
    with scratch_file() as file:
        # A sparse file would crash the process when the disk fills up, where this raises an error.
        for _ in range(0, length * dtype.itemsize, 2**20):
            file.write(bytes(2**20))
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=length))


def _notes(corpus: Corpus, plan: LanguagePlan, selection: Selection, base: ModelParts | None) -> Iterator[str]:
    if 0 < plan.counted_room < selection.countable_tokens:
        bound = "time and memory" if plan.seconds else "memory"
        share = selection.tokens / selection.countable_tokens
        yield f"The index counts {share:.0%} of the corpus, taken evenly from all over it, to bound its {bound}."
    if base and not corpus.pretrained and corpus.fingerprints and not (base.fingerprints and base.fingerprints.exact):
        yield "The model given to --init has no exact fingerprints, so --novel will know only this corpus."
