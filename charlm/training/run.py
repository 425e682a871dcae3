"""A whole run: claim the output, read the examples, plan, train and write. torch comes after the quick checks."""

import os
import secrets
import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from charlm.errors import CharlmError, OptionError
from charlm.options import flag_of
from charlm.storage import corpus_file
from charlm.storage.parts import Parts
from charlm.text.files import STDIN
from charlm.training import checkpoints, interrupts, output, torchrun
from charlm.training.checkpoints import Checkpoint, Origin
from charlm.training.events import Note, Report
from charlm.training.options import KIND_FLAGS, Budget, DataReading, Recipe, TrainOptions
from charlm.training.task import Earlier, Examples, Sources, Task
from charlm.version import __version__

if TYPE_CHECKING:
    from charlm.training.processes import Ranks

# From a kind's name, or None for the default kind.
FindKind: TypeAlias = Callable[[str | None], type[Examples]]

_PLANNED_FLAGS = ("batch_size", "bptt", "clip", "dropout", "epochs", "lr", "seed", "steps", "time", "weight_decay")


@dataclass(frozen=True)
class Outcome:
    parts: Parts
    ending: str  # "finished", "interrupted" or "diverged"
    path: Path | None
    task: Task


def run(
    find_kind: FindKind,
    sources: Sources,
    options: TrainOptions,
    report: Report,
    name_by_corpus: bool,
    started: float | None,
) -> Outcome:
    started = started or time.monotonic()
    alone = torchrun.processes() == 1
    if not alone and STDIN in sources.paths:
        raise CharlmError("Several processes cannot share stdin. Save the corpus to a file.")
    with ExitStack() as stack:
        # Joining imports torch, which is slow, so one process on its own first makes the checks that need none.
        ranks = stack.enter_context(_join(options, report)) if not alone or options.device == "cuda" else None
        path, before = None, (None, None)
        if torchrun.rank() == 0:
            stack.enter_context(interrupts.handled(signal.default_int_handler))
            path = stack.enter_context(output.claim(sources.paths, options, name_by_corpus))
            before = _open_earlier(find_kind, path, options)
        resumed, base = ranks.from_leader(before) if ranks else before
        options, earlier = _settle(options, resumed, base, report)
        kind = find_kind(options.task)
        _refuse_foreign(kind, sources, options)
        examples = kind.read(sources, options, earlier, report)
        if resumed and examples.digest != resumed.origin.digest:
            raise CharlmError("--resume needs the corpus that the run began with, and this corpus's text differs.")

        ranks = ranks or stack.enter_context(_join(options, report))
        from charlm.training import hardware
        from charlm.training.loop import Loop

        threads = stack.enter_context(hardware.computing(options))
        start = resumed or ranks.made_by_leader(partial(first_checkpoint, examples, options, base, ranks, report))
        if start.origin.digest != examples.digest:
            raise CharlmError("This process has another corpus than the first. Give all the same text and flags.")
        task = examples.task(start.plan, start.best, start.position.cursor, ranks, threads)
        interrupted = stack.enter_context(interrupts.deferred())
        save = partial(checkpoints.write, output.resume_path(path)) if path else None
        save_every = ranks.from_leader(options.checkpoint_every if path else None)
        parts, ending = Loop(task, start, ranks, threads, started).fit(report, interrupted, save, save_every)
        if path:
            parts = output.write_model(path, parts, ending == "interrupted", options.with_corpus)
        return Outcome(ranks.from_leader(parts), ending, path, task)


def first_checkpoint(
    examples: Examples, options: TrainOptions, base: Parts | None, ranks: "Ranks", report: Report
) -> Checkpoint:
    """A new run's plan, its first weights, and the record of what was asked. `base` is the model of --init."""
    seed = secrets.randbelow(2**32) if options.seed is None else options.seed
    plan, parts = examples.start(options, seed, base, ranks, report)
    chosen = {name: value for name, value in asdict(plan).items() if name not in ("steps", "seconds")}
    askable = [declared.name for group in (Budget, Recipe) for declared in fields(group)] + ["vocab_size", "seed"]
    asked = {name: value for name in askable if (value := getattr(options, name)) is not None}
    record = {"asked": asked, "fine_tuned": base is not None, "device": ranks.device.type, "release": __version__}
    origin = Origin(
        digest=examples.digest,
        reading={declared.name: getattr(options, declared.name) for declared in fields(DataReading)},
        valid=examples.kept_valid,
        overwrite=options.overwrite,
        with_corpus=options.with_corpus,
        threads=options.threads,
    )
    best = replace(parts, training={**chosen, **record, **parts.training}, curve=())
    return Checkpoint(best=best, plan=plan, origin=origin)


