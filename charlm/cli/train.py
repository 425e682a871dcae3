"""`charlm train`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, with_flags
from charlm.cli.inputs import note_if_waiting
from charlm.kinds.model import Model
from charlm.training.options import TrainOptions

if TYPE_CHECKING:
    from charlm.training.run import Outcome

Corpus = Annotated[
    list[str], typer.Argument(metavar="CORPUS", help="Text files, compressed or not, folders, or - for stdin.")
]


@with_flags
def command(*, corpus: Corpus, options: TrainOptions, as_json: AsJson = False) -> None:
    """Learn a model of a corpus. Whatever is not given is chosen from the corpus and the budget.

    Example: charlm train corpora/names.txt --time 30s
    """
    from charlm.cli.progress import display
    from charlm.kinds.train import Interrupted, train_model
    from charlm.training import processes
    from charlm.training.task import Sources

    # Start-up so far has been all computing, so the processor time tells when the command began.
    started = time.monotonic() - time.thread_time()
    sources = Sources(list(corpus))
    if processes.own_rank():
        train_model(sources, options, started=started)
        return
    for path in corpus:
        note_if_waiting(path)
    try:
        with display() as report:
            model, outcome = train_model(sources, options, report, name_by_corpus=True, started=started)
    except Interrupted as interruption:
        console.note(f"Interrupted. {interruption.outcome.whereabouts} Add --resume to go on.")
        _print_result(interruption.model, interruption.outcome, as_json)
        raise
    _show_summary(model, outcome)
    _print_result(model, outcome, as_json)


def _show_summary(model: Model[Any], outcome: "Outcome") -> None:
    task, parts = outcome.task, outcome.parts
    trained = f"Trained {parts.training['steps']:,} steps in {parts.training['seconds']:.1f} s."
    console.note(f"{trained} {task.summary(parts)}".rstrip())
    console.note("\n" + "".join(f"  {line}\n" for line in task.preview(parts, 5)))
    if parts.corpus_file:
        console.note(f"Share {outcome.path}, which holds no text. Keep {parts.corpus_file} private: it has the corpus.")
    elif parts.holds_text:
        console.note(f"Keep {outcome.path} private: anyone who has it can read the corpus.")
    command, *flags = model.command.split()
    console.note(" ".join(["Next: charlm", command, "-m", console.shell_quoted(outcome.path or ""), *flags]))


def _print_result(model: Model[Any], outcome: "Outcome", as_json: bool) -> None:
    if not as_json:
        console.write(f"{outcome.path}\n")
        return
    info = model.info()
    figures = {key: info["training"][key] for key in ("steps", "seconds", "valid")}
    summary = {"model": str(outcome.path), "cell": info["architecture"]["cell"], "parameters": info["parameters"]}
    console.write_json([summary | figures])
