"""`charlm export`."""

from pathlib import Path
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import ModelPath, with_flags
from charlm.cli.models import find_model
from charlm.jobs.exporting import SUFFIXES, ExportOptions, export, types_path


@with_flags
def command(
    *,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="A .js, .mjs, .html or .onnx file.")],
    model: ModelPath = None,
    options: ExportOptions,
) -> None:
    """Write a language model as a JavaScript module, a web page or an ONNX file.

    Example: charlm export -o names.js
    """
    export(find_model(model), output, overwrite=options.overwrite, with_corpus=options.with_corpus)
    if options.with_corpus:
        console.note(
            f"{output} holds the corpus, so only you may read it. Leave out --with-corpus for a file to share."
        )
    if types := types_path(output):
        console.note(f"Its types are in {types}.")
    if output.suffix.lower() not in SUFFIXES:
        console.note(f"{output} is an ONNX file. For JavaScript or a web page, end the name in .js or .html.")
    console.write(f"{output}\n")
