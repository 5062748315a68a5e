"""One class for each text or pair, by cross-entropy."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int
from scipy.special import logsumexp, softmax

from glot_jax.data.labels import as_labels
from glot_jax.data.tables import Table
from glot_jax.data.texts import Text, as_texts_or_pairs
from glot_jax.errors import GlotError, GlotWarning
from glot_jax.tasks.base import Answering, Outputs, Rows, TaskSettings, one_line
from glot_jax.tasks.classes import ClassWeight, class_numbers, class_weights, find_classes
from glot_jax.tasks.diagnosis import MISTAKES_SHOWN, SUSPECTS_SHOWN, Confidence, Listing, precision_and_recall
from glot_jax.tasks.labelled import Labelled, way_of_reading
from glot_jax.tasks.metrics import classification_metrics
from glot_jax.tasks.probabilities import best_temperature
from glot_jax.tasks.probes import Recipe, Sample, cross_entropy, tune_logistic_regression
from glot_jax.tasks.split import RowNumbers, hold_out

# With this many rows, and more classes than this share of them, the labels are probably not labels.
_ROWS_TO_SUSPECT, _SUSPECT_SHARE = 20, 0.6


@dataclass(frozen=True)
class Classification(Labelled):
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0), compare=False)
    # As the user gave it, and for each class.
    class_weight: ClassWeight = field(default=None, compare=False)
    weight_of_class: np.ndarray | None = field(default=None, compare=False)

    name = "classification"
    estimator = "TextClassifier"
    options = ("class_weight", "pairs", "shots")
    epoch_metrics = reported_metrics = ("accuracy", "f1", "mcc")
    baseline_name = "logistic regression"
    gives_probabilities = True

    @property
    def usual_metric(self) -> str:
        """Whoever weighs the classes has said that accuracy misleads."""
        return "accuracy" if self.class_weight is None else "mcc"

    @property
    def guessing_loss(self) -> float:
        return float(np.log(self.count))

    @staticmethod
    def read(table: Table) -> Rows:
        return Rows(table.inputs(table.holds_pairs), table.labels())

    @staticmethod
    def listed(rows: Rows) -> Rows:
        inputs = as_texts_or_pairs(rows.inputs)
        return Rows(inputs, as_labels(rows.targets, len(inputs)))

    @classmethod
    def for_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        inputs, labels = cls.listed(rows)
        classes = find_classes(labels)
        _check_for_mix_ups(inputs, labels)
        weights = class_weights(settings.class_weight, classes, class_numbers(labels, classes))
        return cls(len(classes), way_of_reading(inputs, settings), classes, settings.class_weight, weights)

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        weight = saved["class_weight"]
        classes = np.array(saved["classes"])
        return cls(len(classes), saved["pairs"], classes, dict(weight) if isinstance(weight, list) else weight)

    def describe(self) -> dict[str, Any]:
        weight = self.class_weight
        # JSON's keys are strings, whatever the labels are.
        listed = [list(pair) for pair in weight.items()] if isinstance(weight, Mapping) else weight
        return {"classes": self.classes.tolist(), "pairs": self.pairs, "class_weight": listed}

    def read_more(self, table: Table) -> Rows:
        return Rows(table.inputs(self.predicts_pairs), table.labels(self.classes.tolist()))

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        inputs = self.checked_inputs(rows.inputs)
        checked = Rows(inputs, as_labels(rows.targets, len(inputs)))
        self.truth(checked)  # Refuses a label that training lacks.
        return checked

    def split(self, rows: Rows, groups: RowNumbers, share: float, seed: int) -> tuple[RowNumbers, RowNumbers]:
        return hold_out(self.truth(rows), groups, share, seed)

    def targets(self, rows: Rows, entries: np.ndarray) -> Int[np.ndarray, " examples"]:
        return self.truth(rows)

    def weights(self, targets: Int[np.ndarray, " examples"]) -> Float[np.ndarray, " examples"]:
        return super().weights(targets) if self.weight_of_class is None else self.weight_of_class[targets]

    def losses(self, outputs: Float[Array, "rows classes"], targets: Int[Array, " rows"]) -> Float[Array, " rows"]:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, targets)

    def answers(self, outputs: Float[Array, "rows classes"], targets: Any) -> Int[Array, " rows"]:
        return outputs.argmax(1)

    def metrics(self, answers: Int[np.ndarray, " rows"], targets: Int[np.ndarray, " rows"]) -> dict[str, float]:
        return classification_metrics(targets, answers, self.count)

    def tune_probe(self, sample: Sample, groups: RowNumbers) -> Recipe:
        return tune_logistic_regression(sample, groups)

    def label_names(self) -> Rows | None:
        labels = self.classes.tolist()
        if self.predicts_pairs or not isinstance(labels[0], str):
            return None
        return Rows([re.sub(r"[\W_]+", " ", label).strip() or label for label in labels], labels)

    def calibration(self, sample: Sample, scales: bool) -> dict[str, Any]:
        logits, labels, weights = sample

        def loss(scaled: Outputs) -> float:
            return float(weights @ cross_entropy(scaled, labels))

        return {"temperature": best_temperature(logits, loss)} if scales else {}

    def by_class(self, rows: Rows, answers: Int[np.ndarray, " rows"]) -> Listing:
        numbers = np.arange(self.count)[None]
        return precision_and_recall(
            "Class", self.classes, self.truth(rows)[:, None] == numbers, answers[:, None] == numbers
        )

    def confidence(self, rows: Rows, outputs: Outputs) -> Confidence:
        return Confidence(self.probabilities(outputs).max(1), outputs.argmax(1) == self.truth(rows))

    def suspects(self, rows: Rows, outputs: Outputs) -> Listing:
        """By the lead of the likeliest class over the given one."""
        probabilities = self.probabilities(outputs)
        best, likeliest = probabilities.max(1), self.predicted(outputs).tolist()
        leads = best - probabilities[np.arange(len(outputs)), self.truth(rows)]
        worst = [row for row in np.argsort(-leads)[:SUSPECTS_SHOWN] if leads[row] > 0]
        lines = [(rows.targets[row], likeliest[row], f"{best[row]:.0%}", one_line(rows.inputs[row])) for row in worst]
        return Listing("labels", ("Label", "More likely", "Probability", "Text"), lines)

    def truth(self, rows: Rows) -> Int[np.ndarray, " rows"]:
        return class_numbers(rows.targets, self.classes)

    def reported_answers(self, rows: Rows, outputs: Outputs) -> Int[np.ndarray, " rows"]:
        return outputs.argmax(1)

    def mistakes(self, rows: Rows, answers: np.ndarray) -> Listing:
        pairs = list(zip(rows.targets, self.classes[answers].tolist(), strict=True))
        confusions = Counter(pair for pair in pairs if pair[0] != pair[1])
        sizes = Counter(rows.targets)
        lines = [
            (*pair, f"{count} of {sizes[pair[0]]}", one_line(rows.inputs[pairs.index(pair)]))
            for pair, count in confusions.most_common(MISTAKES_SHOWN)
        ]
        return Listing("commonest confusions", ("Label", "Taken for", "Rows", "Example"), lines)

    def probabilities(self, outputs: Outputs) -> Float[np.ndarray, "rows classes"]:
        return softmax(outputs.astype(np.float64), axis=1)

    def predicted(self, outputs: Outputs) -> np.ndarray:
        return self.classes[outputs.argmax(1)]

    def predictions(self, outputs: Outputs, answering: Answering = Answering()) -> dict[str, list[Any]]:
        probabilities = self.probabilities(outputs)
        ranked = np.argsort(-probabilities, axis=1, kind="stable")[:, : answering.top or 1]
        is_sure = probabilities.max(1) >= answering.abstain
        columns: dict[str, list[Any]] = {}
        for rank, numbers in enumerate(ranked.T, 1):
            suffix = f"_{rank}" if rank > 1 else ""
            labels = self.classes[numbers].tolist()
            columns[f"prediction{suffix}"] = [
                label if sure or rank > 1 else None for label, sure in zip(labels, is_sure, strict=True)
            ]
            columns[f"probability{suffix}"] = probabilities[np.arange(len(numbers)), numbers].tolist()
        return columns

    def exported(self, outputs: Float[Array, "rows classes"]) -> Float[Array, "rows classes"]:
        return jax.nn.softmax(outputs)

    def explained(self, output: Float[np.ndarray, " classes"]) -> tuple[Any, float]:
        return self.classes.tolist()[output.argmax()], float(self.probabilities(output[None]).max())

    def lost(self, output: Float[np.ndarray, " classes"], changed: Outputs) -> Float[np.ndarray, " rows"]:
        """Log-odds of the prediction."""
        logits = np.vstack([output, changed]).astype(np.float64)
        best = output.argmax()
        odds = logits[:, best] - logsumexp(np.delete(logits, best, axis=1), axis=1)
        return odds[0] - odds[1:]


def _check_for_mix_ups(inputs: Sequence[Text], labels: list[Any]) -> None:
    names = list(map(str, labels))
    if not isinstance(inputs[0], str) and names in map(list, zip(*inputs, strict=True)):
        raise GlotError("one text of each pair is that row's own label; give the texts without the labels' column")
    classes = len(set(labels))
    if len(labels) >= _ROWS_TO_SUSPECT and classes > _SUSPECT_SHARE * len(labels):
        advice = "the texts and the labels may be swapped" if len(set(inputs)) < classes else "check the label column"
        warnings.warn(f"{len(labels)} rows have {classes} different labels; {advice}", GlotWarning, stacklevel=1)
