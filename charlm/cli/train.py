"""`charlm train`, and `charlm compare`, which trains several cells."""

import time
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, Annotated, Any

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, with_flags
from charlm.cli.inputs import note_if_waiting
from charlm.cli.progress import display
from charlm.jobs.comparing import Compared, CompareOptions, Run, is_tie, plot_curves, summarize, train_all
from charlm.kinds.model import BaseModel
from charlm.training.options import TrainOptions

if TYPE_CHECKING:
    from charlm.training.run import Outcome

Corpus = Annotated[
    list[str], typer.Argument(metavar="CORPUS", help="Text files, compressed or not, folders, or - for stdin.")
]
_COLUMNS = ("cell", "hidden", "params", "bits/char", "spread", "tokens/s", "behind")


@with_flags
def train_command(*, corpus: Corpus, options: TrainOptions, as_json: AsJson = False) -> None:
    """Train a language model, text classifier, tagger or translator.

    Only CORPUS is needed. Every setting that you leave out is chosen to suit the corpus and the time.

    Example: charlm train corpora/names.txt --time 30s
    """
    from charlm.kinds.train import Interrupted, train_model
    from charlm.training import distributed
    from charlm.training.task import Sources

    # Start-up has not waited for anything, so its CPU time tells when the command began.
    started = time.monotonic() - time.thread_time()
    sources = Sources(list(corpus))
    if distributed.own_rank():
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


def _show_summary(model: BaseModel[Any], outcome: "Outcome") -> None:
    task, stored = outcome.task, outcome.stored
    trained = f"Trained {stored.training['steps']:,} steps in {stored.training['seconds']:.1f} s."
    console.note(f"{trained} {task.summary(stored)}".rstrip())
    console.note("\n" + "".join(f"  {line}\n" for line in task.preview(stored, 5)))
    if stored.corpus_file and not stored.training["valid"]:
        console.note(
            f"Keep {outcome.path} and {stored.corpus_file} private: with no text held out, a model learns its corpus "
            "by heart."
        )
    elif stored.corpus_file:
        console.note(
            f"Share {outcome.path}, which holds no text. Keep {stored.corpus_file} private: it has the corpus."
        )
    elif stored.holds_text:
        console.note(f"Keep {outcome.path} private: anyone who has it can read the corpus.")
    command, *flags = model.command.split()
    console.note(" ".join(["Next: charlm", command, "-m", console.shell_quoted(outcome.path or ""), *flags]))


def _print_result(model: BaseModel[Any], outcome: "Outcome", as_json: bool) -> None:
    if not as_json:
        console.write(f"{outcome.path}\n")
        return
    info = model.info()
    figures = {key: info["training"][key] for key in ("steps", "seconds", "valid")}
    summary = {"model": str(outcome.path), "cell": info["architecture"]["cell"], "parameters": info["parameters"]}
    console.write_json([summary | figures])


@with_flags
def compare_command(*, corpus: Corpus, options: CompareOptions, as_json: AsJson = False) -> None:
    """Train several recurrent cells at one size, on the same split and budget, and show which does best.

    Example: charlm compare corpora/names.txt --cells rnn,gru,lstm --steps 500 --plot cells.png
    """
    for path in corpus:
        note_if_waiting(path)
    runs: list[Run] = []
    try:
        with display() as report:
            runs.extend(train_all(corpus, None, options, report))
    except KeyboardInterrupt:
        if seeds := len(runs) // len(options.cell_names):
            console.note(f"Interrupted. These results are for the first {seeds} of {options.seeds} seeds.")
            _present(runs[: seeds * len(options.cell_names)], options, as_json)
        raise
    _present(runs, options, as_json)


def _present(runs: Sequence[Run], options: CompareOptions, as_json: bool) -> None:
    results = summarize(runs)
    ranking = sorted(results, key=lambda result: result.bits_per_char)
    rows = [_row(result, ranking[0]) for result in results]
    if as_json:
        console.write_json(result.as_json() for result in results)
    elif console.on_terminal():
        table = console.table(*_COLUMNS, text_columns=[_COLUMNS[0], _COLUMNS[-1]])
        for row in rows:
            table.add_row(*row)
        console.rich_console().print(table)
    else:
        console.write("".join("\t".join(row).replace(",", "") + "\n" for row in [_COLUMNS, *rows]))
    if len(results) > 1:
        console.note(_verdict(ranking))
    if options.plot:
        plot_curves(options.plot, results)


def _row(result: Compared, best: Compared) -> Sequence[str]:
    behind = "best" if result is best else f"+{result.bits_per_char - best.bits_per_char:.4f}"
    noise = result is not best and result.spread is not None and is_tie(result, best)
    return [
        result.cell,
        str(result.hidden),
        f"{result.recurrent_parameters:,}",
        console.figure(result.bits_per_char, 4),
        console.figure(result.spread, 4),
        f"{result.tokens_per_second:,}",
        behind + " ~" * noise,
    ]


def _verdict(ranking: Sequence[Compared]) -> str:
    if ranking[0].spread is None:
        return "One seed cannot tell a difference from noise. Use --seeds 3."
    order = "".join(f" {'~' if is_tie(*pair) else '<'} {pair[1].cell}" for pair in pairwise(ranking))
    ties = any(is_tie(*pair) for pair in combinations(ranking, 2))
    meaning = "~ marks a difference within the noise." if ties else "Each difference is beyond the noise."
    return f"Best first: {ranking[0].cell}{order}\n{meaning}"
