"""Whether a model's probabilities mean what they say, and what it gains by giving only its surest answers."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from glot_jax.evaluation.scores import Scores, scores_of_shares, share_of
from glot_jax.tasks.base import Judged

_BINS, _DRAWS = 10, 1000
_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Bin(NamedTuple):
    probability: float
    accuracy: float
    answers: int


class Confidence(NamedTuple):
    """Each answer's probability, and whether it was right."""

    probabilities: Float[np.ndarray, " answers"]
    is_right: Bool[np.ndarray, " answers"]

    @property
    def bins(self) -> list[Bin]:
        """Those of ten equally wide ranges of probability that hold an answer."""
        numbers = np.minimum(self.probabilities * _BINS, _BINS - 1).astype(int)
        members = (numbers == number for number in np.unique(numbers))
        return [
            Bin(probability=self.probabilities[own].mean(), accuracy=self.is_right[own].mean(), answers=int(own.sum()))
            for own in members
        ]

    @property
    def calibration_error(self) -> float:
        """The mean gap between probability and accuracy, over the answers' bins."""
        gaps = sum(abs(bin.probability - bin.accuracy) * bin.answers for bin in self.bins)
        return float(gaps / max(len(self.is_right), 1))

    def accuracy_by_share(self) -> tuple[np.ndarray, np.ndarray]:
        """When only the surest answers are given: their share of all, and their accuracy."""
        counts = np.arange(1, len(self.is_right) + 1)
        return counts / len(counts), np.cumsum(self.is_right[np.argsort(-self.probabilities)]) / counts


def confidence_of(judged: Judged, rows: Int[np.ndarray, " chosen"] | slice = slice(None)) -> Confidence | None:
    if judged.outputs is None:
        return None
    found = judged.task.confidence(judged.outputs[rows], judged.targets[rows])
    if found is None:
        return None
    return Confidence(*found)


def calibration_scores(confidence: Confidence, distinct: Confidence) -> Scores:
    """`distinct` has the answers of the rows that are no copies.

    Chance alone opens gaps in the bins, so a bootstrap's interval would never reach 0. But the error is off by no more
    than the bins' accuracies are on average, and the interval reaches as far as they are in 95% of binomial draws.
    """
    error, reach = confidence.calibration_error, 1.0
    if distinct.bins:
        _, accuracies, counts = np.transpose(distinct.bins)
        chances = (accuracies * counts + 1) / (counts + 2)  # A bin whose answers are all right is not certain for that.
        draws = np.random.default_rng(0).binomial(counts.astype(int), chances, (_DRAWS, len(counts)))
        reach = float(np.quantile(abs(draws - chances * counts).sum(1), 0.95) / counts.sum())
    interval = [max(error - reach, 0.0), min(error + reach, 1.0)]
    return Scores(rows=len(confidence.is_right), metrics={"error": error}, intervals={"error": interval})


def abstention_scores(confidence: Confidence, distinct: Confidence) -> dict[float, Scores]:
    """By the lowest probability that is answered. A threshold that keeps the same answers as the last is left out."""
    by_threshold = {}
    kept_before = None
    for threshold in _THRESHOLDS:
        is_kept = confidence.probabilities >= threshold
        kept, distinct_kept = int(is_kept.sum()), int(np.sum(distinct.probabilities >= threshold))
        if kept and kept != kept_before:
            answered = share_of(kept, len(is_kept), len(distinct.is_right))
            accuracy = share_of(confidence.is_right[is_kept].sum(), kept, distinct_kept)
            by_threshold[threshold] = scores_of_shares(kept, answered=answered, accuracy=accuracy)
        kept_before = kept
    return by_threshold
