"""Noticing a loss that has turned NaN or exploded, and deciding what to do about it."""

import math
from dataclasses import dataclass

_TRIES = 5
_RATE_CUT = 0.2
_HORIZON_TOKENS = 512  # the loss of a tiny batch is too noisy to judge alone
_MARK_EVERY = 50


@dataclass
class Watchdog:
    """It sees only steps and losses, so neither a clock nor validation can change a run's path."""

    setbacks: int = 0
    first_loss: float | None = None
    recent_loss: float = 0.0

    @property
    def rate_share(self) -> float:
        return _RATE_CUT**self.setbacks

    @property
    def exhausted(self) -> bool:
        return self.setbacks > _TRIES

    def accepts(self, loss: float, gradient_norm: float, tokens: int, vocabulary: int) -> bool:
        """Judge a step. A loss has exploded when it is well above both a blind guess and the run's first."""
        if math.isfinite(loss + gradient_norm):
            if self.first_loss is None:
                self.first_loss = loss
            self.recent_loss += (loss - self.recent_loss) * min(1, tokens / _HORIZON_TOKENS)
            if self.recent_loss < 1.25 * max(math.log(vocabulary), self.first_loss) + 1:
                return True
        self.setbacks += 1
        self.recent_loss = 0.0
        return False

    def worth_keeping(self, step: int) -> bool:
        """Whether the weights that gave the last accepted loss should become those to go back to."""
        return step % _MARK_EVERY == 0 and self.first_loss is not None and self.recent_loss <= self.first_loss
