"""The checkpoint that a new run starts from: its plan, its first weights, and the record of what was asked."""

import secrets
from dataclasses import asdict, fields, replace
from typing import Any

from charlm.kinds.language.learning import planner
from charlm.kinds.language.learning.batches import unknown_rates
from charlm.kinds.language.learning.corpus import Prepared
from charlm.kinds.language.learning.trainable import initial_weights
from charlm.kinds.language.modelfile import ModelParts
from charlm.text.files import Reading
from charlm.text.tokenizers import UNK
from charlm.training import hardware, inherit
from charlm.training.checkpoints import Checkpoint, Origin, Position
from charlm.training.events import Note, Report
from charlm.training.options import Budget, Recipe, TrainOptions
from charlm.training.plan import Plan
from charlm.training.processes import Ranks
from charlm.version import __version__


def first_checkpoint(
    prepared: Prepared, options: TrainOptions, base: ModelParts | None, ranks: Ranks, report: Report
) -> Checkpoint:
    """`base` is the model of --init."""
    seed = secrets.randbelow(2**32) if options.seed is None else options.seed
    plan, indexes = planner.make_plan(prepared, options, seed, base, ranks)
    hardware.check_memory(plan, ranks)
    for note in planner.advice(prepared, options):
        report(Note(note))
    facts, fingerprints = prepared.facts, prepared.fingerprints
    if base:
        weights = inherit.grown_weights(base.tensors, prepared.counts, seed)
        facts = replace(facts, longest=max(facts.longest, base.corpus.longest))
        if fingerprints and not base.fingerprints:
            report(Note("The model given to --init has no fingerprints, so this one has none, and --novel is refused."))
        fingerprints = fingerprints | base.fingerprints if fingerprints and base.fingerprints else None
    else:
        counts = prepared.counts.astype(float)
        counts[UNK] += counts @ unknown_rates(prepared)
        weights = initial_weights(plan.architecture, counts, seed)

    best = ModelParts(
        architecture=plan.architecture,
        tensors={**weights, **indexes},
        tokenizer=prepared.tokenizer,
        corpus=facts,
        fingerprints=fingerprints,
        training=_settings(plan, options)
        | {"fine_tuned": base is not None, "device": ranks.device.type, "release": __version__},
        curve=(),
    )
    origin = Origin(
        digest=prepared.digest,
        reading={declared.name: getattr(options, declared.name) for declared in fields(Reading)},
        valid=prepared.valid if options.valid else None,
        overwrite=options.overwrite,
        threads=options.threads,
    )
    return Checkpoint(best=best, plan=plan, origin=origin, position=Position(), tensors={})


def _settings(plan: Plan, options: TrainOptions) -> dict[str, Any]:
    chosen = {name: value for name, value in asdict(plan).items() if name not in ("architecture", "steps", "seconds")}
    askable = [declared.name for group in (Budget, Recipe) for declared in fields(group)] + ["vocab_size", "seed"]
    return chosen | {"asked": {name: value for name in askable if (value := getattr(options, name)) is not None}}
