"""The part of a comparison that helps to mend the data: scores by class, confidence and suspect labels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from glot_jax.evaluation.suspects import LeftOut, find_suspects
from glot_jax.states.dataset import Examples
from glot_jax.tasks.base import Listing, Outputs
from glot_jax.tasks.labelling import Labelling

_BINS = 10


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


class Diagnosis(NamedTuple):
    """Of a classifier.

    Attributes:
        by_class: The winner's precision and recall on the reported rows.
        confidence: Its probabilities there, and which answers were right.
        suspects: The training rows whose labels are most probably wrong, as `audit` finds them.
    """

    by_class: Listing
    confidence: Confidence
    suspects: Listing


def diagnose(task: Labelling, reported: Examples, outputs: Outputs, left_out: LeftOut) -> Diagnosis:
    """`outputs` are the winner's."""
    return Diagnosis(
        by_class=_by_class(task, reported.targets, task.decisions(outputs)),
        confidence=Confidence(*task.confidence(outputs, reported.targets)),
        suspects=find_suspects(task, left_out).listing(),
    )


def _by_class(task: Labelling, targets: np.ndarray, decisions: np.ndarray) -> Listing:
    """The lowest F1 first."""
    from sklearn.metrics import precision_recall_fscore_support

    # scikit-learn takes a single column of flags for two classes.
    labels = [True] if len(task.classes) == 1 else np.arange(len(task.classes))
    precision, recall, f1, rows = precision_recall_fscore_support(
        targets, decisions, labels=labels, average=None, zero_division=np.nan
    )

    def shown(share: float) -> str:
        return "–" if np.isnan(share) else f"{share:.2f}"

    names = task.classes.tolist()
    occurring = [own for own in np.argsort(f1, kind="stable") if not np.isnan(f1[own])]
    lines = [
        (names[own], shown(precision[own]), shown(recall[own]), shown(f1[own]), int(rows[own])) for own in occurring
    ]
    return Listing(title=task.noun.lower(), columns=(task.noun, "Precision", "Recall", "F1", "Rows"), rows=lines)
