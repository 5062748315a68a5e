"""When to slow down or stop, and which epoch to keep. All follow from the history, so a resumed run decides alike.

With `patience="auto"`, a run ends after three epochs without a gain, or after 200 steps without one if that is longer.
Once the training loss is below a quarter of the held-out loss, the head has learnt its rows. Three epochs are then
enough, or one if the loss is pooled over all the folds.

Unless `max_epochs` or `patience` is set, a head that cannot overtake its baseline is abandoned. That happens after one
epoch if the baseline's held-out score is perfect. It also happens if the head has learnt its rows, and three more
epochs at its latest gain would leave its loss above the baseline's.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from glot_jax.training.config import Training

# An epoch of a small data set is only a few steps, so a head that has yet to fit its rows gets this many to find a way.
_PATIENCE_EPOCHS, _PATIENCE_STEPS = 3, 200
_DEFAULT_EPOCHS, _DEFAULT_STEPS = 100, 5000
# On separable data the loss falls for ever; a smaller gain than this does not buy more epochs.
SMALLEST_GAIN = 1e-3
# A training loss below this share of the held-out one means that the rows have little more to teach.
_LEARNED_BY_HEART = 0.25

# The losses and metrics of one epoch, or of one model. Where no rows are held out, an epoch has only "train_loss".
Figures = dict[str, float]
History = list[Figures]


def rank(figures: Figures, metric: str) -> tuple[float, float]:
    """The one rule by which epochs and models are chosen. Higher is better, and the loss breaks any metric's ties."""
    loss = figures["loss" if "loss" in figures else "train_loss"]
    return figures[metric] if metric != "loss" and metric in figures else -loss, -loss


class Race(NamedTuple):
    """What a head has to beat, on the held-out rows."""

    floor_loss: float
    # No head can earn a share where the floor's score is perfect, or where no rows can show a gain.
    is_lost: bool


class RunLimits(NamedTuple):
    """What a search adds to the user's own settings."""

    # The length of a first, short trial.
    epochs: int | None = None
    race: Race | None = None
    # The pooled curve of all the folds is smooth, so one epoch without a gain shows its turn.
    is_smooth: bool = False


class Stopping:
    """Follows one run, epoch by epoch.

    Attributes:
        best_epoch: Counted from 1. With no held-out rows, it is the last.
        rate_factor: What is left of the learning rate.
    """

    def __init__(
        self, training: Training, steps_per_epoch: int, limits: RunLimits = RunLimits(), history: Iterable[Figures] = ()
    ) -> None:
        self.history: History = []
        self.best_epoch = 0
        self.rate_factor = 1.0
        self._training = training
        self._steps_per_epoch = steps_per_epoch
        self._limits = limits
        self._score_to_beat = self._minus_lowest_loss = -math.inf
        self._epochs_without_gain = self._epochs_without_lower_loss = 0
        for figures in history:
            self.add(figures)

    def add(self, figures: Figures) -> None:
        self.history.append(figures)
        score, minus_loss = own = rank(figures, self._training.metric)
        if "loss" not in figures or not self.best_epoch or own > rank(self._best, self._training.metric):
            self.best_epoch = len(self.history)

        self._epochs_without_gain += 1
        if score > self._score_to_beat:
            self._score_to_beat, self._epochs_without_gain = score + SMALLEST_GAIN, 0
        self._epochs_without_lower_loss += 1
        if minus_loss > self._minus_lowest_loss:
            self._minus_lowest_loss, self._epochs_without_lower_loss = minus_loss, 0

        plateau = self._epochs_without_lower_loss if self._training.halve_on_loss else self._epochs_without_gain
        if self._training.halve_after and plateau and plateau % self._training.halve_after == 0:
            self.rate_factor /= 2

    def place_of(self, figures: Figures) -> int:
        """How many of the epochs so far are at least as good as one with these figures."""
        metric = self._training.metric
        return sum(rank(earlier, metric) >= rank(figures, metric) for earlier in self.history)

    @property
    def reason(self) -> str | None:
        """Why training ends here. None means that it goes on."""
        if not self.history:
            return None
        if self._epochs_without_gain >= self._patience:
            return "converged"
        if self._is_behind_for_good:
            return "behind its floor"
        if len(self.history) >= self.most_epochs:
            return "max_epochs"
        return "trial" if len(self.history) == self._limits.epochs else None

    @property
    def most_epochs(self) -> int:
        return self._training.max_epochs or max(_DEFAULT_EPOCHS, self._epochs_for(_DEFAULT_STEPS))

    @property
    def _best(self) -> Figures:
        return self.history[self.best_epoch - 1]

    @property
    def _patience(self) -> float:
        if self._training.patience != "auto":
            return self._training.patience or math.inf
        if not self._has_learned_by_heart:
            return max(_PATIENCE_EPOCHS, self._epochs_for(_PATIENCE_STEPS))
        return 1 if self._limits.is_smooth else _PATIENCE_EPOCHS

    @property
    def _has_learned_by_heart(self) -> bool:
        return self.history[-1]["train_loss"] < _LEARNED_BY_HEART * self.history[-1].get("loss", 0)

    @property
    def _is_behind_for_good(self) -> bool:
        race = self._limits.race
        if race is None or self._training.patience != "auto" or self._training.max_epochs:
            return False
        if race.is_lost or len(self.history) < 2:
            return race.is_lost
        before, now = (figures["loss"] for figures in self.history[-2:])
        # Gains only shrink from here on, so this is more than the head can hope for.
        hoped_for = min(now - _PATIENCE_EPOCHS * max(before - now, 0), self._best["loss"])
        return self._has_learned_by_heart and hoped_for > race.floor_loss

    def _epochs_for(self, steps: int) -> int:
        return math.ceil(steps / self._steps_per_epoch)
