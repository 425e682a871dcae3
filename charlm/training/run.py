"""A whole run: lock the output, read the dataset, plan, train and write. torch is imported after the quick checks."""

import json
import os
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, fields, replace
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any, TypeAlias

from charlm.errors import CharlmError, OptionError, require
from charlm.options import flag_of
from charlm.storage import corpus_file
from charlm.storage.stored_model import StoredModel
from charlm.text.files import STDIN
from charlm.training import checkpoints, distributed, output
from charlm.training.checkpoints import Checkpoint, Origin
from charlm.training.distributed import Ranks
from charlm.training.events import Report
from charlm.training.options import KIND_FLAGS, Budget, DataReading, Hyperparameters, TrainOptions
from charlm.training.task import Dataset, PriorModel, Sources, Task, TrainableKind
from charlm.version import __version__

# From a kind's name, or None for the default kind.
FindKind: TypeAlias = Callable[[str | None], TrainableKind]

_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # the last is Ctrl-Break on Windows
# These affect where and how a run executes, not what it learns, so --resume may change them.
_SESSION_FLAGS = ("output", "overwrite", "resume", "threads", "device", "checkpoint_every", "with_corpus")


@dataclass(frozen=True)
class Outcome:
    stored: StoredModel
    ending: str  # "finished", "interrupted" or "diverged"
    path: Path | None  # the file that holds `stored`
    task: Task
    spared: Path | None = None  # an earlier model that this unfinished run did not replace

    @property
    def whereabouts(self) -> str:
        """What to tell the user of an unfinished run's files."""
        spared = f"{self.spared} is unchanged, because only a finished run replaces it. " * bool(self.spared)
        return (spared + f"The best model so far is in {self.path}." * bool(self.path)).rstrip()


def run(
    find_kind: FindKind,
    sources: Sources,
    options: TrainOptions,
    report: Report,
    name_by_corpus: bool,
    started: float | None,
) -> Outcome:
    require("torch", "Training")
    started = started or time.monotonic()
    if distributed.world_size() > 1 and STDIN in sources.paths:
        raise CharlmError("Several processes cannot share stdin. Save the corpus to a file.")
    # On the slow path, torch's threads would spin between jobs, and crawl once another program wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    os.environ.setdefault("KMP_BLOCKTIME", "1")
    with ExitStack() as stack:
        group = stack.enter_context(distributed.meet())
        path, before, replacing = None, (None, None), False
        if distributed.own_rank() == 0:
            stack.enter_context(_on_signals(signal.default_int_handler))
            path = stack.enter_context(output.claim(sources.paths, options, name_by_corpus))
            before = _open_earlier(find_kind, path, options)
            replacing = _replaces_another_model(path, before[0], options)
        resumed, parent = group.from_leader(before) if group else before
        options, earlier = _settle(options, resumed, parent)
        kind = find_kind(options.task)
        _refuse_foreign(kind.dataset_class, sources, options)
        # Choosing the device imports torch, which is slow, so it waits for the checks on the corpus if it can.
        on_device = cache(partial(distributed.on_device, group, options.device, report))
        if options.device == "cuda":
            on_device()
        dataset = kind.dataset_class.read(sources, options, earlier, report)
        if resumed and dataset.digest != resumed.origin.digest:
            raise CharlmError(
                "--resume needs the corpus that the run began with, and this corpus's text differs. "
                "Give the same files, and leave out the flags that say how to read them."
            )

        ranks = on_device()
        from charlm.training import hardware
        from charlm.training.loop import Loop

        threads = stack.enter_context(hardware.computing(options))
        start = resumed or ranks.made_by_leader(
            partial(first_checkpoint, kind.task_class, dataset, options, parent, ranks, report)
        )
        if start.origin.digest != dataset.digest:
            raise CharlmError("This process has another corpus than the first. Give all the same text and flags.")
        start = replace(start, origin=replace(start.origin, overwrite=replacing))
        task = kind.task_class(dataset, start.plan, start.best, start.position.cursor, ranks, threads)
        signals: list[int] = []  # from here on, a signal asks the loop to stop between two steps
        stack.enter_context(_on_signals(lambda number, frame: signals.append(number)))
        save = partial(checkpoints.write, output.resume_path(path)) if path else None
        save_every = ranks.from_leader(options.checkpoint_every if path else None)
        loop = Loop(task, start, ranks, threads, started)
        stored, ending = loop.fit(report, lambda: bool(signals), save, save_every)
        spared = None
        if path and replacing and ending != "finished":
            spared, path = path, output.resume_path(path) if output.resume_path(path).exists() else None
        elif path:
            stored = output.write_model(path, stored, ending == "interrupted", options.with_corpus)
            output.record_run(path, ending == "diverged", report)
        return Outcome(ranks.from_leader(stored), ending, path, task, spared)


