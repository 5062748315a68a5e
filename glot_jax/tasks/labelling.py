"""What classes and tags share: a logit for each label."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, Shaped

from glot_jax.errors import GlotError
from glot_jax.tables.labels import Label, label_fault
from glot_jax.tasks.base import (
    Answerer,
    Judged,
    LinearOutput,
    Outputs,
    Prediction,
    Rows,
    Task,
    check_some_rows,
)
from glot_jax.tasks.calibration import Calibration, Flags, best_temperature
from glot_jax.text.answers import LabelAnswers


class Question(NamedTuple):
    """One choice that a labeller makes for each row: which class it has, or whether it has a tag."""

    log_probabilities: Float[np.ndarray, "rows answers"]
    given: Int[np.ndarray, " rows"]


@dataclass(frozen=True, kw_only=True)
class Labelling(LabelAnswers, Task):
    """A task whose outputs are a logit for each label."""

    estimator = "TextClassifier"
    baseline_name = "logistic regression"
    gives_probabilities = True

    def output_layer(self, width: int, rngs: nnx.Rngs) -> LinearOutput:
        return LinearOutput(width, len(self.classes), self.pairs, rngs=rngs)

    def flags(self, targets: Shaped[Any, "examples ..."]) -> Bool[Any, "examples labels"]:
        """Whether each example has each label. Of NumPy's arrays or of JAX's."""
        raise NotImplementedError

    def log_odds(self, outputs: Float[Array, "rows labels"], labels: Sequence[int]) -> Float[Array, "rows chosen"]:
        """Of each of the labels with these numbers, against its absence."""
        return outputs[:, np.array(labels)]

    def prior_logits(self, flags: Flags) -> Float[np.ndarray, " labels"]:
        """Of a model that knows only how common each label is."""
        raise NotImplementedError

    @property
    def penalty_factor(self) -> float:
        """What makes a penalty on its logits the same as scikit-learn's."""
        return 1

    def calibrate(
        self, outputs: Outputs, targets: np.ndarray, weights: Float[np.ndarray, " examples"], scales: bool
    ) -> tuple[Calibration, np.ndarray]:
        temperature = best_temperature(self.losses, outputs, targets, weights) if scales else 1.0
        return Calibration(temperature), self.decisions(outputs)

    def prediction(self, output: Float[np.ndarray, " outputs"]) -> Prediction:
        """The probability is that of the likeliest label."""
        (decision,) = self.decisions(output[None])
        return Prediction(value=self.classes[decision].tolist(), probability=float(self.answers(output[None]).max()))

    def explained_direction(self, output: Float[np.ndarray, " outputs"]) -> Float[np.ndarray, " outputs"]:
        return np.eye(len(output))[output.argmax()]

    def with_labels(self, further: Sequence[Label]) -> Self:
        """They come after its own, which keep their numbers."""
        return replace(self, classes=np.array([*self.labels, *further]))

    def _judge_labelled(self, answerer: Answerer, rows: Rows, labels: Iterable[Label]) -> Judged:
        """`labels` are all that the rows hold. Those that the model lacks get the probability 0."""
        check_some_rows(rows.inputs)
        unknown = sorted(set(labels).difference(self.labels))
        if unknown and label_fault(unknown[0], self.labels[0]):
            raise GlotError(
                f"the label {unknown[0]!r:.60} is not among the classes {self.labels!r:.200}, and is of another type"
            )
        task = self.with_labels(unknown)
        outputs = np.pad(answerer.outputs(rows.inputs), ((0, 0), (0, len(unknown))), constant_values=-np.inf)
        return task.judged(rows.inputs, outputs, task.targets(rows))._replace(unknown_labels=unknown)

    def numbered_alike(self, own: Judged, other: Judged) -> tuple[Judged, Judged] | None:
        assert isinstance(other.task, Labelling)
        if label_fault(other.task.labels[0], self.labels[0]):
            return None
        task = self.with_labels(sorted(set(other.task.labels).difference(self.labels)))

        def renumbered(judged: Judged) -> Judged:
            shown = judged.task.shown(judged.decisions, judged.targets)
            targets, decisions = (task.targets(Rows(judged.inputs, labels)) for labels in shown)
            return judged._replace(task=task, decisions=decisions, targets=targets, outputs=None)

        return renumbered(own), renumbered(other)

    def questions(self, outputs: Outputs, targets: np.ndarray) -> list[Question]:
        """One for each column of the targets."""
        raise NotImplementedError

    def labels_of(self, targets: np.ndarray) -> list[Any]:
        """Each row's label, or its list of tags."""
        raise NotImplementedError


def class_numbers(labels: Sequence[Label], classes: np.ndarray) -> Int[np.ndarray, " rows"]:
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    for label in labels:
        if label not in numbers:
            raise GlotError(f"the label {label!r:.60} is not among the classes {list(numbers)!r:.200}")
    return np.array([numbers[label] for label in labels], np.int32)
