"""`charlm perplexity`."""

from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, with_flags
from charlm.cli.inputs import note_if_waiting
from charlm.cli.models import note_unknown, open_model
from charlm.config import PerplexityOptions
from charlm.results import Perplexity

_COLUMNS = ("file", "sequences", "tokens", "unknown", "log_prob", "perplexity", "bits_per_char")


@with_flags
def command(
    *,
    files: Annotated[list[str], typer.Argument(metavar="FILE", help="Files, folders, or - for stdin.")],
    model: ModelPath = None,
    options: PerplexityOptions,
    as_json: AsJson = False,
) -> None:
    """Measure how well the model predicts whole files.

    Example: charlm perplexity test.txt --json
    """
    language_model = open_model(model)
    table = console.table(*_COLUMNS, text_columns=["file"]) if console.on_terminal() and not as_json else None
    noted = False
    try:
        for file in files:
            note_if_waiting(file)
            result = language_model._perplexity(file, options)
            if result.unknown_texts and not noted:
                note_unknown(result.unknown_texts)
                noted = True
            if as_json:
                console.write_json([result.as_json()])
            elif table:
                table.add_row(console.visible(file), *_figures(result))
            else:
                pairs = zip(_COLUMNS[1:], _figures(result), strict=True)
                console.write("\t".join([file, *(f"{name}={value.replace(',', '')}" for name, value in pairs)]) + "\n")
    finally:
        if table and table.row_count:
            console.rich_console().print(table)


def _figures(result: Perplexity) -> list[str]:
    counts = [f"{count:,}" for count in (result.sequences, result.tokens, result.unknown)]
    return [
        *counts,
        console.figure(result.log_prob, 2),
        console.figure(result.perplexity),
        console.figure(result.bits_per_char, 4),
    ]
