"""The commands as one Typer app, and what they all do alike."""

import glob
import importlib
import os
import stat
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from charlm.cli import console, meter
from charlm.errors import CharlmError, OptionError
from charlm.text import files, progress
from charlm.text.columns import MissingFlagsError
from charlm.version import __version__

SECTIONS = {
    "Make a model": ("train", "info", "export", "serve"),
    "Generate and correct text": ("sample", "next", "complete", "correct"),
    "Score and select text": ("score", "perplexity", "filter", "outliers", "rerank"),
    "Label and translate text": ("classify", "tag", "translate", "evaluate", "audit"),
    "Study a model": ("inspect", "compare", "gradients"),
}
COMMANDS = tuple(name for names in SECTIONS.values() for name in names)
# Any other command has a module of its own name.
_MODULES = {
    "compare": "train",
    "next": "sample",
    "correct": "complete",
    "perplexity": "score",
    "filter": "select",
    "outliers": "select",
    "rerank": "select",
    "audit": "evaluate",
    "gradients": "inspect",
    "export": "info",
}
_WITH_METER = (*SECTIONS["Score and select text"], "correct", "classify", "tag", "translate", "evaluate")
# A parameter's metavar says what it takes.
_PATHS = ("FILE", "FOLDER", "CORPUS", "MODEL", "DEV")
_TEXTS = ("TEXT", "NAME", "PATTERN", "REGEX")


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
        module = importlib.import_module(f"charlm.cli.{_MODULES.get(name, name)}")
        app.command(name, cls=_Command)(getattr(module, f"{name}_command"))
    return app


class _Sections(TyperGroup):
    """Lists the commands by what they are for, each with the whole first sentence of its help."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for title, names in SECTIONS.items():
            rows = [
                (name.ljust(width), _first_sentence(self.commands[name])) for name in names if name in self.commands
            ]
            with formatter.section(title):
                formatter.write_dl(rows)


class _Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the parameters under their headings, which Typer itself does only with Rich."""
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": []}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                sections.setdefault(heading_of(parameter), []).append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a second model, file or text where one is taken, because the first would be silently ignored."""
        ctx.meta["arguments"] = list(args)
        given = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for parameter, times in given.items():
            if times > 1 and not parameter.multiple and _metavar(parameter) in _PATHS + _TEXTS:
                flag = " / ".join(parameter.opts)
                raise OptionError(f"{flag} is given {times} times, and `charlm {self.name}` takes one. Give it once.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        if console.ON_WINDOWS:
            for parameter in self.params:
                if _metavar(parameter) in _PATHS and ctx.params.get(parameter.name):
                    ctx.params[parameter.name] = _expanded(ctx.params[parameter.name])
        self._refuse_writing_to_input(ctx)
        with progress.watched() as reading, progress.noted() as notes:
            try:
                with meter.shown(reading) if self.name in _WITH_METER else nullcontext():
                    return super().invoke(ctx)
            except MissingFlagsError as error:
                given = ctx.meta["arguments"]
                end = given.index("--") if "--" in given else len(given)
                command = map(
                    console.shell_quoted, ["charlm", str(self.name), *given[:end], *error.flags, *given[end:]]
                )
                raise CharlmError(f"{error} For example:\n  {' '.join(command)}") from None
            finally:
                for note in notes.values():
                    console.note(note)
                for skipped in reading.skipped.values():
                    if skipped.count:
                        console.note(skipped.note())

    def _refuse_writing_to_input(self, ctx: Any) -> None:
        """`score -f x.txt >> x.txt` would read its own results without end."""
        output = _status_of(sys.stdout)
        # `train . > log.txt` is harmless, because the log is empty until the corpus has been read.
        if not output or not stat.S_ISREG(output.st_mode) or (self.name == "train" and not output.st_size):
            return
        inputs: list[Any] = [files.STDIN]
        for parameter in self.params:
            if (
                _metavar(parameter) in _PATHS
                and parameter.name != "output"
                and (given := ctx.params.get(parameter.name))
            ):
                inputs += given if isinstance(given, list | tuple) else [given]
        for file in (file for path in inputs for file in files.files_in(path)):
            if (status := _status_of(sys.stdin if file == files.STDIN else file)) and os.path.samestat(status, output):
                raise CharlmError(f"{files.name_of(file)} is both an input and the output. Write to another file.")


def _status_of(file: Any) -> os.stat_result | None:
    with suppress(OSError, ValueError, AttributeError):
        return Path(file).stat() if isinstance(file, str | os.PathLike) else os.fstat(file.fileno())
    return None


def heading_of(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return "Arguments"
    return getattr(parameter, "rich_help_panel", None) or "Options"  # --help can be Click's own option


def _first_sentence(command: Any) -> str:
    paragraph = " ".join(command.help.split("\n\n")[0].split())
    return paragraph.split(". ")[0].removesuffix(".") + "."


def _metavar(parameter: Any) -> str:
    return (parameter.metavar or "").strip("[].")


def _expanded(given: Any) -> Any:
    """Windows leaves ~, variables and wildcards to each program. Only paths get them, so that text stays text."""
    if isinstance(given, list | tuple):
        return [match for pattern in given for match in _matches(pattern)]
    first, *others = _matches(given)
    if others:
        raise OptionError(f"{given} matches {len(others) + 1} files, where one is taken. Name one.")
    return first


def _matches(pattern: str | os.PathLike[str]) -> list[str]:
    text = os.fspath(pattern)
    if os.path.lexists(text):
        return [text]
    text = os.path.expandvars(os.path.expanduser(text))  # noqa: PTH111 - pathlib would respell the name
    return sorted(glob.glob(text.replace("[", "[[]"), recursive=True)) or [text]  # noqa: PTH207


def _print_version(wanted: bool) -> None:
    if wanted:
        from charlm.layers import scan_path

        console.write(f"charlm {__version__} (scan: {scan_path()})\n")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            help="Show the release, and whether the compiled kernels are in use.",
        ),
    ] = False,
) -> None:
    """Train a small recurrent model on your own text, then generate, score, label or translate with it.

    Example: charlm train corpora/names.txt && charlm sample --temperature 0.8
    """