def _join(options: TrainOptions, report: Report) -> AbstractContextManager["Ranks"]:
    # On the slow path, torch's threads would spin between jobs, and crawl once another program wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("KMP_BLOCKTIME", "1")
    from charlm.training import processes

    return processes.join(options.device, report)


def _open_earlier(find_kind: FindKind, path: Path | None, options: TrainOptions) -> tuple[Any, Any]:
    """The checkpoint of --resume and the model of --init. At most one is not None."""
    if options.resume and path:
        checkpoint = checkpoints.read(output.resume_path(path), find_kind)
        if path.exists() and not (options.overwrite or checkpoint.origin.overwrite or _is_model_of(checkpoint, path)):
            raise CharlmError(
                f"{path} is not the model of the run to resume. Move it, or add --overwrite to replace it."
            )
        return checkpoint, None
    if options.init:
        return None, corpus_file.read_model(options.init, lambda kind: find_kind(kind).parts_class)
    return None, None


def _is_model_of(checkpoint: Checkpoint, path: Path) -> bool:
    own = checkpoint.best
    try:
        present = corpus_file.read_model(path, lambda kind: type(own))
    except CharlmError:
        return False
    same_settings = all(present.training.get(key) == own.training.get(key) for key in ("seed", "asked"))
    shapes = [{name: tensor.shape for name, tensor in parts.tensors.items()} for parts in (present, own)]
    same_corpus = present.sections().get("corpus") == own.sections().get("corpus")
    return same_settings and same_corpus and shapes[0] == shapes[1]


def _settle(
    options: TrainOptions, resumed: Checkpoint | None, base: Parts | None, report: Report
) -> tuple[TrainOptions, Earlier | None]:
    """The options in force, which take over whatever a checkpoint or the model of --init has settled."""
    if base:
        fixed = {"task": base.kind, **base.flags(resuming=False)}
        _refuse_contradictions(options, fixed, "the model given to --init")
        return replace(options, **fixed), Earlier(parts=base)
    if not resumed:
        return options, None
    best, origin, asked = resumed.best, resumed.origin, resumed.best.training["asked"]
    fixed = {"task": best.kind, **best.flags(resuming=True)}
    _refuse_contradictions(options, fixed | {"vocab_size": asked.get("vocab_size")}, "the run to resume")
    if overridden := [
        flag_of(name)
        for name in _PLANNED_FLAGS
        if getattr(options, name) not in (None, asked.get(name), getattr(resumed.plan, name, None))
    ]:
        report(Note(f"--resume keeps the run's own plan, so it ignores {', '.join(overridden)}."))
    if all(getattr(options, declared.name) == declared.default for declared in fields(DataReading)):
        fixed |= origin.reading
    fixed["with_corpus"] = options.with_corpus or origin.with_corpus
    fixed["threads"] = options.threads or origin.threads
    # The weights depend on the device. A run from a GPU may still go on where there is none.
    fixed["device"] = options.device or ("cpu" if best.training.get("device") == "cpu" else None)
    fixed["valid"] = fixed["vocab_size"] = None
    return replace(options, **fixed), Earlier(parts=best, resuming=True, valid=origin.valid)


def _refuse_contradictions(options: TrainOptions, fixed: dict[str, Any], source: str) -> None:
    defaults = TrainOptions()
    for name, value in fixed.items():
        if (given := getattr(options, name)) not in (getattr(defaults, name), value):
            here, there = _as_typed(name, given), _as_typed(name, value)
            raise CharlmError(f"{here} contradicts {source}, which has {there}. Leave that flag out.")


def _refuse_foreign(kind: type[Examples], sources: Sources, options: TrainOptions) -> None:
    """A flag that another kind takes would otherwise be ignored in silence."""
    defaults = TrainOptions()
    given = [name for name in KIND_FLAGS if getattr(options, name) != getattr(defaults, name)]
    foreign = [_as_typed(name, getattr(options, name)) for name in given if name not in kind.own_flags]
    foreign += [f"{name}=" for name in sources.beside if name != kind.beside]
    if foreign:
        raise OptionError(f"{foreign[0]} is not for --task {kind.parts_class.kind}. Leave it out, or change --task.")


def _as_typed(name: str, value: object) -> str:
    if value is None or (value is False and getattr(TrainOptions, name) is False):
        return f"no {flag_of(name)}"
    if isinstance(value, bool):
        return flag_of(name if value else f"no_{name}")
    return f"{flag_of(name)} {value}"
