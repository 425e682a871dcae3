"""From a prepared corpus to trained weights: the first checkpoint, torch's settings, the loop, the last figures."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path

import torch

from charlm import modelfile
from charlm.cells import scan_path
from charlm.config import Budget, Reading, Recipe, TrainOptions, available_cores
from charlm.errors import CharlmError, OptionError
from charlm.modelfile import ModelParts
from charlm.results import SCORE_KEYS
from charlm.tokenizers import UNK
from charlm.training import hardware, inherit, planner, resume
from charlm.training.batches import unknown_rates
from charlm.training.events import Note, Planned, Report
from charlm.training.loop import Loop
from charlm.training.network import initial_weights
from charlm.training.output import resume_path
from charlm.training.prepare import Prepared
from charlm.training.ranks import Ranks
from charlm.training.resume import Checkpoint, Origin, Position
from charlm.version import __version__


def fit(
    prepared: Prepared,
    options: TrainOptions,
    earlier: Checkpoint | ModelParts | None,
    ranks: Ranks,
    path: Path | None,
    report: Report,
    interrupted: Callable[[], bool],
    started: float,
) -> tuple[ModelParts, str]:
    """The best model, and how the run ended: "finished", "interrupted" or "diverged"."""
    threads = options.threads or max(1, min(options.thread_count, available_cores() // hardware.local_processes()))
    with _torch_settings(threads):
        start: Checkpoint | None
        if isinstance(earlier, Checkpoint):
            start = earlier
        else:
            start = ranks.from_leader(_begin(prepared, options, earlier, ranks, report) if ranks.leader else None)
        assert start
        plan = start.plan
        if start.origin.digest != prepared.digest:
            raise CharlmError("This process has another corpus than the first. Give every machine the same text.")
        if plan.batch_size % ranks.size:
            raise OptionError(f"--batch-size {plan.batch_size} cannot be shared evenly by {ranks.size} processes.")
        hardware.check_memory(plan, ranks)
        held_out = sum(len(text) + 1 for text in prepared.valid)
        kind, tokens = prepared.tokenizer.kind, len(prepared.tokens)
        report(Planned(plan, prepared.facts, kind, tokens, held_out, ranks.device.type, threads, ranks.size))
        if scan_path() == "numpy" and ranks.device.type == "cpu":
            report(Note("This is the slow path: the compiled scan is missing. Install a C compiler, then reinstall."))

        with modelfile.checking(resume_path(path)) if path and start.tensors else nullcontext():
            loop = Loop(start, prepared, ranks, threads, started)
        if start.position.step:
            report(Note(f"Going on from step {start.position.step:,}."))
        if loop.clock.extended:
            report(
                Note(
                    "Start-up and preparation took over half of the time. Training still gets half, so this runs over."
                )
            )
        save = partial(resume.write, resume_path(path)) if path else lambda checkpoint: None
        for event in loop.steps(interrupted, save, ranks.from_leader(options.checkpoint_every if path else None)):
            report(event)
        if options.time and loop.ending == "finished" and loop.position.step == plan.steps:
            report(Note("Training ended before its time was up: more passes over this corpus would not help."))
        valid = loop.validator.exact(loop.best) if loop.validator else None
    best = loop.recorded()
    figures = {key: getattr(valid, key) for key in SCORE_KEYS} if valid else None
    return replace(best, training={**best.training, "valid": figures}), loop.ending


def _begin(
    prepared: Prepared, options: TrainOptions, base: ModelParts | None, ranks: Ranks, report: Report
) -> Checkpoint:
    """The checkpoint of a run that has taken no step."""
    seed = secrets.randbelow(2**32) if options.seed is None else options.seed
    plan, ngram_keys = planner.make_plan(prepared, options, seed, base.architecture if base else None, ranks)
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
        if ngram_keys is not None:
            weights["ngram_keys"] = ngram_keys

    asked = [declared.name for group in (Budget, Recipe) for declared in fields(group)] + ["vocab_size", "seed"]
    settings = {name: value for name, value in asdict(plan).items() if name not in ("architecture", "steps", "seconds")}
    training = settings | {
        "asked": {name: getattr(options, name) for name in asked if getattr(options, name) is not None},
        "fine_tuned": base is not None,
        "device": ranks.device.type,
        "release": __version__,
    }
    best = ModelParts(
        architecture=plan.architecture,
        tensors=weights,
        tokenizer=prepared.tokenizer,
        corpus=facts,
        fingerprints=fingerprints,
        training=training,
        curve=(),
    )
    origin = Origin(
        digest=prepared.digest,
        reading={declared.name: getattr(options, declared.name) for declared in fields(Reading)},
        valid=prepared.valid if options.valid else None,
        overwrite=options.overwrite,
    )
    return Checkpoint(best=best, plan=plan, origin=origin, position=Position(), tensors={})


@contextmanager
def _torch_settings(threads: int) -> Iterator[None]:
    """These are the whole process's, so a caller gets its own back."""
    previous = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    hardware.keep_freed_memory()
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    except torch.OutOfMemoryError:
        raise CharlmError("The GPU ran out of memory. Use a smaller --batch-size or --hidden.") from None
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(previous)
