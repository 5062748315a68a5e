"""When to slow down or stop, and which epoch to keep. All follow from the history, so a resumed run decides alike."""

import math
from dataclasses import dataclass

from glot_jax.training.checkpoints import History
from glot_jax.training.settings import Training

# An epoch of a small data set is only a few steps, so budgets in epochs have a floor in steps.
_PATIENCE_STEPS = 200
_DEFAULT_EPOCHS, _DEFAULT_STEPS = 100, 5000
# On separable data the loss falls for ever; a smaller gain than this does not buy more epochs.
_SMALLEST_GAIN = 1e-3


@dataclass(frozen=True)
class Stopping:
    training: Training
    steps_per_epoch: int
    # With no weights there is nothing to learn beyond the calibration, and one epoch scores that.
    learns: bool = True

    def best_epoch(self, history: History) -> int:
        """Counted from 1."""
        return 1 + max(range(len(history)), key=lambda epoch: merit(history[epoch], self.training.metric))

    def reason(self, history: History) -> str | None:
        """Why training ends here: "converged" or "max_epochs". None means that it goes on."""
        if history and not self.learns:
            return "converged"
        if self.training.patience is not None:
            patience = max(self.training.patience, math.ceil(_PATIENCE_STEPS / self.steps_per_epoch))
            if self._waits(history)[-1] >= patience:
                return "converged"
        limit = self.training.max_epochs or max(_DEFAULT_EPOCHS, math.ceil(_DEFAULT_STEPS / self.steps_per_epoch))
        return "max_epochs" if len(history) >= limit else None

    def rate_factor(self, history: History) -> float:
        """What is left of the learning rate after these epochs."""
        if (plateau := self.training.halve_after) is None:
            return 1.0
        return 0.5 ** sum(waited > 0 and waited % plateau == 0 for waited in self._waits(history))

    def _waits(self, history: History) -> list[int]:
        """At the start and after each epoch, how many epochs have passed since a gain."""
        to_beat, waits = -math.inf, [0]
        for score, _ in (merit(epoch, self.training.metric) for epoch in history):
            waits.append(0 if score > to_beat else waits[-1] + 1)
            to_beat = to_beat if waits[-1] else score + _SMALLEST_GAIN
        return waits


def merit(epoch: dict[str, float], metric: str) -> tuple[float, float]:
    """Higher is better. The loss breaks ties in any other metric."""
    return -epoch["loss"] if metric == "loss" else epoch[metric], -epoch["loss"]
