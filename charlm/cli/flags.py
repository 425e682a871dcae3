"""Turns groups of options into Typer's parameters, so that each is declared only once."""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import Field
from pathlib import Path
from typing import Annotated, Any

import typer

from charlm.errors import CharlmError
from charlm.options import Options, Spec, flag_of, value_type

ModelPath = Annotated[
    Path | None,
    typer.Option("-m", "--model", metavar="MODEL", help="Default: $CHARLM_MODEL, else the last one trained here."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


def option_groups(command: Callable[..., None]) -> dict[str, type[Options]]:
    """The parameters, as the command declares them, whose type is an `Options` class."""
    kinds = inspect.unwrap(command).__annotations__
    return {name: kind for name, kind in kinds.items() if inspect.isclass(kind) and issubclass(kind, Options)}


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each of the command's option groups by that group's flags."""
    groups = option_groups(command)
    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        if parameter.name in groups:
            sections = parameter.annotation.sections()
            parameters += [_parameter(declared, heading) for heading in sections for declared in sections[heading]]
        else:
            parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))

    @functools.wraps(command)
    def with_groups(**given: Any) -> None:
        for name, group in groups.items():
            own = (declared.name for section in group.sections().values() for declared in section)
            given[name] = group(**{each: _given(given.pop(each)) for each in own})
        command(**given)

    with_groups.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_groups.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_groups


def argument_text(argument: str) -> str:
    """An argument as UTF-8 text, whatever the locale made of its bytes."""
    try:
        return argument.encode(errors="surrogateescape").decode() if os.name == "posix" else argument
    except UnicodeError:
        raise CharlmError("An argument is not UTF-8 text. Put it in a file, and name its --encoding.") from None


def _given(value: Any) -> Any:
    return argument_text(value) if isinstance(value, str) else value


def _parameter(declared: Field[Any], heading: str) -> inspect.Parameter:
    spec: Spec = declared.metadata["spec"]
    kind = value_type(declared)
    flags = spec.flags or [flag_of(declared.name)]
    if kind is bool and declared.default is not False:
        flags = [f"{flags[0]}/--no-{flags[0][2:]}"]
    metavar = spec.metavar or "|".join(spec.choices) or {int: "N", float: "X", str: "TEXT"}.get(kind)
    if len(metavar or "") > 12:
        # A long list of choices would squeeze the help of every other flag.
        metavar, choices = declared.name.split("_")[-1].upper(), f" One of: {', '.join(spec.choices)}."
    else:
        choices = ""
    shown = (declared.default not in (None, "") and kind is not bool) or declared.default is True
    option = typer.Option(
        *flags, help=spec.help + choices, metavar=metavar, show_default=shown, rich_help_panel=heading
    )
    annotation = Annotated[(str if spec.parse else kind) | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        declared.name, inspect.Parameter.KEYWORD_ONLY, default=declared.default, annotation=annotation
    )
