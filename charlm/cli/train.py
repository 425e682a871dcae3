"""`charlm train`."""

import shlex
import time
from typing import TYPE_CHECKING, Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, with_flags
from charlm.cli.inputs import note_if_waiting
from charlm.training.options import TrainOptions

if TYPE_CHECKING:
    from charlm.training.run import Outcome

Corpus = Annotated[list[str], typer.Argument(metavar="CORPUS", help="Text files, .gz files, folders, or - for stdin.")]


@with_flags
def command(*, corpus: Corpus, options: TrainOptions, as_json: AsJson = False) -> None:
    """Learn a model of a corpus. Whatever is not given is chosen from the corpus and the budget.

    Example: charlm train corpora/names.txt --time 30s
    """
    from charlm.cli.progress import display
    from charlm.training.events import ignore
    from charlm.training.run import Interrupted, is_leader, run

    # Start-up so far has been all computing, so the processor time tells when the command began.
    started = time.monotonic() - time.thread_time()
    if not is_leader():
        run(corpus, None, options, ignore, started=started)
        return
    for path in corpus:
        note_if_waiting(path)
    try:
        with display() as report:
            outcome = run(corpus, None, options, report, name_by_corpus=True, started=started)
    except Interrupted as interruption:
        console.note(f"Interrupted. The best model so far is in {interruption.path}. Add --resume to go on.")
        _print_result(interruption.outcome, as_json)
        raise
    _show_summary(outcome)
    _print_result(outcome, as_json)


def _show_summary(outcome: "Outcome") -> None:
    from charlm.cli.progress import preview

    training = outcome.model.info()["training"]
    summary = f"Trained {training['steps']:,} steps in {training['seconds']:.1f} s."
    if valid := training["valid"]:
        summary += (
            f" Validation: {valid['bits_per_char']:.3f} bits/char, perplexity {console.figure(valid['perplexity'], 2)}."
        )
    console.note(summary)
    console.note("\n" + "".join(f"  {line}\n" for line in preview(outcome.model, 5)))
    console.note(f"Next: charlm sample -m {shlex.quote(str(outcome.path))} --temperature 0.8")


def _print_result(outcome: "Outcome", as_json: bool) -> None:
    if not as_json:
        console.write(f"{outcome.path}\n")
        return
    info = outcome.model.info()
    figures = {key: info["training"][key] for key in ("steps", "seconds", "valid")}
    summary = {"model": str(outcome.path), "cell": info["architecture"]["cell"], "parameters": info["parameters"]}
    console.write_json([summary | figures])
