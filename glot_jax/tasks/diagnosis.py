"""Figures that help to mend the data: scores by class, and how far a model's probabilities can be trusted."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

MISTAKES_SHOWN, SUSPECTS_SHOWN = 10, 50
_BINS = 10


class Listing(NamedTuple):
    """A table of a report."""

    title: str
    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]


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
        return [Bin(self.probabilities[own].mean(), self.is_right[own].mean(), int(own.sum())) for own in members]

    @property
    def calibration_error(self) -> float:
        """The mean gap between probability and accuracy, over the answers' bins."""
        gaps = sum(abs(bin.probability - bin.accuracy) * bin.answers for bin in self.bins)
        return float(gaps / max(len(self.is_right), 1))

    def accuracy_by_share(self) -> tuple[np.ndarray, np.ndarray]:
        """When only the surest answers are given: their share of all, and their accuracy."""
        counts = np.arange(1, len(self.is_right) + 1)
        return counts / len(counts), np.cumsum(self.is_right[np.argsort(-self.probabilities)]) / counts


def precision_and_recall(
    noun: str, classes: np.ndarray, truth: Bool[np.ndarray, "rows classes"], given: Bool[np.ndarray, "rows classes"]
) -> Listing:
    """The lowest F1 first."""
    actual, called, hits = truth.sum(0), given.sum(0), (truth & given).sum(0)
    f1 = 2 * hits / np.maximum(actual + called, 1)

    def share(part: int, whole: int) -> str:
        return f"{part / whole:.2f}" if whole else "–"

    lines = [
        (classes.tolist()[k], share(hits[k], called[k]), share(hits[k], actual[k]), f"{f1[k]:.2f}", int(actual[k]))
        for k in np.argsort(f1, kind="stable")
        if actual[k] or called[k]
    ]
    return Listing(noun.lower(), (noun, "Precision", "Recall", "F1", "Rows"), lines)
