"""`charlm next`."""

from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, argument_text, with_flags
from charlm.cli.models import note_unknown, open_model
from charlm.kinds.language.options import NextOptions
from charlm.kinds.language.scoring import first_unknowns

_BAR_WIDTH = 30


@with_flags
def command(
    text: Annotated[str, typer.Argument(help="The text so far. Default: none.", show_default=False)] = "",
    *,
    model: ModelPath = None,
    options: NextOptions,
    as_json: AsJson = False,
) -> None:
    """List the likeliest next tokens.

    Example: charlm next emm -k 5
    """
    predictions, unknown = open_model(model).predict(argument_text(text), options)
    if unknown:
        note_unknown(first_unknowns(unknown), "It is read as <UNK>.")
    if as_json:
        console.write_json(prediction.as_json() for prediction in predictions)
    elif console.on_terminal():
        table = console.table("token", "prob", "", text_columns=["token", ""])
        for each in predictions:
            shown = _on_one_line(each.token).replace(" ", "␣")
            table.add_row(console.visible(shown), f"{each.prob:.2%}", "█" * round(each.prob * _BAR_WIDTH))
        console.rich_console().print(table)
    else:
        console.write("".join(f"{each.prob:.6g}\t{_on_one_line(each.token)}\n" for each in predictions))


def _on_one_line(token: str) -> str:
    return token.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")
