"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from charlm.errors import CharlmError
from charlm.kinds.language import modelfile
from charlm.kinds.language.learning.batches import Batches
from charlm.kinds.language.learning.corpus import Prepared
from charlm.kinds.language.modelfile import CurvePoint, ModelParts
from charlm.training.budget import Clock
from charlm.training.checkpoints import Checkpoint
from charlm.training.divergence import is_sound
from charlm.training.events import Event, Note, Stepped, Validated
from charlm.training.nn.optimizer import schedule
from charlm.training.processes import Ranks
from charlm.training.trainer import Trainer
from charlm.training.validation import Validator


class Loop:
    """Trains on from a checkpoint. When `steps` ends, `best` is the model and `ending` says why it ended."""

    def __init__(self, start: Checkpoint, prepared: Prepared, ranks: Ranks, threads: int, started: float) -> None:
        self._start, self._ranks = start, ranks
        self.plan, self.position, self.best = start.plan, start.position, start.best
        self.ending = "finished"
        self._trainer = Trainer(self.plan, start.best.tensors, prepared, ranks)
        if start.tensors:
            with modelfile.checking(start.source):
                self._trainer.restore(start.tensors)
        self._tokens = prepared.tokens
        self._batches = Batches(prepared, self.plan, self.position.cursor)
        self.validator = Validator(prepared, threads) if prepared.valid and ranks.leader else None
        self.clock = Clock(self.plan, self.position.spent, started)
        self._stepping_seconds, self._steps_timed = 0.0, 0
        self._saving_fails = False

    @property
    def tokens_per_second(self) -> float:
        """Of this command's steps, without validation and saving."""
        return self._steps_timed * self.plan.batch_size * self.plan.bptt / max(self._stepping_seconds, 1e-9)

    def steps(
        self, interrupted: Callable[[], bool], save: Callable[[Checkpoint], None], save_every: float | None
    ) -> Iterator[Event]:
        position, ranks, clock = self.position, self._ranks, self.clock
        next_save = 0.0 if save_every and not self._start.tensors else save_every or math.inf
        while True:
            # The leader's clock decides for all, so that every rank takes the same steps.
            decisions = [clock.progress(position.step), clock.training_seconds >= next_save] if ranks.leader else [0, 0]
            progress, save_now, stop = ranks.summed([*decisions, interrupted()])
            if progress >= 1 or position.watchdog.exhausted:
                self.ending = "diverged" if position.watchdog.exhausted else "finished"
                yield from self._validate()
                return
            if int(progress * self.plan.validations) > position.validations:
                position.validations = int(progress * self.plan.validations)
                yield from self._validate()
            if save_every and (stop or save_now):
                yield from self._save(save)
                next_save = clock.training_seconds + save_every
            if stop:
                # After the save, so that weights picked here cannot change the result of a resumed run.
                self.ending = "interrupted"
                yield from self._validate()
                return
            yield self._step(progress)

    def _step(self, progress: float) -> Event:
        plan, position, trainer, watchdog = self.plan, self.position, self._trainer, self.position.watchdog
        began, step = time.monotonic(), position.step
        own_loss, gradient_norm = trainer.backward(step, self._batches.next())
        loss = self._ranks.summed([own_loss])[0] / self._ranks.size
        position.step += 1
        if not watchdog.accepts(loss, gradient_norm, plan.batch_size * plan.bptt, plan.architecture.vocabulary):
            trainer.go_back()
            retry = "" if watchdog.exhausted else f", at the lower rate {plan.lr * watchdog.rate_share:.3g}"
            return Note(
                f"The loss diverged at step {position.step} ({loss:.3g}). Back to the last good weights{retry}."
            )
        if watchdog.keeps(step):
            trainer.mark_good()
        trainer.update(schedule(step, progress) * watchdog.rate_share, gradient_norm)
        position.loss_sum += max(loss, 0)
        position.loss_steps += 1
        self._stepping_seconds += time.monotonic() - began
        self._steps_timed += 1
        progress = self.clock.progress(position.step)
        return Stepped(position.step, progress, self.clock.seconds_left(), self.tokens_per_second, loss)

    def _validate(self) -> Iterator[Event]:
        """Keep the present weights if they are the best yet. With no held-out text, the latest sound ones are."""
        position = self.position
        if not self._ranks.leader or (self.best.curve and self.best.curve[-1].step == position.step):
            return
        began = time.monotonic()
        current = replace(self.best, tensors=self._trainer.export())
        sound = is_sound(current, self._tokens)
        loss = bits = None
        if sound and self.validator:
            loss, bits = self.validator.quick(current)
            self.clock.reserve((time.monotonic() - began) * (1 + self.validator.exact_cost))
            if not (sound := math.isfinite(loss)):
                loss = bits = None
        if sound and (loss is None or position.best_loss is None or loss < position.best_loss):
            self.best = replace(current, training={**current.training, "best_step": position.step})
            position.best_loss = loss
        point = CurvePoint(
            step=position.step,
            seconds=round(self.clock.seconds, 3),
            train_loss=position.loss_sum / position.loss_steps if position.loss_steps else None,
            valid_loss=loss,
            valid_bits_per_char=bits,
        )
        position.loss_sum, position.loss_steps = 0.0, 0
        self.best = replace(self.best, curve=(*self.best.curve, point))
        yield Validated(point, self.best)

    def _save(self, save: Callable[[Checkpoint], None]) -> Iterator[Event]:
        tensors = self._trainer.snapshot()
        if not self._ranks.leader:
            return
        best = self.recorded()
        # The first validation of a long run comes late, and until then the latest weights are the ones to look at.
        if self.position.step and not best.curve:
            latest = replace(best, tensors=self._trainer.export())
            best = latest if is_sound(latest, self._tokens) else best
        self.position.spent = self.clock.spent()
        try:
            save(replace(self._start, best=best, position=self.position, tensors=tensors))
            self._saving_fails = False
        except CharlmError as error:
            if not self._saving_fails:
                yield Note(f"{error} Training goes on and will try again. Any earlier checkpoint still stands.")
            self._saving_fails = True

    def recorded(self) -> ModelParts:
        """The best model, with the run's figures so far."""
        figures = {
            "steps": self.position.step,
            "seconds": round(self.clock.seconds, 3),
            "tokens_per_second": round(self.tokens_per_second),
        }
        return replace(self.best, training={**self.best.training, **figures})
