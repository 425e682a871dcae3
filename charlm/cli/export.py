"""`charlm export`."""

from pathlib import Path
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import ModelPath, with_flags
from charlm.cli.models import find_model
from charlm.jobs.exporting import ExportOptions, export


@with_flags
def command(
    *,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The ONNX file to write.")],
    model: ModelPath = None,
    options: ExportOptions,
) -> None:
    """Write the model as an ONNX file, with its tokenizer in the metadata.

    Example: charlm export -o model.onnx
    """
    export(find_model(model), output, overwrite=options.overwrite)
    console.write(f"{output}\n")
