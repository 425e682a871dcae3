"""A whole run: check, prepare, then train and write. torch is imported only after the checks that need none."""

import os
import signal
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from charlm import container, corpus, modelfile
from charlm.config import TrainOptions
from charlm.corpus import PathLike
from charlm.errors import CharlmError
from charlm.model import LanguageModel
from charlm.modelfile import ModelParts
from charlm.training import inherit, interrupts, output, resume, spool
from charlm.training.events import Note, Report, ignore
from charlm.training.prepare import Inherited, Prepared, check_tokenizer_options, prepare
from charlm.training.resume import Checkpoint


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
    return int(os.environ.get("WORLD_SIZE", 1)) == 1 or os.environ.get("RANK", "0") == "0"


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
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and corpus.STDIN in paths:
        raise CharlmError("Several processes cannot share stdin. Save the corpus to a file.")
    with (
        interrupts.handled(signal.default_int_handler),
        output.claim(paths, options, name_by_corpus) if is_leader() else nullcontext() as path,
    ):
        earlier: Checkpoint | ModelParts | None = None
        if options.resume and path:
            earlier = _open_resume(path, options)
        elif options.init and is_leader():
            earlier = modelfile.read(options.init)

        def prepared_after(earlier: Checkpoint | ModelParts | None) -> tuple[Prepared, TrainOptions]:
            settled, inherited = _settle(options, earlier, report)
            lines = spool.lines_of_files(paths, settled) if texts is None else spool.lines_of_texts(texts)
            return prepare(lines, settled, report, inherited), settled

        # A lone process refuses a bad corpus before the slow import. A group first agrees on what it goes on from.
        alone = int(os.environ.get("WORLD_SIZE", 1)) == 1
        ready = prepared_after(earlier) if alone else None
        from charlm.training import ranks, session

        with ranks.join(options.device) as group:
            earlier = group.from_leader(earlier)
            prepared, settled = ready or prepared_after(earlier)
            with interrupts.deferred() as interrupted:
                parts, ending = session.fit(prepared, settled, earlier, group, path, report, interrupted, started)
                if path:
                    container.write(path, modelfile.pack(parts))
                    if ending != "interrupted":
                        output.resume_path(path).unlink(missing_ok=True)
    outcome = Outcome(LanguageModel(parts), path)
    if ending == "interrupted":
        raise Interrupted(outcome)
    if ending == "diverged":
        kept = f" The best weights are in {path}." if path else ""
        raise CharlmError(f"Training kept diverging, even at a far lower rate. Try a smaller --lr.{kept}")
    return outcome


def _open_resume(path: Path, options: TrainOptions) -> Checkpoint:
    checkpoint = resume.read(output.resume_path(path))
    if path.exists() and not (options.overwrite or checkpoint.origin.overwrite):
        present, own = modelfile.read(path), checkpoint.best
        if (present.training.get("seed"), present.corpus) != (own.training.get("seed"), own.corpus):
            raise CharlmError(f"{path} is the model of another run. Move it, or add --overwrite to replace it.")
    return checkpoint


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
