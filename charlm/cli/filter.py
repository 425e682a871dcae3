"""`charlm filter`."""

from pathlib import Path
from typing import Annotated

import typer

from charlm.cli import console
from charlm.cli.flags import ModelPath, with_flags
from charlm.cli.inputs import note_if_waiting
from charlm.cli.models import open_model
from charlm.jobs.filtering import FilterOptions, Sieve
from charlm.text import files


@with_flags
def command(
    *,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A file, a folder, or - for stdin.")] = files.STDIN,
    model: ModelPath = None,
    against: Annotated[
        Path | None,
        typer.Option("--against", metavar="MODEL", help="Rank by how much likelier a line is than under this model."),
    ] = None,
    options: FilterOptions,
) -> None:
    """Print the lines that the model finds likeliest, unchanged and in their order.

    Example: charlm filter crawl.txt -m wanted.safetensors --against general.safetensors --keep 10%
    """
    sieve = Sieve(open_model(model), None if against is None else open_model(against), options)
    note_if_waiting(file)
    for lines in sieve.select(file):
        if console.on_terminal():
            lines = [line.replace("\r\n", "\n").replace("\r", "\n") for line in lines]
        console.write("".join(_ended(line, sieve.unit) for line in lines))
    console.note(f"Printed {sieve.passed:,} of {sieve.read:,} {sieve.unit}s.")


def _ended(text: str, unit: str) -> str:
    """With its own line end, if it had one. An empty line follows a paragraph."""
    body = text.rstrip("\r\n")
    return body + (text[len(body) :] or "\n") * (2 if unit == "paragraph" else 1)
