"""`charlm evaluate`, and `charlm audit`, which cross-validates."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import find_model, load_with_note, note_if_waiting, one_line
from charlm.cli.progress import display
from charlm.jobs.auditing import Audited, AuditOptions, cross_validate
from charlm.kinds.supervised.model import EvaluateOptions, Evaluation
from charlm.training.task import Sources

Files = Annotated[list[str], typer.Argument(metavar="FILE", help="Files, folders, or - for stdin.")]
_MOST_LABELS, _MOST_CONFUSIONS, _MOST_AUDITED = 100, 10, 20


@with_flags
def evaluate_command(
    *,
    paths: Files,
    model: ModelPath = None,
    options: EvaluateOptions,
    as_json: AsJson = False,
) -> None:
    """Measure a model's labels, tags or translations against the right ones.

    Each FILE gets its own figures, which are percentages. A folder counts as one, and so do
    all the files of --label-by-file.

    Example: charlm evaluate test.csv --column text --label-column stars
    """
    opened = load_with_note(find_model(model))
    # Each of these files holds one label, so only together do they have a precision.
    together = options.label_by_file and not any(Path(path).is_dir() for path in paths)
    for files in [paths] if together else [[path] for path in paths]:
        note_if_waiting(files[0])
        result = opened.evaluate(files, **asdict(options))
        for note in result.notes:
            console.note(note)
        if as_json:
            console.write_json([result.as_json()])
        elif console.on_terminal():
            _show(result)
        else:
            figures = [f"{name}={value:.2f}" for name, value in result.figures().items()]
            console.write("\t".join([one_line(", ".join(files)), f"examples={result.examples}", *figures]) + "\n")


def _show(result: Evaluation) -> None:
    """The overall figures come last, where a long list of labels cannot push them off the screen."""
    terminal = console.rich_console()
    terminal.print(console.visible(result.file or ""), style="bold cyan", soft_wrap=True)
    if result.by_label:
        table = console.table("label", "examples", "precision", "recall", "f1", text_columns=["label"])
        commonest = set(sorted(result.by_label, key=lambda label: -result.by_label[label].examples)[:_MOST_LABELS])
        for label, (examples, *figures) in result.by_label.items():
            if label in commonest:
                table.add_row(console.visible(label), f"{examples:,}", *(f"{figure:.1f}" for figure in figures))
        if rarer := len(result.by_label) - len(commonest):
            table.add_row(f"and {rarer:,} rarer", style="dim")
        terminal.print(table, "")
    if result.confusions:
        headings = "commonest confusions", "taken for"
        table = console.table(*headings, "times", text_columns=headings)
        for answer, given, examples in result.confusions[:_MOST_CONFUSIONS]:
            table.add_row(console.visible(answer), console.visible(given) or "no label", f"{examples:,}")
        terminal.print(table, "")
    if result.thresholds:
        table = console.table("--min-prob", "coverage", "accuracy", "right among the labels given")
        for min_prob, *figures in result.thresholds:
            table.add_row(f"{min_prob:g}", *(f"{figure:.1f}" for figure in figures))
        terminal.print(table, "")
    table = console.table("examples", *result.figures())
    table.add_row(f"{result.examples:,}", *(f"{value:.2f}" for value in result.figures().values()), style="bold")
    terminal.print(table)


@with_flags
def audit_command(*, paths: Files, options: AuditOptions, as_json: AsJson = False) -> None:
    """List the rows of a labelled corpus that are most likely to be mislabelled.

    Each row is judged by a classifier that was trained without it, and none is kept. In a pipe, the columns
    are line, prob (of the given label), label, predicted and text.

    Example: charlm audit corpora/messages.csv --column text --label-column topic -k 10
    """
    for path in paths:
        note_if_waiting(path)
    with display() as report:
        rows, evaluation = cross_validate(Sources(list(paths)), options, report)
    figures = ", ".join(f"{name} {value:.1f}" for name, value in evaluation.figures().items())
    console.note(f"Cross-validated: {figures}.")
    with_file = len(paths) > 1 or Path(paths[0]).is_dir()
    if as_json:
        console.write_json(row.as_json() for row in rows)
    elif console.on_terminal():
        headings = "line", "prob", "label", "predicted", "text"
        table = console.table(*headings, text_columns=set(headings) - {"prob"})
        for row in (shown := rows[: options.k or _MOST_AUDITED]):
            table.add_row(*(console.visible(cell[:200]) + "…" * (len(cell) > 200) for cell in _cells(row, with_file)))
        console.rich_console().print(table)
        if len(shown) < len(rows):
            console.note(f"These are the {len(shown)} most doubtful rows. -k lists more.")
    else:
        console.write("".join("\t".join(_cells(row, with_file)) + "\n" for row in rows))


def _cells(row: Audited, with_file: bool) -> Sequence[str]:
    labels = (",".join(each) if isinstance(each, list) else each or "" for each in (row.label, row.predicted))
    return [f"{row.file}:" * with_file + str(row.line), f"{row.prob:.4f}", *labels, one_line(row.text)]
