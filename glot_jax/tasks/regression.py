"""One number for each text or pair, by its squared error."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from jaxtyping import Array, Float

from glot_jax.data.labels import as_scores
from glot_jax.data.tables import Table
from glot_jax.data.texts import as_texts_or_pairs
from glot_jax.errors import GlotError
from glot_jax.tasks.base import Answering, Outputs, Rows, TaskSettings, one_line
from glot_jax.tasks.diagnosis import MISTAKES_SHOWN, Listing
from glot_jax.tasks.labelled import Labelled, way_of_reading
from glot_jax.tasks.metrics import similarity_metrics
from glot_jax.tasks.probes import Recipe, Sample, tune_ridge_regression
from glot_jax.tasks.split import RowNumbers

Numbers = Float[np.ndarray, " rows"]


@dataclass(frozen=True)
class Regression(Labelled):
    """The head works in standard scores, so that one learning rate suits any unit."""

    # Of the training targets.
    mean: float = field(default=0.0, compare=False)
    spread: float = field(default=1.0, compare=False)

    name = "regression"
    estimator = "TextRegressor"
    options = ("pairs",)
    epoch_metrics = reported_metrics = ("pearson", "spearman")
    # A squared error has no flat side, so steps that suit logits make it swing.
    rate_factor = 0.3
    baseline_name = "ridge regression"

    @property
    def guessing_loss(self) -> float:
        return 1.0

    @staticmethod
    def read(table: Table) -> Rows:
        return Rows(table.inputs(table.holds_pairs), table.scores())

    @staticmethod
    def listed(rows: Rows) -> Rows:
        inputs = as_texts_or_pairs(rows.inputs)
        return Rows(inputs, as_scores(rows.targets, len(inputs), "texts").tolist())

    @classmethod
    def for_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        inputs, numbers = cls.listed(rows)
        if len(set(numbers)) < 2:
            found = f"all are {numbers[0]:g}" if inputs else "there are no rows"
            raise GlotError(f"training needs at least two different numbers; {found}")
        return cls(1, way_of_reading(inputs, settings), float(np.mean(numbers)), float(np.std(numbers)))

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        return cls(1, saved["pairs"], saved["target_mean"], saved["target_spread"])

    def describe(self) -> dict[str, Any]:
        return {"pairs": self.pairs, "target_mean": self.mean, "target_spread": self.spread}

    def read_more(self, table: Table) -> Rows:
        return Rows(table.inputs(self.predicts_pairs), table.scores())

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        return self.listed(Rows(self.checked_inputs(rows.inputs), rows.targets))

    def targets(self, rows: Rows, entries: np.ndarray) -> Numbers:
        return ((self.truth(rows) - self.mean) / self.spread).astype(np.float32)

    def losses(self, outputs: Float[Array, "rows 1"], targets: Float[Array, " rows"]) -> Float[Array, " rows"]:
        return (outputs[:, 0] - targets) ** 2

    def answers(self, outputs: Float[Array, "rows 1"], targets: Any) -> Float[Array, " rows"]:
        return outputs[:, 0]

    def metrics(self, answers: Numbers, targets: Numbers) -> dict[str, float]:
        return self.reported_scores(self.spread * answers.astype(np.float64), self.spread * targets.astype(np.float64))

    def tune_probe(self, sample: Sample, groups: RowNumbers) -> Recipe:
        return tune_ridge_regression(sample, groups)

    def truth(self, rows: Rows) -> Numbers:
        return np.array(rows.targets, np.float64)

    def reported_answers(self, rows: Rows, outputs: Outputs) -> Numbers:
        return self.numbers(outputs)

    def reported_scores(self, answers: Numbers, truth: Numbers) -> dict[str, float]:
        correlations = similarity_metrics(truth, answers)
        return {name: correlations[name] for name in self.epoch_metrics} | {"mae": float(abs(answers - truth).mean())}

    def mistakes(self, rows: Rows, answers: Numbers) -> Listing:
        worst = np.argsort(-abs(answers - self.truth(rows)))[:MISTAKES_SHOWN]
        lines = [(f"{rows.targets[row]:g}", f"{answers[row]:.4g}", one_line(rows.inputs[row])) for row in worst]
        return Listing("largest errors", ("Number", "Prediction", "Text"), lines)

    def numbers(self, outputs: Outputs) -> Numbers:
        return self.mean + self.spread * outputs[:, 0].astype(np.float64)

    def predictions(self, outputs: Outputs, answering: Answering = Answering()) -> dict[str, list[Any]]:
        return {"prediction": self.numbers(outputs).tolist()}

    def exported(self, outputs: Float[Array, "rows 1"]) -> Float[Array, "rows 1"]:
        return self.mean + self.spread * outputs

    def explained(self, output: Float[np.ndarray, " 1"]) -> tuple[float, None]:
        return float(self.numbers(output[None])[0]), None

    def lost(self, output: Float[np.ndarray, " 1"], changed: Outputs) -> Numbers:
        return self.spread * (output[0] - changed[:, 0])
