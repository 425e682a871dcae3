"""The `charlm` program: its commands, and how a refusal becomes a message and an exit status."""

import gc
import importlib
import importlib.util
import io
import os
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from charlm.cli import console
from charlm.errors import CharlmError, OptionError
from charlm.layers import scan_path
from charlm.version import __version__

SECTIONS = {
    "Make a model": ("train", "info", "export"),
    "Write and score text": ("sample", "next", "score", "perplexity", "filter", "rerank"),
    "Label and translate text": ("classify", "tag", "translate", "evaluate"),
    "Study a model": ("inspect", "compare", "gradients"),
}
COMMANDS = tuple(
    name for names in SECTIONS.values() for name in names if importlib.util.find_spec(f"charlm.cli.{name}")
)


class _Sections(TyperGroup):
    """Lists the commands by what they are for, each with the whole first paragraph of its help."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for title, names in SECTIONS.items():
            helps = {name: self.commands[name].help or "" for name in names if name in self.commands}
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text.split("\n\n")[0]) for name, text in helps.items()])


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=_Sections,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Rich's boxes leave the help a quarter of an 80-column terminal
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in commands:
        app.command(name)(importlib.import_module(f"charlm.cli.{name}").command)
    return app


def main() -> None:
    gc.set_threshold(50_000)  # imports and scores make many objects and few cycles
    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=errors, newline="\n")
    # Only the command in use is imported, which keeps start-up short.
    app = build_app([name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS)
    try:
        app(prog_name="charlm")
    except CharlmError as error:
        console.note(f"Error: {error}")
        sys.exit(2 if isinstance(error, OptionError) else 1)
    except MemoryError:
        console.note("Error: Out of memory. Use a smaller model, or shorter lines.")
        sys.exit(1)
    except OSError as error:
        console.note(f"Error: {error.filename or 'Cannot write the output'}: {error.strerror or error}.")
        _drop_output()
        sys.exit(1)


def _drop_output() -> None:
    """Keep Python from trying to flush stdout again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print_version(wanted: bool) -> None:
    if wanted:
        console.write(f"charlm {__version__} (scan: {scan_path()})\n")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the release and scan path.")
    ] = False,
) -> None:
    """Train a small language model on your own text, then sample from it and score with it.

    Example: charlm train corpora/names.txt && charlm sample --temperature 0.8
    """
