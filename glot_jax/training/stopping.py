"""When to slow down or stop, and which epoch to keep. All follow from the history, so a resumed run decides alike."""

import math
from collections.abc import Iterable
from typing import Any

from glot_jax.training.settings import Training

# An epoch of a small data set is only a few steps, so budgets in epochs have a floor in steps.
_PATIENCE_STEPS = 200
_DEFAULT_EPOCHS, _DEFAULT_STEPS = 100, 5000
# On separable data the loss falls for ever; a smaller gain than this does not buy more epochs.
_SMALLEST_GAIN = 1e-3

# One epoch's figures.
Epoch = dict[str, float]
History = list[Epoch]


class Stopping:
    """Follows one run, epoch by epoch.

    Attributes:
        best_epoch: Counted from 1.
        rate_factor: What is left of the learning rate.
    """

    def __init__(
        self, training: Training, steps_per_epoch: int, *, learns: bool = True, history: Iterable[Epoch] = ()
    ) -> None:
        self.history: History = []
        self.best_epoch = 0
        self.rate_factor = 1.0
        self._training = training
        self._steps_per_epoch = steps_per_epoch
        self._learns = learns
        self._score_to_beat = -math.inf
        self._epochs_without_gain = 0
        self._lowest_loss = math.inf
        self._epochs_without_lower_loss = 0
        for epoch in history:
            self.add(epoch)

    def add(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        score = selection_score(epoch, self._training.metric)
        if not self.best_epoch or score > self.best_score:
            self.best_epoch = len(self.history)
        if score[0] > self._score_to_beat:
            self._score_to_beat = score[0] + _SMALLEST_GAIN
            self._epochs_without_gain = 0
        else:
            self._epochs_without_gain += 1
        if epoch["loss"] < self._lowest_loss:
            self._lowest_loss = epoch["loss"]
            self._epochs_without_lower_loss = 0
        else:
            self._epochs_without_lower_loss += 1
        if self._ends_plateau():
            self.rate_factor /= 2

    @property
    def best_score(self) -> tuple[float, float]:
        return selection_score(self.history[self.best_epoch - 1], self._training.metric)

    @property
    def reason(self) -> str | None:
        """Why training ends here: "converged" or "max_epochs". None means that it goes on."""
        # With no weights there is nothing to learn beyond the calibration, and one epoch scores that.
        if self.history and not self._learns:
            return "converged"
        patience = self._training.patience
        if patience is not None and self._epochs_without_gain >= max(patience, self._epochs_for(_PATIENCE_STEPS)):
            return "converged"
        return "max_epochs" if len(self.history) >= self.most_epochs else None

    @property
    def most_epochs(self) -> int:
        return self._training.max_epochs or max(_DEFAULT_EPOCHS, self._epochs_for(_DEFAULT_STEPS))

    def _ends_plateau(self) -> bool:
        length = self._training.halve_after
        epochs = self._epochs_without_lower_loss if self._training.halve_on_loss else self._epochs_without_gain
        return length is not None and epochs > 0 and epochs % length == 0

    def _epochs_for(self, steps: int) -> int:
        return math.ceil(steps / self._steps_per_epoch)


def selection_score(epoch: Epoch, metric: str) -> tuple[float, float]:
    """Higher is better. The loss breaks ties in any other metric."""
    return -epoch["loss"] if metric == "loss" else epoch[metric], -epoch["loss"]


def held_out_figures(report: dict[str, Any], history: History) -> Epoch:
    """Those of the epoch that was kept; with a floor, of the blend."""
    return history[report["best_epoch"] - 1] | report.get("floor", {}).get("blend", {})