def first_checkpoint(
    task_class: type[Task],
    dataset: Dataset,
    options: TrainOptions,
    parent: StoredModel | None,
    ranks: Ranks,
    report: Report,
) -> Checkpoint:
    """A new run's plan, its first weights, and the record of what was asked. `parent` is the model of --init."""
    seed = secrets.randbelow(2**32) if options.seed is None else options.seed
    plan, stored = task_class.initialize(dataset, options, seed, parent, ranks, report)
    chosen = {name: value for name, value in asdict(plan).items() if name not in ("steps", "seconds")}
    askable = [declared.name for group in (Budget, Hyperparameters) for declared in fields(group)] + [
        "vocab_size",
        "seed",
    ]
    asked = {name: value for name in askable if (value := getattr(options, name)) is not None}
    record = {"asked": asked, "fine_tuned": parent is not None, "device": ranks.device.type, "release": __version__}
    origin = Origin(
        digest=dataset.digest,
        reading={name: value for name, value in _given(options).items() if hasattr(DataReading, name)},
        valid=dataset.kept_valid,
        flags=_given(options),
        with_corpus=options.with_corpus,
        threads=options.threads,
    )
    best = replace(stored, training={**chosen, **record, **stored.training}, curve=())
    return Checkpoint(best=best, plan=plan, origin=origin)


