"""Noticing a loss that has turned NaN or exploded, and deciding what to do about it."""

import math
from dataclasses import dataclass

_TRIES = 5
_RATE_CUT = 0.2
# One step's loss is too noisy to judge, above all with a tiny batch or in a stretch of unusual text.
_HORIZON_TOKENS, _HORIZON_STEPS = 2048, 4
_KEEP_EVERY = 50


@dataclass
class Watchdog:
    """It sees only steps and losses, so neither a clock nor validation can change a run's path."""

    setbacks: int = 0
    first_loss: float | None = None
    recent_loss: float = 0.0
    recent_steps: int = 0  # since the start or the last setback
    kept_loss: float | None = None  # the lowest of any weights that were kept

    @property
    def rate_share(self) -> float:
        return _RATE_CUT**self.setbacks

    @property
    def exhausted(self) -> bool:
        return self.setbacks > _TRIES

    def accepts(self, loss: float, gradient_norm: float, tokens: int, blind_loss: float) -> bool:
        """Judge a step. A loss has exploded when it stays well above both a blind guess and the run's first."""
        if math.isfinite(loss + gradient_norm):
            if self.first_loss is None:
                self.first_loss = loss
            horizon = max(_HORIZON_STEPS, _HORIZON_TOKENS / tokens)
            self.recent_steps += 1
            self.recent_loss += (loss - self.recent_loss) / min(self.recent_steps, horizon)
            # An average over less than the horizon must be further out to count.
            ceiling = 1.25 * max(blind_loss, self.first_loss) + 1
            if self.recent_loss * min(1, self.recent_steps / horizon) < ceiling:
                return True
        self.setbacks += 1
        self.recent_steps = 0
        return False

    def keeps(self, step: int) -> bool:
        """Decide whether the weights that gave the last accepted loss become those to go back to."""
        lowest = self.first_loss if self.kept_loss is None else self.kept_loss
        if lowest is None or (step + 1) % _KEEP_EVERY or self.recent_loss > 1.2 * lowest + 0.2:
            return False
        self.kept_loss = self.recent_loss if self.kept_loss is None else min(self.kept_loss, self.recent_loss)
        return True
