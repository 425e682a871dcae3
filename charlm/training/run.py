"""A whole run: check, prepare, then train and write. torch is imported only after the checks that need none."""

import os
import signal
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from charlm.errors import CharlmError
from charlm.kinds.language import modelfile
from charlm.kinds.language.learning import spool
from charlm.kinds.language.learning.corpus import Inherited, check_tokenizer_options, prepare
from charlm.kinds.language.model import LanguageModel
from charlm.kinds.language.modelfile import ModelParts
from charlm.text import files
from charlm.text.files import PathLike
from charlm.training import checkpoints, inherit, interrupts, output, torchrun
from charlm.training.checkpoints import Checkpoint
from charlm.training.events import Note, Report, ignore
from charlm.training.options import TrainOptions

if TYPE_CHECKING:
    from charlm.training.processes import Ranks


@dataclass(frozen=True)
class Outcome:
    model: LanguageModel
    path: Path | None


class Interrupted(KeyboardInterrupt):
    """A signal stopped training. `model` is the best so far, and was saved if there is a `path`."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome, self.model, self.path = outcome, outcome.model, outcome.path


def is_leader() -> bool:
    """Whether this is the one process that reports and writes."""
    return torchrun.rank() == 0


def run(
    paths: Sequence[PathLike],
    texts: Iterable[str] | None,
    options: TrainOptions,
    report: Report = ignore,
    name_by_corpus: bool = False,
    started: float | None = None,
) -> Outcome:
    """`started` is when the command began, on `time.monotonic`."""
    started = started or time.monotonic()
    alone = torchrun.processes() == 1
    if not alone and files.STDIN in paths:
        raise CharlmError("Several processes cannot share stdin. Save the corpus to a file.")
    with ExitStack() as stack:
        # Joining imports torch, which is slow, so one process on its own first makes the checks that need none.
        group = stack.enter_context(_join(options)) if not alone or options.device == "cuda" else None
        path = earlier = None
        if is_leader():
            stack.enter_context(interrupts.handled(signal.default_int_handler))
            path = stack.enter_context(output.claim(paths, options, name_by_corpus))
            earlier = _open_earlier(path, options)
        if group:
            earlier = group.from_leader(earlier)
        options, inherited = _settle(options, earlier, report)
        for note in filter(None, (files.column_note(each, options) for each in paths)):
            report(Note(note))
        lines = spool.lines_of_files(paths, options) if texts is None else spool.lines_of_texts(texts)
        prepared = prepare(lines, options, report, inherited)
        group = group or stack.enter_context(_join(options))
        from charlm.training.session import fit

        interrupted = stack.enter_context(interrupts.deferred())
        parts, ending = fit(prepared, options, earlier, group, path, report, interrupted, started)
        if path:
            output.write_model(path, parts, keep_resume=ending == "interrupted")
        outcome = Outcome(LanguageModel(group.from_leader(parts)), path)
    if ending == "interrupted":
        raise Interrupted(outcome)
    if ending == "diverged":
        kept = f" The best weights are in {path}." if path else ""
        raise CharlmError(f"Training kept diverging, even at a far lower rate. Try a smaller --lr.{kept}")
    return outcome


def _join(options: TrainOptions) -> AbstractContextManager["Ranks"]:
    # Threads that spin for long between jobs make training ten times slower once another program wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    from charlm.training import processes

    return processes.join(options.device)


def _open_earlier(path: Path | None, options: TrainOptions) -> Checkpoint | ModelParts | None:
    """What the run goes on from: its own checkpoint, the model of --init, or nothing."""
    if not (options.resume and path):
        return modelfile.read(options.init) if options.init else None
    checkpoint = checkpoints.read(output.resume_path(path))
    if path.exists() and not (options.overwrite or checkpoint.origin.overwrite or _is_model_of(checkpoint, path)):
        raise CharlmError(f"{path} is not the model of the run to resume. Move it, or add --overwrite to replace it.")
    return checkpoint


def _is_model_of(checkpoint: Checkpoint, path: Path) -> bool:
    try:
        present, own = modelfile.read(path), checkpoint.best
    except CharlmError:
        return False
    same_settings = all(present.training.get(key) == own.training.get(key) for key in ("seed", "asked"))
    return same_settings and (present.corpus, present.architecture) == (own.corpus, own.architecture)


def _settle(
    options: TrainOptions, earlier: Checkpoint | ModelParts | None, report: Report
) -> tuple[TrainOptions, Inherited]:
    """The options in force, and what preparation takes over from a checkpoint or from the model of --init."""
    inherited = Inherited()
    if isinstance(earlier, Checkpoint):
        options, overridden = inherit.options_for_resume(options, earlier)
        if overridden:
            report(Note(f"--resume keeps the run's own plan, so it ignores {', '.join(overridden)}."))
        origin = earlier.origin
        inherited = Inherited(tokenizer=earlier.best.tokenizer, digest=origin.digest, valid=origin.valid)
    elif earlier:
        options, inherited = inherit.options_for_init(options, earlier), Inherited(tokenizer=earlier.tokenizer)
    check_tokenizer_options(options)
    return options, inherited
