"""Showing a run as it goes: a live bar on a terminal, plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from charlm.cli import console
from charlm.kinds.language.model import LanguageModel
from charlm.training.events import Event, Note, Planned, Preparing, Report, Stepped, Validated

_QUIET_SECONDS = 2.0  # preparation that is quicker than this shows nothing
_SAMPLE_SECONDS = 4.0
_SAMPLE_WIDTH = 70


@contextmanager
def display() -> Iterator[Report]:
    shown = _Live() if sys.stderr.isatty() else _Plain()
    try:
        yield shown.report
    finally:
        shown.close()


def preview(model: LanguageModel, count: int) -> list[str]:
    samples = model.sample(count, temperature=0.8, max_length=_SAMPLE_WIDTH)
    return [sample.text.replace("\n", " / ") + "…" * (sample.finish == "length") for sample in samples]


def describe(event: Planned) -> list[str]:
    plan, facts, shape = event.plan, event.corpus, event.plan.architecture
    steps = None if plan.steps is None else _counted(plan.steps, "step")
    budget = " or ".join(filter(None, [f"{plan.seconds:g} s" if plan.seconds else None, steps]))
    ngrams = f", {shape.ngram_rows - 1:,} n-grams" if shape.ngram_orders else ""
    recall = f"Recall    what follows each of {shape.recall_entries - 1:,} contexts of the corpus"
    place = "a GPU" if event.device == "cuda" else _counted(event.threads, "thread")
    return [
        f"Corpus    unit {facts.unit}{' with carry' * facts.carry}, {_counted(facts.sequences, 'sequence')}, "
        f"{facts.characters:,} characters",
        f"Held out  {_counted(event.held_out, 'character')} for validation",
        f"Tokens    {event.tokenizer}, vocabulary {shape.vocabulary:,}, {event.tokens:,} to train on{ngrams}",
        *[recall] * bool(shape.recall_orders),
        f"Model     {shape.cell} {shape.layers} x {shape.hidden}, embedding {shape.embedding}, "
        f"{shape.parameters:,} parameters",
        f"Training  batch {plan.batch_size} x {plan.bptt}, rate {plan.lr:.2g}, dropout {plan.dropout:.2g}, "
        f"decay {plan.weight_decay:.2g}, seed {plan.seed}",
        f"Budget    {'at most ' * bool(plan.seconds)}{budget}, on {place}"
        + f" in each of {event.processes} processes" * (event.processes > 1),
    ]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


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
            line = f"step {event.point.step:>6,}  {preview(LanguageModel(event.best), 1)[0]}"
            self._bar.console.print(console.visible(line), style="dim", no_wrap=True, overflow="ellipsis")
