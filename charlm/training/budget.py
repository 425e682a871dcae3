"""What sets the learning rate and ends a run: the schedule, the clock, and the divergence check."""

import math
import time
from dataclasses import dataclass
from typing import TypeVar

from charlm.training.task import Plan

# Writing the model, showing samples and leaving Python.
_WIND_DOWN_SECONDS = 0.4
_START_UP_SECONDS = 2.0  # importing torch, the last validation, and writing the model
_PLAIN_RNN_SHARE, _FINE_TUNING_SHARE = 0.3, 0.4
_Value = TypeVar("_Value")
_WARM_UP_STEPS = 20
_DECAYING_SHARE, _AVERAGED_SHARE = 0.7, 0.4
_AVERAGED_STRIDE = 4  # neighbouring steps' weights differ too little to be worth the time

_TRIES = 5
_RATE_CUT = 0.2
# One step's loss is too noisy to judge, above all with a tiny batch or in a stretch of unusual text.
_HORIZON_TOKENS, _HORIZON_STEPS = 2048, 4
_KEEP_EVERY = 50


def either(given: _Value | None, usual: _Value) -> _Value:
    """A flag's value, or else the planner's choice."""
    return usual if given is None else given


def training_seconds(seconds: float, preparation: float = 0.0) -> float:
    """What a budget leaves for the steps, which is never under half of it."""
    return max(seconds / 2, seconds - _START_UP_SECONDS - preparation)


def rate_share_for(cell: str | None, fine_tuning: bool = False) -> float:
    """A factor for the learning rate. A plain RNN has no gates, so its state explodes at the other cells' rate."""
    return (_PLAIN_RNN_SHARE if cell == "rnn" else 1) * (_FINE_TUNING_SHARE if fine_tuning else 1)


def schedule(step: int, progress: float, averaging: float = 0.0) -> float:
    """The share of the peak learning rate: a short warm-up, a plateau, then linear decay to `averaging`."""
    falling = min(1, (1 - progress) / _DECAYING_SHARE)
    return min(1, (step + 1) / _WARM_UP_STEPS) * (averaging + (1 - averaging) * falling)


def is_averaged(step: int, progress: float, averaging: float) -> bool:
    """Whether the weights after this step go into the weight average."""
    return progress > 1 - _AVERAGED_SHARE * averaging and step % _AVERAGED_STRIDE == 0


@dataclass
class Spent:
    """What the earlier commands of a resumed run used up."""

    seconds: float = 0.0
    progress: float = 0.0
    seconds_left: float | None = None


class Clock:
    def __init__(self, plan: Plan, spent: Spent, command_started: float) -> None:
        self._plan, self._before, self._command_started = plan, spent, command_started
        self._started = time.monotonic()
        self._window: float | None = None
        self._reserve = _WIND_DOWN_SECONDS
        self._progress = spent.progress
        self.extended = False
        if (limit := plan.seconds if spent.seconds_left is None else spent.seconds_left) is not None:
            preparation = self._started - command_started
            self.extended = preparation > limit / 2
            self._window = max(limit - preparation, limit / 2, 1e-3)

    @property
    def seconds(self) -> float:
        """The whole run's time so far, start-up included."""
        return self._before.seconds + time.monotonic() - self._command_started

    @property
    def training_seconds(self) -> float:
        """Since this command's first step."""
        return time.monotonic() - self._started

    def reserve(self, seconds: float) -> None:
        """Leave this long for the last validations."""
        self._reserve = _WIND_DOWN_SECONDS + seconds

    def progress(self, step: int) -> float:
        """From 0 to 1, by steps or by time, whichever runs out first. It never goes back."""
        if (steps := self._plan.steps) is not None:
            self._progress = max(self._progress, step / steps if steps else 1)
        if self._window is not None:
            share = self.training_seconds / max(self._window - self._reserve, 0.8 * self._window)
            self._progress = max(self._progress, self._before.progress + (1 - self._before.progress) * share)
        return min(self._progress, 1)

    def seconds_left(self) -> float:
        gained = self._progress - self._before.progress
        return max(0, self.training_seconds * (1 - self._progress) / gained) if gained > 0 else 0

    def spent(self) -> Spent:
        left = None if self._window is None else max(self._window - self.training_seconds, 0)
        return Spent(self.seconds, self._progress, left)


@dataclass
class DivergenceGuard:
    """Notices a loss that turns NaN or explodes. It sees only steps and losses, so timing cannot change a run."""

    setbacks: int = 0
    first_loss: float | None = None
    recent_loss: float = 0.0
    recent_steps: int = 0  # since the start or the last rollback
    kept_loss: float | None = None  # the lowest of any weights that were kept

    @property
    def rate_share(self) -> float:
        return _RATE_CUT**self.setbacks

    @property
    def exhausted(self) -> bool:
        return self.setbacks > _TRIES

    def accepts(self, loss: float, gradient_norm: float, tokens: int, blind_loss: float) -> bool:
        """Judge a step. A loss has exploded when it stays well above both a uniform guess and the first loss."""
        if math.isfinite(loss + gradient_norm):
            if self.first_loss is None:
                self.first_loss = loss
            horizon = max(_HORIZON_STEPS, _HORIZON_TOKENS / tokens)
            self.recent_steps += 1
            self.recent_loss += (loss - self.recent_loss) / min(self.recent_steps, horizon)
            # An average over fewer steps is noisier, so it must be higher to count.
            ceiling = 1.25 * max(blind_loss, self.first_loss) + 1
            if self.recent_loss * min(1, self.recent_steps / horizon) < ceiling:
                return True
        self.setbacks += 1
        self.recent_steps = 0
        return False

    def keeps(self, step: int) -> bool:
        """Decide whether the weights that gave the last accepted loss become the rollback point."""
        lowest = self.first_loss if self.kept_loss is None else self.kept_loss
        if lowest is None or (step + 1) % _KEEP_EVERY or self.recent_loss > 1.2 * lowest + 0.2:
            return False
        self.kept_loss = self.recent_loss if self.kept_loss is None else min(self.kept_loss, self.recent_loss)
        return True
