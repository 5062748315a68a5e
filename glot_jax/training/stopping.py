"""When to stop, and which epoch to keep. Both follow from the history alone, so a resumed run decides alike."""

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

    def best_epoch(self, history: History) -> int:
        """Counted from 1. The loss breaks ties in any other metric."""
        return 1 + max(range(len(history)), key=lambda epoch: (self._score(history[epoch]), -history[epoch]["loss"]))

    def reason(self, history: History) -> str | None:
        """Why training ends here: "converged" or "max_epochs". None means that it goes on."""
        if self.training.patience is not None:
            patience = max(self.training.patience, math.ceil(_PATIENCE_STEPS / self.steps_per_epoch))
            if self._epochs_since_gain(history) >= patience:
                return "converged"
        limit = self.training.max_epochs or max(_DEFAULT_EPOCHS, math.ceil(_DEFAULT_STEPS / self.steps_per_epoch))
        return "max_epochs" if len(history) >= limit else None

    def _epochs_since_gain(self, history: History) -> int:
        to_beat, waited = -math.inf, 0
        for score in map(self._score, history):
            to_beat, waited = (score + _SMALLEST_GAIN, 0) if score > to_beat else (to_beat, waited + 1)
        return waited

    def _score(self, epoch: dict[str, float]) -> float:
        return -epoch["loss"] if self.training.metric == "loss" else epoch[self.training.metric]
