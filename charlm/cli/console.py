"""Writing results and notes. Rich is imported only for a terminal, because it is slow to load."""

import contextlib
import json
import re
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

# Control characters, but for the tab and the line break, and those that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def on_terminal() -> bool:
    return sys.stdout.isatty()


def visible(text: str) -> str:
    """Text that a terminal will show, not obey."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def write(text: str) -> None:
    """To stdout, at once: exact in a pipe, made visible on a terminal."""
    sys.stdout.write(visible(text) if on_terminal() else text)
    sys.stdout.flush()


def write_json(objects: Iterable[Mapping[str, Any]]) -> None:
    text = "".join([_encode_json(each) + "\n" for each in objects])
    # These three are legal in JSON, but some readers take them for line ends.
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    write(_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text) if on_terminal() else text)


def note(text: str) -> None:
    # A run must outlive the terminal or the pipe that it reports to.
    with contextlib.suppress(OSError):
        print(visible(text), file=sys.stderr, flush=True)


def quoted(texts: Iterable[str]) -> str:
    return ", ".join(repr(text if len(text) <= 30 else text[:29] + "…") for text in texts)


def rich_console(stderr: bool = False) -> "Console":
    """A console that reads no markup in strings, so that users' text stays text."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(*columns: str, text_columns: Iterable[str] = ()) -> "Table":
    """A plain table. Columns hold figures and align right, but for `text_columns`."""
    from rich import box
    from rich.table import Table

    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        is_text = column in text_columns
        result.add_column(column, justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text)
    return result


def figure(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:,.{digits}f}" if abs(value) < 1e12 else f"{value:.3g}"
