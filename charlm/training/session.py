"""From a prepared corpus to trained weights: torch's settings, the loop, the last figures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from charlm.cores import available_cores
from charlm.errors import CharlmError, OptionError
from charlm.kinds.language.learning.corpus import Prepared
from charlm.kinds.language.modelfile import ModelParts
from charlm.kinds.language.results import SCORE_KEYS
from charlm.layers import scan_path
from charlm.training import checkpoints, hardware
from charlm.training.checkpoints import Checkpoint
from charlm.training.events import Note, Planned, Report
from charlm.training.loop import Loop
from charlm.training.options import TrainOptions
from charlm.training.output import resume_path
from charlm.training.processes import Ranks
from charlm.training.start import first_checkpoint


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
    with torch_settings(threads):
        if isinstance(earlier, Checkpoint):
            start = earlier
        else:
            start = ranks.made_by_leader(partial(first_checkpoint, prepared, options, earlier, ranks, report))
        _check(start, prepared, ranks)
        _announce(start, prepared, ranks, threads, report)
        loop = Loop(start, prepared, ranks, threads, started)
        if loop.clock.extended:
            report(Note("Start-up and preparation took over half of the time. Training still gets half."))
        save = partial(checkpoints.write, resume_path(path)) if path else lambda checkpoint: None
        for event in loop.steps(interrupted, save, ranks.from_leader(options.checkpoint_every if path else None)):
            report(event)
        if "time" in start.best.training["asked"] and loop.position.step == start.plan.steps:
            report(Note("Training ended before its time was up: more passes over this corpus would not help."))
        valid = loop.validator.exact(loop.best) if loop.validator else None
    best = loop.recorded()
    figures = {key: getattr(valid, key) for key in SCORE_KEYS} if valid else None
    return replace(best, training={**best.training, "valid": figures}), loop.ending


def _check(start: Checkpoint, prepared: Prepared, ranks: Ranks) -> None:
    """The plan may come from another machine, or from a run with more processes."""
    if start.origin.digest != prepared.digest or start.best.tokenizer.pieces != prepared.tokenizer.pieces:
        raise CharlmError(
            "This process has another corpus or vocabulary than the first. Give every machine the same text and flags."
        )
    if start.plan.batch_size % ranks.size:
        raise OptionError(f"--batch-size {start.plan.batch_size} cannot be shared evenly by {ranks.size} processes.")
    hardware.check_memory(start.plan, ranks)


def _announce(start: Checkpoint, prepared: Prepared, ranks: Ranks, threads: int, report: Report) -> None:
    held_out = sum(len(text) + 1 for text in prepared.valid)
    kind, tokens = prepared.tokenizer.kind, len(prepared.tokens)
    report(Planned(start.plan, prepared.facts, kind, tokens, held_out, ranks.device.type, threads, ranks.size))
    if scan_path() == "numpy" and ranks.device.type == "cpu":
        report(Note("This is the slow path: the compiled scan is missing. Install a C compiler, then reinstall."))
    if step := start.position.step:
        seconds = start.position.spent.seconds_left
        report(Note(f"Going on from step {step:,}{'' if seconds is None else f', with {seconds:,.0f} s left'}."))


@contextmanager
def torch_settings(threads: int) -> Iterator[None]:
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
