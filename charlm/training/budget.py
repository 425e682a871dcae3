"""How far through its budget a run is, and the learning rate that follows."""

import time
from dataclasses import dataclass

from charlm.training.task import Plan

# Writing the model, showing samples and leaving Python.
_WIND_DOWN_SECONDS = 0.4
_WARM_UP_STEPS = 20
_DECAYING_SHARE, _AVERAGED_SHARE = 0.7, 0.4
_AVERAGED_STRIDE = 4  # neighbouring steps' weights differ too little to be worth the time


def schedule(step: int, progress: float, averaging: float = 0.0) -> float:
    """The share of the peak rate: a short warm-up, a plateau, then a straight line down to `averaging`."""
    falling = min(1, (1 - progress) / _DECAYING_SHARE)
    return min(1, (step + 1) / _WARM_UP_STEPS) * (averaging + (1 - averaging) * falling)


def is_averaged(step: int, progress: float, averaging: float) -> bool:
    """Whether the weights after this step count towards the model's."""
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
