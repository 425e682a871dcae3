"""Writing results and notes. Rich is imported only for a terminal, because it is slow to load."""

import contextlib
import json
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

ON_WINDOWS = os.name == "nt"
running_command: ContextVar[str] = ContextVar("running_command", default="")  # its name, such as "classify"
# Control characters, but for the tab and the line break, and those that reorder the text around them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LINE_ENDS = re.compile("[\x85\u2028\u2029]")  # legal in JSON, but some readers end a line there
_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class _Status:
    """A line on stderr that is drawn over and over, and wiped before anything else is written."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._width = 0

    def show(self, text: str, width: int) -> None:
        with self._lock, contextlib.suppress(OSError):
            sys.stderr.write(f"\r{' ' * self._width}\r{text}")
            sys.stderr.flush()
            self._width = width

    @contextlib.contextmanager
    def wiped(self) -> Iterator[None]:
        with self._lock:
            if self._width:
                self.show("", 0)
            yield


status = _Status()


def on_terminal() -> bool:
    return sys.stdout.isatty()


def visible(text: str) -> str:
    """Text that a terminal will show, not obey."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def write(text: str, as_json: bool = False) -> None:
    """To stdout, at once: exact in a pipe, made visible on a terminal."""
    terminal = on_terminal()
    if as_json:
        text = escaped_json(text, terminal)
    with status.wiped() if terminal else contextlib.nullcontext():
        sys.stdout.write(visible(text) if terminal else text)
        sys.stdout.flush()


def write_json(objects: Iterable[Mapping[str, Any]]) -> None:
    write("".join([json_text(each) + "\n" for each in objects]), as_json=True)


def json_text(value: Any) -> str:
    """JSON on one line. It has no NaN or infinity, so those become null."""
    try:
        return _encode_json(value)
    except ValueError:
        return _encode_json(json.loads(json.dumps(value), parse_constant=lambda name: None))


def escaped_json(text: str, terminal: bool = False) -> str:
    """JSON that is valid UTF-8, with escapes for what a terminal would obey."""
    if not text.isascii():
        # A file's name is often UTF-8 that the locale could not decode.
        with contextlib.suppress(UnicodeError):
            text = text.encode(errors="surrogateescape").decode()
        text = _LINE_ENDS.sub(_json_escape, text.encode(errors="backslashreplace").decode())
    return _CONTROLS.sub(_json_escape, text) if terminal else text


def _json_escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def note(text: str) -> None:
    # A run must outlive the terminal or the pipe that it reports to.
    with status.wiped(), contextlib.suppress(OSError):
        print(visible(text), file=sys.stderr, flush=True)


def quoted(texts: Iterable[str]) -> str:
    return ", ".join(repr(text if len(text) <= 30 else text[:29] + "…") for text in texts)


def shell_quoted(path: str | os.PathLike[str], windows: bool = ON_WINDOWS) -> str:
    """A path as the user would type it. Both cmd and PowerShell take double quotes, which no path there holds."""
    text = os.fspath(path)
    if windows:
        return text if re.fullmatch(r"[\w.:\\/-]+", text) else f'"{text}"'
    import shlex

    return text if re.fullmatch(r"[\w./-]+", text) else shlex.quote(text)


def rich_console(stderr: bool = False) -> "Console":
    """A console that reads no markup in strings, so that users' text stays text."""
    from rich.console import Console

    class BelowStatus(Console):
        def print(self, *objects: Any, **settings: Any) -> None:
            with status.wiped():
                super().print(*objects, **settings)

    return BelowStatus(stderr=stderr, markup=False, emoji=False, highlight=False)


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