@contextmanager
def _on_signals(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Only the main thread can handle signals. A hang-up that is ignored, as under nohup, stays so."""
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (getattr(signal, name) for name in _SIGNALS if hasattr(signal, name)):
            if number.name != "SIGHUP" or signal.getsignal(number) is not signal.SIG_IGN:
                previous[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier or signal.SIG_DFL)


def _given(options: TrainOptions) -> dict[str, Any]:
    """The options that decide what is learnt and are not at their defaults, as JSON values."""
    defaults = vars(TrainOptions())
    given = {name: value for name, value in vars(options).items() if value != defaults[name]}
    return {name: _as_json(value) for name, value in given.items() if name not in _SESSION_FLAGS}


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=os.fspath))


def _open_earlier(find_kind: FindKind, path: Path | None, options: TrainOptions) -> tuple[Any, Any]:
    """The checkpoint of --resume and the model of --init. At most one is not None."""
    if options.resume and path:
        return checkpoints.read(output.resume_path(path), find_kind), None
    if options.init:
        parent = corpus_file.read_model(options.init, lambda kind: find_kind(kind).dataset_class.stored_class)
        return None, parent if options.with_corpus else parent.as_start()
    return None, None


def _replaces_another_model(path: Path | None, resumed: Checkpoint | None, options: TrainOptions) -> bool:
    """Whether the output holds anything but the model that an interruption of this run wrote."""
    if not (path and path.exists()):
        return False
    if not resumed or resumed.origin.overwrite:
        return True
    if _is_model_of(resumed, path):
        return False
    if not options.overwrite:
        raise CharlmError(f"{path} is not the model of the run to resume. Move it, or add --overwrite to replace it.")
    return True


def _is_model_of(checkpoint: Checkpoint, path: Path) -> bool:
    own = checkpoint.best
    try:
        present = corpus_file.read_model(path, lambda kind: type(own))
    except CharlmError:
        return False
    same_settings = all(present.training.get(key) == own.training.get(key) for key in ("seed", "asked"))
    shapes = [{name: tensor.shape for name, tensor in stored.tensors.items()} for stored in (present, own)]
    same_corpus = present.sections().get("corpus") == own.sections().get("corpus")
    return same_settings and same_corpus and shapes[0] == shapes[1]


def _settle(
    options: TrainOptions, resumed: Checkpoint | None, parent: StoredModel | None
) -> tuple[TrainOptions, PriorModel | None]:
    """The options in force, including those that the checkpoint or the model of --init fixes."""
    if parent:
        fixed = {"task": parent.kind, **parent.flags(resuming=False)}
        _refuse_contradictions(options, fixed, "the model given to --init")
        return replace(options, **fixed), PriorModel(stored=parent)
    if not resumed:
        return options, None
    best, origin = resumed.best, resumed.origin
    fixed = {"task": best.kind, **best.flags(resuming=True)}
    _refuse_contradictions(options, fixed, "the run to resume")
    _refuse_changes(options, resumed, fixed)
    # The flags of the first command still hold, unless the corpus is now read another way.
    fixed = origin.reading | (origin.flags or {}) | _given(options) | fixed
    fixed["with_corpus"] = options.with_corpus or origin.with_corpus
    fixed["threads"] = options.threads or origin.threads
    # The weights depend on the device. A run from a GPU may still go on where there is none.
    fixed["device"] = options.device or ("cpu" if best.training.get("device") == "cpu" else None)
    fixed["valid"] = fixed["vocab_size"] = fixed["init"] = None
    return replace(options, **fixed), PriorModel(stored=best, resuming=True, valid=origin.valid)


def _refuse_changes(options: TrainOptions, resumed: Checkpoint, fixed: dict[str, Any]) -> None:
    """A resumed run keeps its plan, so a flag may only repeat what the run was given or chose."""
    origin, training = resumed.origin, resumed.best.training
    own = (origin.flags or {}) | training["asked"]
    if origin.flags is None:
        # Older files tell only whether these were given.
        used = {"valid": origin.valid, "init": training.get("fine_tuned")}
        used["fingerprints"] = getattr(resumed.best, "fingerprints", None) is None
        own |= {name: _as_json(getattr(options, name)) for name in used if used[name]}
    for name, value in _given(options).items():
        only_reads = hasattr(DataReading, name)  # the digest checks these
        if name in fixed or only_reads or value in (own.get(name), getattr(resumed.plan, name, None)):
            continue
        has = f"has {_as_typed(name, own[name])}" if name in own else "was started without it"
        longer = " To train for longer, let it finish and then use --init." * hasattr(Budget, name)
        raise CharlmError(
            f"{_as_typed(name, value)} contradicts the run to resume, which {has}. Leave that flag out.{longer}"
        )


def _refuse_contradictions(options: TrainOptions, fixed: dict[str, Any], source: str) -> None:
    defaults = TrainOptions()
    for name, value in fixed.items():
        if (given := getattr(options, name)) not in (getattr(defaults, name), value):
            here, there = _as_typed(name, given), _as_typed(name, value)
            raise CharlmError(f"{here} contradicts {source}, which has {there}. Leave that flag out.")


def _refuse_foreign(kind: type[Dataset], sources: Sources, options: TrainOptions) -> None:
    """A flag that another kind takes would otherwise be ignored in silence."""
    defaults = TrainOptions()
    given = [name for name in KIND_FLAGS if getattr(options, name) != getattr(defaults, name)]
    foreign = [_as_typed(name, getattr(options, name)) for name in given if name not in kind.own_flags]
    foreign = [flag for flag in foreign if flag != "--base none"]
    foreign += [f"{name}=" for name in sources.answers if name != kind.answers_keyword]
    if foreign:
        raise OptionError(f"{foreign[0]} is not for --task {kind.stored_class.kind}. Leave it out, or change --task.")


def _as_typed(name: str, value: object) -> str:
    if value is None or (value is False and getattr(TrainOptions, name) is False):
        return f"no {flag_of(name)}"
    if isinstance(value, bool):
        return flag_of(name if value else f"no_{name}")
    return f"{flag_of(name)} {value}"
