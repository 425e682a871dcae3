"""The `charlm` program: how it starts, and how a refusal becomes a message and an exit status.

Nothing slow is imported at the top, so that Ctrl-C is handled from the start.
"""

import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from charlm.errors import CharlmError, OptionError

INTERRUPTED = 130


def main() -> None:
    gc.set_threshold(50_000)  # imports and scores make many objects and few cycles
    _prepare_streams()
    if hasattr(signal, "SIGBREAK"):
        signal.signal(signal.SIGBREAK, signal.default_int_handler)  # Ctrl-Break on Windows acts as Ctrl-C
    run(sys.argv[1:])


def run(arguments: list[str]) -> None:
    """Run one command line. It ends by raising SystemExit."""
    with _exiting_on_interrupt():
        from charlm.cli import console
        from charlm.cli.app import COMMANDS, build_app

        # Only the command in use is imported, which keeps start-up short.
        app = build_app([name for name in arguments[:1] if name in COMMANDS] or COMMANDS)
    console.running_command.set("".join(arguments[:1]))
    try:
        if sys.stdout is None:
            raise CharlmError("Cannot write the output: stdout is closed. To drop it, send it to the null device.")
        app(arguments, prog_name="charlm", windows_expand_args=False)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except CharlmError as error:
        console.note(f"Error: {error}")
        sys.exit(2 if isinstance(error, OptionError) else 1)
    except MemoryError:
        console.note("Error: Out of memory. Use a smaller model, or shorter lines.")
        sys.exit(1)
    except OSError as error:
        # Typer ends quietly on a closed pipe, but Windows reports one as EINVAL, not EPIPE.
        if not (console.ON_WINDOWS and error.errno == errno.EINVAL and error.filename is None):
            console.note(f"Error: {error.filename or 'Cannot write the output'}: {error.strerror or error}.")
        _drop_output()
        sys.exit(1)


@contextmanager
def _exiting_on_interrupt() -> Iterator[None]:
    """A KeyboardInterrupt inside an import can come out as any other error, and there is nothing to save yet."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda number, frame: os._exit(INTERRUPTED))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _prepare_streams() -> None:
    # The next file to be opened would take a closed stream's number, and get what libraries print there.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    if sys.stderr is None:
        sys.stderr = os.fdopen(spare, "w")
    else:
        os.close(spare)
    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=errors, newline="\n")


def _drop_output() -> None:
    """Keep Python from trying to flush stdout again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
