"""The training loop. It runs any `Task`."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from charlm.arrays import Tensors
from charlm.errors import CharlmError
from charlm.layers import scan_path
from charlm.storage.container import FORMAT_VERSION
from charlm.storage.stored_model import CurvePoint, StoredModel, are_usable, checking
from charlm.training.budget import Clock, is_averaged, schedule
from charlm.training.checkpoints import Checkpoint
from charlm.training.distributed import Ranks
from charlm.training.events import Note, Planned, Report, Stepped, Validated, ignore
from charlm.training.task import RandomStream, Task
from charlm.training.weights import Weights

# A larger model is not saved before its first step, because that would take a good part of a short budget.
_QUICKLY_SAVED_BYTES = 2**25


class Loop:
    """Trains from a checkpoint, even at step 0. `started` is when the command began, on `time.monotonic`."""

    def __init__(self, task: Task, start: Checkpoint, ranks: Ranks, threads: int, started: float) -> None:
        self._task, self._start, self._ranks, self._threads = task, start, ranks, threads
        self._plan, self._position, self._best = start.plan, start.position, start.best
        self._weights = Weights(task, start.best.tensors, self._plan, ranks)
        if start.tensors:
            with checking(start.source):
                self._weights.restore(start.tensors)
        self._clock = Clock(self._plan, self._position.spent, started)
        self._report: Report = ignore
        self._stepping_seconds, self._tokens = 0.0, 0  # of this command's steps, without validation and saving
        self._saving_fails = False

    def fit(
        self,
        report: Report = ignore,
        interrupted: Callable[[], bool] = lambda: False,
        save: Callable[[Checkpoint], None] | None = None,
        save_every: float | None = None,
    ) -> tuple[StoredModel, str]:
        """The best model, and how the run ended: "finished", "interrupted" or "diverged"."""
        self._report = report
        self._announce()
        position, ranks, clock = self._position, self._ranks, self._clock
        small = sum(tensor.nbytes for tensor in self._best.tensors.values()) < _QUICKLY_SAVED_BYTES
        next_save = 0.0 if save_every and small and not self._start.tensors else save_every or math.inf
        if self._best.training.get("fine_tuned") and not position.step:
            self._validate()  # the starting weights compete too, so that --init cannot make a model worse
        while True:
            # The leader's clock decides for all, so that every process takes the same steps.
            decisions = [clock.progress(position.step), clock.training_seconds >= next_save] if ranks.leader else [0, 0]
            progress, save_now, stop = ranks.summed([*decisions, interrupted()])
            validations = int(progress * self._plan.validations)
            validate_now = validations > position.validations
            # torchrun kills its processes 30 s after a signal, which may come during a longer validation.
            if save_every and (stop or save_now or (validate_now and ranks.size > 1)):
                self._save(save)
                next_save = clock.training_seconds + save_every
            if position.watchdog.exhausted:
                self._validate()
                self._save(save)
                return self._finish(), "diverged"
            if progress >= 1 or stop:
                # After the save, so that weights picked here cannot change the result of a resumed run.
                return self._finish(), "finished" if progress >= 1 else "interrupted"
            if validate_now:
                position.validations = validations
                self._validate()
            self._step(progress)

    def _announce(self) -> None:
        device, position = self._ranks.device.type, self._position
        self._report(
            Planned(
                self._plan.steps, self._plan.seconds, self._task.describe(), device, self._threads, self._ranks.size
            )
        )
        if scan_path() == "numpy" and device == "cpu":
            self._report(Note("This is the slow path: the compiled scan is missing. See docs/platforms.md."))
        if position.step:
            left = "" if position.spent.seconds_left is None else f", with {position.spent.seconds_left:,.0f} s left"
            self._report(Note(f"Going on from step {position.step:,}{left}."))
        if self._clock.extended:
            self._report(Note("Start-up and preparation took over half of the time. Training still gets half."))

    def _step(self, progress: float) -> None:
        plan, position, weights, watchdog = self._plan, self._position, self._weights, self._position.watchdog
        began, step = time.monotonic(), position.step
        own_loss, tokens = self._task.loss(RandomStream.STEP.generator(plan.seed, step), progress)
        gradient_norm = weights.backward(own_loss)
        loss = self._ranks.summed([own_loss.item()])[0] / self._ranks.size
        position.step += 1
        if not watchdog.accepts(loss, gradient_norm, tokens, self._task.blind_loss):
            weights.go_back()
            retry = "" if watchdog.exhausted else f", at the lower rate {plan.lr * watchdog.rate_share:.3g}"
            self._report(
                Note(f"The loss diverged at step {step + 1} ({loss:.3g}). Back to the last good weights{retry}.")
            )
            return
        if watchdog.keeps(step):
            weights.mark_good()
        weights.update(step, schedule(step, progress, plan.averaging) * watchdog.rate_share, gradient_norm)
        if is_averaged(step, progress, plan.averaging):
            weights.add_to_average()
        position.loss_sum += max(loss, 0)
        position.loss_steps += 1
        self._stepping_seconds += time.monotonic() - began
        self._tokens += tokens
        progress = self._clock.progress(position.step)
        self._report(Stepped(position.step, progress, self._clock.seconds_left(), self._speed(), loss))

    def _speed(self) -> float:
        return self._tokens / max(self._stepping_seconds, 1e-9)

    def _present(self) -> StoredModel | None:
        """The model with the current weights, or None if they have overflowed."""
        weights = self._weights.export()
        with np.errstate(all="ignore"):
            return self._task.export(self._best, weights) if are_usable(weights) else None

    def _validate(self) -> None:
        if self._ranks.leader and not (self._best.curve and self._best.curve[-1].step == self._position.step):
            self._keep_if_best()
        self._ranks.wait_for_leader()

    def _keep_if_best(self) -> None:
        """With no validation data, the latest usable weights count as the best."""
        position = self._position
        began, present = time.monotonic(), self._present()
        exported = time.monotonic()
        loss = bits = error = None
        with np.errstate(all="ignore"), torch.no_grad():
            measured = present and self._task.validate(present)
        if measured:
            self._clock.reserve(exported - began + (time.monotonic() - exported) * (1 + self._task.final_cost))
            loss, bits, error = measured if math.isfinite(measured.loss) else (None, None, None)
        figure = loss if error is None else error
        improved = figure is not None and (position.best_loss is None or figure <= position.best_loss)
        if present and (improved or not measured):
            self._best = replace(present, training={**present.training, "best_step": position.step})
            position.best_loss = figure
        point = CurvePoint(
            step=position.step,
            seconds=round(self._clock.seconds, 3),
            train_loss=position.loss_sum / position.loss_steps if position.loss_steps else None,
            valid_loss=loss,
            valid_bits_per_char=bits,
        )
        position.loss_sum, position.loss_steps = 0.0, 0
        self._best = replace(self._best, curve=(*self._best.curve, point))
        self._report(Validated(point, partial(self._task.preview, self._best, 1)))

    def _save(self, save: Callable[[Checkpoint], None] | None) -> None:
        tensors = self._weights.snapshot()
        if save:
            self._write(save, tensors)
        self._ranks.wait_for_leader()

    def _write(self, save: Callable[[Checkpoint], None], tensors: Tensors) -> None:
        # The first validation of a long run comes late, and until then the latest weights are the ones to look at.
        latest = self._present() if self._position.step and not self._best.curve else None
        self._position.spent = self._clock.spent()
        try:
            save(replace(self._start, best=self._recorded(latest or self._best), tensors=tensors))
            self._saving_fails = False
        except CharlmError as error:
            if not self._saving_fails:
                self._report(Note(f"{error} Training goes on and will try again. Any earlier checkpoint still stands."))
            self._saving_fails = True

    def _finish(self) -> StoredModel:
        self._validate()
        if "time" in self._best.training.get("asked", ()) and self._position.step == self._plan.steps:
            self._report(Note("Training ended before its time was up: more passes over this corpus would not help."))
        if self._position.step and self._best.training.get("best_step") == 0:
            self._report(Note("The weights of --init stayed the best, so they are kept. Try a smaller --lr."))
        with torch.no_grad():
            best, figures = self._task.finish(self._best) if self._ranks.leader else (self._best, None)
        return self._recorded(best, valid=figures)

    def _recorded(self, stored: StoredModel, **more: object) -> StoredModel:
        """The model, with the run's figures so far."""
        seconds, speed = round(self._clock.seconds, 3), round(self._speed())
        figures = {"steps": self._position.step, "seconds": seconds, "tokens_per_second": speed, **more}
        return replace(stored, training={**stored.training, **figures}, format_version=FORMAT_VERSION)
