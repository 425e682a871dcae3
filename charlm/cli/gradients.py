"""`charlm gradients`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, with_flags
from charlm.cli.inputs import note_if_waiting
from charlm.cli.models import find_model
from charlm.jobs.gradient_flow import Gradient, GradientOptions, measure

_SHOWN_DISTANCES = (1, 2, 5, 10, 20, 50, 100, 200, 500)


@with_flags
def command(
    *,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A text file, a folder, or - for stdin.")],
    models: Annotated[
        list[Path] | None,
        typer.Option("-m", "--model", metavar="MODEL", help="Once for each model. Default: as in other commands."),
    ] = None,
    options: GradientOptions,
    as_json: AsJson = False,
) -> None:
    """Measure how a prediction's gradient shrinks or grows with the distance back in the text.

    Example: charlm gradients test.txt -m rnn.safetensors -m lstm.safetensors --plot gradients.png
    """
    paths = models or [find_model(None)]
    note_if_waiting(file)
    curves = measure(paths, file, options)
    if short := [f"{len(curve)} for {curve[0].model}" for curve in curves if len(curve) < options.distance]:
        console.note(f"The text's sequences are short, so the distance stops at {', '.join(short)}.")
    points = [point for curve in curves for point in curve]
    if as_json:
        console.write_json(point.as_json() for point in points)
    elif console.on_terminal():
        _show(curves)
    else:
        console.write("".join(f"{p.model}\t{p.distance}\t{p.norm:.4g}\t{p.relative:.4g}\n" for p in points))


def _show(curves: Sequence[Sequence[Gradient]]) -> None:
    lengths = {len(curve) for curve in curves}
    table = console.table("tokens back", *(console.visible(curve[0].model) for curve in curves))
    for distance in sorted(lengths | {each for each in _SHOWN_DISTANCES if each < max(lengths)}):
        shares = (f"{curve[distance - 1].relative:.2g}" if distance <= len(curve) else "-" for curve in curves)
        table.add_row(str(distance), *shares)
    console.write("The gradient's norm, relative to that at the token just before the prediction:\n")
    console.rich_console().print(table)
