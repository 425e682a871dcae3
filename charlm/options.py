"""How an option is declared and checked.

Each option is a field of an `Options` dataclass, beside the code that uses it. Everything else is derived from that:
its flag (cli/flags.py), its place in a Python call's signature and docstring (`takes`), and its static type
(keywords.py, which `make docs` generates).
"""

import inspect
import math
import numbers
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

from charlm.cores import available_cores
from charlm.errors import OptionError

UNITS = ("line", "paragraph")
LARGEST_SEED = 2**64 - 1
_LARGEST = {int: 2**62, float: sys.float_info.max}  # fits NumPy's and C's types, even after an addition
_SHOWN_CHARACTERS = 60
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Spec:
    """An option's help, range and spelling on the command line."""

    help: str
    flags: Sequence[str] = ()
    metavar: str | None = None
    choices: Sequence[str] = ()
    least: float | None = None
    most: float | None = None
    above: float | None = None
    below: float | None = None
    parse: Callable[[Any], Any] | None = None  # takes text or the final type, and raises ValueError

    @property
    def takes_integers(self) -> bool:
        """Whether the option names a column or a label, for which Python callers may give an integer."""
        return self.metavar == "NAME" and not self.parse

    def allowed(self) -> str:
        """The range in words, or nothing when any value will do."""
        bounds = {"at least": self.least, "above": self.above, "at most": self.most, "below": self.below}
        return " and ".join(f"{words} {bound:,}" for words, bound in bounds.items() if bound is not None)

    def admits(self, number: float) -> bool:
        return (
            -math.inf < number < math.inf
            and (self.least is None or number >= self.least)
            and (self.above is None or number > self.above)
            and (self.most is None or number <= self.most)
            and (self.below is None or number < self.below)
        )


def option(default: Any, help: str, **spec: Any) -> Any:
    """Declare a field of an `Options` class."""
    return field(default=default, metadata={"spec": Spec(help, **spec)})


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def duration(value: str | float) -> float:
    """Seconds, from a number or from text like "90s", "5m" or "2h"."""
    if not isinstance(value, str | bool):
        return float(value)
    if not (match := re.fullmatch(r"(-?\d*\.?\d+) ?([smhd]?)", str(value).strip().lower())):
        raise ValueError("write a duration like 90s, 5m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


@dataclass(frozen=True, kw_only=True)
class Options:
    """A group of options, checked when it is made. None means that the user left the choice to charlm."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            value = getattr(self, declared.name)
            if value is not None or declared.default is not None:
                checked = _checked(declared.name, value, value_type(declared), declared.metadata["spec"])
                object.__setattr__(self, declared.name, checked)

    @classmethod
    def sections(cls) -> dict[str, list[Field[Any]]]:
        """The options in the order of their help, by heading."""
        return {"Options": list(fields(cls))}

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        names = [declared.name for declared in fields(cls)]
        if unknown := [name for name in keywords if name not in names]:
            raise OptionError(f"There is no option {unknown[0]!r}. The options are: {', '.join(names)}.")
        return cls(**keywords)


def value_type(declared: Field[Any]) -> Any:
    """The type of an option's checked value, without `| None`."""
    return (get_args(declared.type) or (declared.type,))[0]


def keyword_type(declared: Field[Any]) -> Any:
    """The type that a Python caller may pass for an option."""
    spec, kind = declared.metadata["spec"], value_type(declared)
    if kind is Path or spec.parse is os.fspath:
        kind = str | os.PathLike[str]
    elif spec.parse:
        kind = next(iter(spec.parse.__annotations__.values()))
    elif spec.takes_integers:
        kind = str | int
    return kind | None if declared.default is None else kind


def keyword_help(declared: Field[Any]) -> str:
    """An option's help with its choices, range and default, and with flags spelt as keywords."""
    spec = declared.metadata["spec"]
    parts = [_as_keyword(word) if word.startswith("--") else word for word in spec.help.split()]
    if spec.choices:
        parts.append(f"One of: {', '.join(spec.choices)}.")
    if allowed := spec.allowed():
        parts.append(f"Range: {allowed}.")
    if declared.default not in (None, "") and declared.default is not False:
        parts.append(f"Default: {declared.default!r}.")
    return " ".join(parts)


def _as_keyword(flag: str) -> str:
    name = flag.rstrip(".,:;")
    keyword = f"{name[5:]}=False" if name.startswith("--no-") else name[2:]
    return f"`{keyword.replace('-', '_')}`{flag[len(name) :]}"


def takes(group: type[Options]) -> Callable[[_Function], _Function]:
    """Show a group's options in `help` and `inspect.signature` of a public call. The call itself is not wrapped.

    They replace `**options` in the signature, and are described before the "Example:" that ends the docstring.
    """

    def decorate(function: Any) -> Any:
        signature, lines = inspect.signature(function), []
        parameters = {name: each for name, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD}
        function.unpacked_options = group, [each for each in fields(group) if each.name not in parameters]
        for heading, section in group.sections().items():
            lines += ["", f"{heading}:", *(f"    {each.name}: {keyword_help(each)}" for each in section)]
            for each in section:
                keyword = inspect.Parameter(
                    each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=keyword_type(each)
                )
                parameters.setdefault(each.name, keyword)
        function.__signature__ = signature.replace(parameters=list(parameters.values()))
        function.__annotations__.pop("options", None)  # it names a type that only type checkers import
        summary, _, example = inspect.cleandoc(function.__doc__ or "").partition("\n\nExample:")
        function.__doc__ = "\n".join([summary, *lines, "", f"Example:{example}"])
        return function

    return decorate


def _checked(name: str, value: Any, kind: Any, spec: Spec) -> Any:
    flag = spec.flags[-1] if spec.flags else flag_of(name)
    if spec.takes_integers and isinstance(value, numbers.Integral) and abs(int(value)) <= _LARGEST[int]:
        value = str(value)
    if spec.parse:
        try:
            value = spec.parse(value)
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise OptionError(f"{flag} cannot be {_shown(value)}: {error}.") from None
    accepted: Any = {int: numbers.Integral, float: numbers.Real, Path: (str, os.PathLike)}.get(kind, kind)
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        raise OptionError(f"{flag} takes a value of type {kind.__name__}, not {_shown(value)}.")
    if kind in (int, float) and not spec.admits(value):
        raise OptionError(f"{flag} must be {spec.allowed() or 'a finite number'}, not {_shown(value)}.")
    if kind in (int, float) and spec.most is None and abs(value) > _LARGEST[kind]:
        raise OptionError(f"{flag} cannot be {_shown(value)}: the number is too large.")
    value = kind(value)
    if spec.choices and value not in spec.choices:
        raise OptionError(f"{flag} must be one of {', '.join(spec.choices)}, not {_shown(value)}.")
    return value


def _shown(value: Any) -> str:
    if isinstance(value, int) and abs(value) >= 10**_SHOWN_CHARACTERS:  # Python will not print the longest
        return f"a number of over {_SHOWN_CHARACTERS} digits"
    text = str(value) if isinstance(value, numbers.Real) else repr(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."


@dataclass(frozen=True, kw_only=True)
class ThreadOptions(Options):
    threads: int | None = option(None, "CPU threads. Default: the cores available, up to 8.", least=1, most=1024)

    @property
    def thread_count(self) -> int:
        return self.threads or min(available_cores(), 8)
