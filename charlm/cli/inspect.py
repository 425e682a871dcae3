"""`charlm inspect`."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from charlm.cli import console
from charlm.cli.flags import AsJson, ModelPath, argument_text, with_flags
from charlm.cli.inputs import note_if_waiting
from charlm.cli.models import find_model, note_if_alone
from charlm.errors import OptionError
from charlm.jobs.inspecting import page
from charlm.jobs.outputs import OutputOptions, check_output
from charlm.kinds import load
from charlm.kinds.supervised.labelling import Labelling
from charlm.storage import container
from charlm.text import files


@with_flags
def command(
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
    opened = load(path)
    note_if_alone(opened, path)
    if output:
        check_output(output, options.overwrite, model=path)
    text = _all_of_stdin() if text == files.STDIN else argument_text(text)
    if label is None:
        inspection = opened.inspect(text)
    elif isinstance(opened, Labelling):
        inspection = cast(Any, opened).inspect(text, label=argument_text(label))
    else:
        raise OptionError(f"{path} is a {opened.parts.kind}, which reads a text under no label. Leave out --label.")
    if output:
        container.write_bytes(output, page(inspection, path.stem, opened.info()["architecture"]["cell"]).encode())
    if as_json:
        console.write_json(inspection.rows())
    else:
        console.write(f"{output}\n")


def _all_of_stdin() -> str:
    note_if_waiting(files.STDIN)
    return "\n".join(line for lines in files.read_lines(files.STDIN, files.Reading(), "line") for line in lines)
