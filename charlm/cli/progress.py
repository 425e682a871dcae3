"""Showing a run as it goes: a live bar on a terminal, plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from charlm.cli import console
from charlm.training.events import Event, Note, Planned, Preparing, Report, Stepped, Validated, counted

_QUIET_SECONDS = 2.0  # preparation that is quicker than this shows nothing
_SAMPLE_SECONDS = 4.0


@contextmanager
def display() -> Iterator[Report]:
    shown = _Live() if sys.stderr.isatty() else _Plain()
    try:
        yield shown.report
    finally:
        shown.close()


def describe(event: Planned) -> list[str]:
    steps = None if event.steps is None else counted(event.steps, "step")
    budget = " or ".join(filter(None, [f"{event.seconds:g} s" if event.seconds else None, steps]))
    place = "a GPU" if event.device == "cuda" else counted(event.threads, "thread")
    place += f" in each of {event.processes} processes" * (event.processes > 1)
    lines = event.lines | {"Budget": f"{'at most ' * bool(event.seconds)}{budget}, on {place}"}
    return [f"{heading:<9} {line}" for heading, line in lines.items()]


def _clock_time(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


class _Plain:
    _REFRESH_SECONDS = 10.0

    def __init__(self) -> None:
        self._due = time.monotonic() + _QUIET_SECONDS
        self._last: Stepped | None = None
        self._train_loss: float | None = None
        self._valid_loss: float | None = None

    def report(self, event: Event) -> None:
        match event:
            case Note():
                self._say(event.text)
            case Planned():
                self._say("\n".join(describe(event)))
                self._due = time.monotonic() + self._REFRESH_SECONDS
            case Preparing() if self._is_due():
                share = event.characters / event.total if event.total else None
                self._show(share, f"{event.stage}: {event.characters:,} characters")
            case Stepped():
                smoothed = event.train_loss if self._train_loss is None else self._train_loss
                self._last, self._train_loss = event, smoothed + (event.train_loss - smoothed) / min(event.step, 20)
                if self._is_due():
                    self._show_step()
            case Validated():
                self._valid_loss = event.point.valid_loss
                self._validated(event)

    def close(self) -> None:
        """Nothing to clear."""

    def _is_due(self) -> bool:
        if due := time.monotonic() >= self._due:
            self._due = time.monotonic() + self._REFRESH_SECONDS
        return due

    def _show_step(self) -> None:
        if last := self._last:
            losses = f"train {console.figure(self._train_loss)}  valid {console.figure(self._valid_loss)}"
            speed = f"{_clock_time(last.seconds_left)} left  {last.tokens_per_second:,.0f} tokens/s"
            self._show(last.progress, f"{speed}  {losses}")

    def _say(self, text: str) -> None:
        console.note(text)

    def _show(self, share: float | None, text: str) -> None:
        console.note(text if share is None else f"{share:4.0%}  {text}")

    def _validated(self, event: Validated) -> None:
        self._show_step()
        self._due = time.monotonic() + self._REFRESH_SECONDS


class _Live(_Plain):
    """Redrawn between steps, with no thread of its own to take time from them."""

    _REFRESH_SECONDS = 0.25

    def __init__(self) -> None:
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        super().__init__()
        self._due = time.monotonic() + self._REFRESH_SECONDS
        self._sample_due = 0.0
        columns = BarColumn(14), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        self._bar = Progress(*columns, console=console.rich_console(stderr=True), auto_refresh=False, transient=True)
        self._task = self._bar.add_task("", total=1, visible=False)

    def report(self, event: Event) -> None:
        # A run must outlive its terminal.
        with contextlib.suppress(OSError):
            super().report(event)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._bar.live.stop()

    def _say(self, text: str) -> None:
        self._bar.console.print(console.visible(text), soft_wrap=True)

    def _show(self, share: float | None, text: str) -> None:
        self._bar.start()
        self._bar.update(self._task, completed=share or 0, description=text, visible=True, refresh=True)

    def _validated(self, event: Validated) -> None:
        if time.monotonic() >= self._sample_due:
            self._sample_due = time.monotonic() + _SAMPLE_SECONDS
            for example in event.preview():
                line = console.visible(f"step {event.point.step:>6,}  {example}")
                self._bar.console.print(line, style="dim", no_wrap=True, overflow="ellipsis")
