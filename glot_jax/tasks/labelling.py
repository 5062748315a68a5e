"""What classes and tags share: a logit for each label."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from glot_jax.errors import GlotError
from glot_jax.tables.labels import Label
from glot_jax.tasks.base import (
    LinearOutput,
    Listing,
    Outputs,
    Prediction,
    Task,
)
from glot_jax.tasks.calibration import Calibration, Flags, best_temperature
from glot_jax.text.answers import LabelAnswers
from glot_jax.text.inputs import Text

SUSPECTS_SHOWN = 50


@dataclass(frozen=True, kw_only=True)
class Labelling(LabelAnswers, Task):
    """A task whose outputs are a logit for each label."""

    estimator = "TextClassifier"
    baseline_name = "logistic regression"
    gives_probabilities = True
    # What one of its labels is called.
    noun: ClassVar[str]

    def output_layer(self, width: int, rngs: nnx.Rngs) -> LinearOutput:
        return LinearOutput(width, len(self.classes), self.pairs, rngs=rngs)

    def flags(self, targets: np.ndarray) -> Flags:
        """Whether each example has each label."""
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

    def confidence(self, outputs: Outputs, targets: np.ndarray) -> tuple[Float[np.ndarray, " answers"], np.ndarray]:
        """Each answer's probability, and whether it was right."""
        raise NotImplementedError

    def suspects(self, inputs: Sequence[Text], outputs: Outputs, targets: np.ndarray) -> Listing:
        """The rows that are most probably labelled wrongly, by outputs of a model that was not fitted on them."""
        raise NotImplementedError


def class_numbers(labels: Sequence[Label], classes: np.ndarray) -> Int[np.ndarray, " rows"]:
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    for label in labels:
        if label not in numbers:
            raise GlotError(f"the label {label!r:.60} is not among the classes {list(numbers)!r:.200}")
    return np.array([numbers[label] for label in labels], np.int32)
