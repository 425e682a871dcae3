"""`charlm perplexity`."""

from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import note_if_waiting, one_line
from charlm.cli.models import note_unknown, open_model
from charlm.kinds.language.options import PerplexityOptions
from charlm.kinds.language.results import Perplexity
from charlm.text import files

_COUNTS = ("sequences", "tokens", "unknown")
_DIGITS = {"log_prob": 2, "perplexity": 3, "bits_per_char": 4}


@with_flags
def command(
    *,
    paths: Annotated[list[str], typer.Argument(metavar="FILE", help="Files, folders, or - for stdin.")],
    model: ModelPath = None,
    options: PerplexityOptions,
    as_json: AsJson = False,
) -> None:
    """Measure how well the model predicts whole files.

    Example: charlm perplexity test.txt --json
    """
    language_model = open_model(model)
    noted = False
    for file in paths:
        note_if_waiting(file)
        result = language_model.score_file(file, options)
        if not result.sequences:
            console.note(f"{files.name_of(file)} is empty, or only whitespace, so there is nothing to measure.")
        if result.unknown_texts and not noted:
            note_unknown(result.unknown_texts)
            noted = True
        if as_json:
            console.write_json([result.as_json()])
        elif console.on_terminal():
            _show(file, _figures(result))
        else:
            pairs = [f"{name}={figure.replace(',', '')}" for name, figure in _figures(result).items()]
            console.write("\t".join([one_line(file), *pairs]) + "\n")


def _figures(result: Perplexity) -> dict[str, str]:
    counts = {name: f"{getattr(result, name):,}" for name in _COUNTS}
    return counts | {name: console.figure(getattr(result, name), digits) for name, digits in _DIGITS.items()}


def _show(file: str, figures: dict[str, str]) -> None:
    """The name goes above its figures, which fill most of a narrow terminal."""
    table = console.table(*figures)
    table.add_row(*figures.values())
    terminal = console.rich_console()
    terminal.print(console.visible(file), style="bold cyan", soft_wrap=True)
    terminal.print(table)
