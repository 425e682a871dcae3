"""`charlm inspect` and `charlm gradients`, which look inside a network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, argument_text, with_flags
from charlm.cli.inputs import find_model, load_with_note, note_if_waiting
from charlm.errors import OptionError
from charlm.jobs.gradient_flow import Gradient, GradientOptions, measure
from charlm.jobs.inspecting import page
from charlm.jobs.outputs import OutputOptions, check_output
from charlm.kinds.supervised.labelling import ClassificationMixin
from charlm.storage import container
from charlm.text import files

_SHOWN_DISTANCES = (1, 2, 5, 10, 20, 50, 100, 200, 500)


@with_flags
def inspect_command(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The text to read, or - for all of stdin.")],
    *,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="The page to write.")] = None,
    model: ModelPath = None,
    label: Annotated[
        str | None,
        typer.Option(
            "--label", metavar="NAME", help="For a classifier or a labelled language model. Default: the likeliest."
        ),
    ] = None,
    options: OutputOptions,
    as_json: AsJson = False,
) -> None:
    """Draw the states and gates of a model as it reads a text, on one web page.

    Example: charlm inspect "the cats, which ate, were full" -o page.html
    """
    if output is None and not as_json:
        raise OptionError("Give -o page.html for a page, or --json for the figures.")
    path = find_model(model)
    opened = load_with_note(path)
    if output:
        check_output(output, options.overwrite, model=path)
    text = _all_of_stdin() if text == files.STDIN else argument_text(text)
    if label is None:
        inspection = opened.inspect(text)
    elif isinstance(opened, ClassificationMixin):
        inspection = opened.inspect(text, label=argument_text(label))
    else:
        raise OptionError(f"{path} is a {opened.stored.kind}, whose input has no label. Leave out --label.")
    if output:
        container.write_bytes(output, page(inspection, path.stem, opened.info()["architecture"]["cell"]).encode())
    if as_json:
        console.write_json(inspection.rows())
    else:
        console.write(f"{output}\n")


def _all_of_stdin() -> str:
    note_if_waiting(files.STDIN)
    return "\n".join(line for lines in files.read_lines(files.STDIN, files.Reading(), "line") for line in lines)


@with_flags
def gradients_command(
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
    curves = measure(paths, file, options, load_with_note)
    if short := [f"{len(curve)} for {curve[0].model}" for curve in curves if len(curve) < options.distance]:
        console.note(f"The text's sequences are short, so the distance stops at {', '.join(short)}.")
    points = [point for curve in curves for point in curve]
    if as_json:
        console.write_json(point.as_json() for point in points)
    elif console.on_terminal():
        _show_gradients(curves)
    else:
        console.write("".join(f"{p.model}\t{p.distance}\t{p.norm:.4g}\t{p.relative:.4g}\n" for p in points))


def _show_gradients(curves: Sequence[Sequence[Gradient]]) -> None:
    lengths = {len(curve) for curve in curves}
    table = console.table("tokens back", *(console.visible(curve[0].model) for curve in curves))
    for distance in sorted(lengths | {each for each in _SHOWN_DISTANCES if each < max(lengths)}):
        shares = (f"{curve[distance - 1].relative:.2g}" if distance <= len(curve) else "-" for curve in curves)
        table.add_row(str(distance), *shares)
    console.write("The gradient's norm, relative to that at the token just before the prediction:\n")
    console.rich_console().print(table)
