"""One number for each text or pair, by its squared error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from flax import nnx
from jaxtyping import Float

from glot_jax.errors import GlotError
from glot_jax.tables.labels import as_scores
from glot_jax.tables.table import Table
from glot_jax.tasks.base import (
    LinearOutput,
    Listing,
    Prediction,
    Rows,
    Task,
    TaskSettings,
    checked_inputs,
    one_line,
    way_of_reading,
    worst_rows,
)
from glot_jax.tasks.metrics import similarity_metrics
from glot_jax.text.answers import NumberAnswers
from glot_jax.text.inputs import Text, as_texts_or_pairs

Numbers = Float[np.ndarray, " rows"]


@dataclass(frozen=True, kw_only=True)
class Regression(NumberAnswers, Task):
    """The head works in standard scores, so that one learning rate suits any unit."""

    name = "regression"
    estimator = "TextRegressor"
    options = ("pairs",)
    metric_names = ("pearson", "spearman")
    # A squared error has no flat side, so steps that suit logits make it swing.
    rate_factor = 0.3
    baseline_name = "ridge regression"

    @classmethod
    def rows_to_train(cls, table: Table) -> Rows:
        return Rows(table.inputs(table.holds_pairs), table.scores())

    def rows_to_score(self, table: Table) -> Rows:
        return Rows(table.inputs(self.takes_pairs), table.scores())

    @classmethod
    def from_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        inputs = as_texts_or_pairs(rows.inputs)
        numbers = as_scores(rows.targets, len(inputs), "texts")
        if len(set(numbers)) < 2:
            found = f"all are {numbers[0]:g}" if inputs else "there are no rows"
            raise GlotError(f"training needs at least two different numbers; {found}")
        pairs = way_of_reading(inputs, settings)
        return cls(pairs=pairs, target_mean=float(numbers.mean()), target_spread=float(numbers.std()))

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        inputs = checked_inputs(self, rows.inputs)
        return Rows(inputs, as_scores(rows.targets, len(inputs), "texts").tolist())

    def targets(self, rows: Rows, entries: Any = None) -> Numbers:
        return (np.array(rows.targets, np.float64) - self.target_mean) / self.target_spread

    def output_layer(self, width: int, rngs: nnx.Rngs) -> LinearOutput:
        return LinearOutput(width, 1, self.pairs, rngs=rngs)

    def losses(self, outputs: Any, targets: Any) -> Any:
        return (outputs[:, 0] - targets) ** 2

    def metrics(self, decisions: Numbers, targets: Numbers) -> dict[str, float]:
        correlations = similarity_metrics(targets, decisions)
        error = self.target_spread * float(abs(decisions - targets).mean())
        return {name: correlations[name] for name in self.metric_names} | {"mae": error}

    def guessing_loss(self, targets: Numbers, weights: Numbers) -> float:
        return max(1.0, float(np.average(targets**2, weights=weights)))

    def prediction(self, output: Float[np.ndarray, " 1"]) -> Prediction:
        return Prediction(value=float(self.answers(output)[0]))

    def explained_direction(self, output: Float[np.ndarray, " 1"]) -> Float[np.ndarray, " 1"]:
        """In the numbers' own unit."""
        return np.array([self.target_spread])

    def mistakes(self, inputs: Sequence[Text], decisions: Numbers, targets: Numbers) -> Listing:
        numbers, predicted = self.in_units(targets), self.in_units(decisions)
        lines = []
        for row in worst_rows(abs(decisions - targets)):
            lines.append((f"{numbers[row]:g}", f"{predicted[row]:.4g}", one_line(inputs[row])))
        return Listing(title="largest errors", columns=("Number", "Prediction", "Text"), rows=lines)
