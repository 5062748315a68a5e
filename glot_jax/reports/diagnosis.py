"""The part of a comparison that helps to mend the data: mistakes, scores by class, confidence and suspect labels."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from glot_jax.data.texts import texts_of
from glot_jax.states.dataset import Examples
from glot_jax.tasks.base import Outputs, Task
from glot_jax.tasks.classification import Classification, Labelling, Tags
from glot_jax.tasks.embedding import Similarity
from glot_jax.tasks.regression import Regression

_MISTAKES_SHOWN, _SUSPECTS_SHOWN = 10, 50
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


class Diagnosis(NamedTuple):
    """Of a classifier.

    Attributes:
        by_class: The winner's precision and recall on the reported rows.
        confidence: Its probabilities there, and which answers were right.
        suspects: The training rows whose labels are most probably wrong, by a logistic regression that left them out.
    """

    by_class: Listing
    confidence: Confidence
    suspects: Listing


def diagnose(task: Labelling, reported: Examples, outputs: Outputs, left_out: tuple[Examples, Outputs]) -> Diagnosis:
    """`outputs` are the winner's. `left_out` are rows, and the outputs of a probe that was not fitted on them."""
    probabilities, decisions = task.answers(outputs.astype(np.float64)), task.decisions(outputs, reported.targets)
    if isinstance(task, Tags):  # Each tag that is given is an answer.
        confidence = Confidence(probabilities[decisions], reported.targets[decisions])
        return Diagnosis(
            _by_class("Tag", task, reported.targets, decisions), confidence, _suspect_tags(task, *left_out)
        )
    confidence = Confidence(probabilities.max(1), decisions == reported.targets)
    return Diagnosis(
        _by_class("Class", task, reported.targets, decisions), confidence, _suspect_labels(task, *left_out)
    )


def mistakes(task: Task, examples: Examples, decisions: np.ndarray) -> Listing:
    targets, texts = examples.targets, list(map(_one_line, examples.inputs))
    lines: list[tuple[Any, ...]]
    if isinstance(task, Classification):
        pairs = list(zip(task.classes[targets].tolist(), task.classes[decisions].tolist(), strict=True))
        confusions, sizes = Counter(pair for pair in pairs if pair[0] != pair[1]), Counter(own for own, _ in pairs)
        commonest = confusions.most_common(_MISTAKES_SHOWN)
        lines = [(*pair, f"{count} of {sizes[pair[0]]}", texts[pairs.index(pair)]) for pair, count in commonest]
        return Listing("commonest confusions", ("Label", "Taken for", "Rows", "Example"), lines)
    if isinstance(task, Tags):
        worst = _worst((targets != decisions).sum(1))
        lines = [(_spelled(task, targets[row]), _spelled(task, decisions[row]), texts[row]) for row in worst]
        return Listing("rows with most wrong tags", ("Tags", "Predicted", "Text"), lines)
    if isinstance(task, Regression):
        numbers, predicted = task.answers(targets), task.answers(decisions)
        lines = [(f"{numbers[row]:g}", f"{predicted[row]:.4g}", texts[row]) for row in _worst(abs(decisions - targets))]
        return Listing("largest errors", ("Number", "Prediction", "Text"), lines)
    if isinstance(task, Similarity):
        scores = task.score_range[0] + targets * np.ptp(task.score_range)
        worst = _worst(abs(decisions.argsort().argsort() - targets.argsort().argsort()))
        lines = [(f"{scores[row]:g}", f"{decisions[row]:.2f}", texts[row]) for row in worst]
        return Listing("pairs furthest from their rank", ("Score", "Cosine", "Pair"), lines)
    lines = [(f"{decisions[row, 0]:.2f}", *examples.inputs[row][:2]) for row in _worst(1 - decisions[:, 0])]
    return Listing("worst searches", ("nDCG@10", "Anchor", "Positive"), lines)


def _by_class(noun: str, task: Labelling, targets: np.ndarray, decisions: np.ndarray) -> Listing:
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
    return Listing(noun.lower(), (noun, "Precision", "Recall", "F1", "Rows"), lines)


def _suspect_labels(task: Labelling, examples: Examples, outputs: Outputs) -> Listing:
    """By the lead of the likeliest class over the given one."""
    probabilities, names = task.answers(outputs.astype(np.float64)), task.classes.tolist()
    best = probabilities.max(1)
    leads = best - probabilities[np.arange(len(outputs)), examples.targets]
    lines = [
        (
            names[examples.targets[row]],
            names[outputs[row].argmax()],
            f"{best[row]:.0%}",
            _one_line(examples.inputs[row]),
        )
        for row in _worst(leads, _SUSPECTS_SHOWN)
    ]
    return Listing("labels", ("Label", "More likely", "Probability", "Text"), lines)


def _suspect_tags(task: Tags, examples: Examples, outputs: Outputs) -> Listing:
    against = task.answers(np.where(examples.targets, -outputs, outputs))
    lines = []
    for row in _worst(against.max(1) - 0.5, _SUSPECTS_SHOWN):
        flags, tag = examples.targets[row], against[row].argmax()
        change = f"{'without' if flags[tag] else 'with'} {task.classes[tag]}"
        lines.append((_spelled(task, flags), change, f"{against[row, tag]:.0%}", _one_line(examples.inputs[row])))
    return Listing("tags", ("Tags", "More likely", "Probability", "Text"), lines)


def _worst(errors: np.ndarray, count: int = _MISTAKES_SHOWN) -> list[int]:
    return [row for row in np.argsort(-errors, kind="stable")[:count] if errors[row] > 0]


def _spelled(task: Tags, flags: Bool[np.ndarray, " tags"]) -> str:
    return "; ".join(map(str, task.classes[flags].tolist()))


def _one_line(row: Any) -> str:
    return "  ↔  ".join(texts_of(row))
