"""Tags: any number of labels for each text or pair."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, log_expit

from glot_jax.errors import GlotError
from glot_jax.graphs.weights import constant
from glot_jax.tables.labels import Label, as_tagged
from glot_jax.tables.table import Table
from glot_jax.tasks.base import (
    Answerer,
    Judged,
    LabelCounts,
    Listing,
    Outputs,
    Rows,
    Shown,
    TaskSettings,
    checked_inputs,
    one_line,
    way_of_reading,
    worst_rows,
)
from glot_jax.tasks.calibration import Calibration, Flags, best_thresholds
from glot_jax.tasks.labelling import Labelling, Question, class_numbers
from glot_jax.tasks.metrics import tag_metrics
from glot_jax.text.answers import TagAnswers
from glot_jax.text.inputs import Text, as_texts_or_pairs

# A list of only these could also be a row of a 0/1 matrix.
_FLAG_NAMES = {"0", "1", "False", "True"}


@dataclass(frozen=True, kw_only=True)
class Tags(TagAnswers, Labelling):
    """By a binary cross-entropy for each tag."""

    name = "tags"
    options = ("pairs",)
    metric_names = ("micro_f1", "macro_f1")
    noun = "Tag"

    @classmethod
    def rows_to_train(cls, table: Table) -> Rows:
        return Rows(table.inputs(table.holds_pairs), table.tags())

    def rows_to_score(self, table: Table) -> Rows:
        of_tags = replace(table, named=replace(table.named, objective=self.name))
        return Rows(table.inputs(self.takes_pairs), of_tags.tags(self.labels))

    @classmethod
    def from_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        inputs = as_texts_or_pairs(rows.inputs)
        tagged = as_tagged(rows.targets, len(inputs))
        found = sorted({tag for tags in tagged.lists for tag in tags})
        if not found:
            raise GlotError("training needs at least one text with a tag; found none")
        classes = np.array(tagged.columns or found)
        pairs = way_of_reading(inputs, settings)
        return cls(classes=classes, pairs=pairs, form=tagged.form, thresholds=np.full(len(classes), 0.5))

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        checked = self._listed(rows)
        self.targets(checked)  # Refuses a tag that training lacks.
        return checked

    def _listed(self, rows: Rows) -> Rows:
        """Each row's tags become a set, which no later check can take for a row of a matrix."""
        inputs = checked_inputs(self, rows.inputs)
        may_list_flags = self.form == "lists" and _FLAG_NAMES.intersection(map(str, self.labels))
        tagged = as_tagged(rows.targets, len(inputs), "lists" if may_list_flags else None)
        lists, columns = tagged.lists, tagged.columns or ()
        if tagged.form == "matrix":
            if len(columns) != len(self.classes):
                raise GlotError(f"the matrix of tags has {len(columns)} columns, for {len(self.classes)} tags")
            lists = [self.classes[np.array(tags, int)].tolist() for tags in lists]
        elif tagged.form == "frame":
            missing = set(self.labels).difference(columns)
            if missing:
                raise GlotError(f"the table of tags has no column for {min(missing)!r}")
        return Rows(inputs, list(map(frozenset, lists)))

    def targets(self, rows: Rows, entries: Any = None) -> Flags:
        flags = np.zeros((len(rows.targets), len(self.classes)), bool)
        owners = [row for row, tags in enumerate(rows.targets) for _ in tags]
        flags[owners, class_numbers([tag for tags in rows.targets for tag in tags], self.classes)] = True
        return flags

    def losses(self, outputs: Any, targets: Any) -> Any:
        return (outputs.__array_namespace__().logaddexp(0.0, outputs) - targets * outputs).sum(1)

    def metrics(self, decisions: Flags, targets: Flags) -> dict[str, float]:
        return tag_metrics(targets, decisions)

    def flags(self, targets: Flags) -> Flags:
        return targets

    def prior_logits(self, flags: Flags) -> Float[np.ndarray, " tags"]:
        return np.log((flags.sum(0) + 0.5) / (len(flags) - flags.sum(0) + 0.5))

    def prepare_output_layer(self, layer: Any, targets: Flags) -> None:
        """Adam would take thousands of steps to reach a rare tag's bias."""
        layer.linear.bias.set_value(constant(self.prior_logits(targets)))

    def guessing_loss(self, targets: Flags, weights: Float[np.ndarray, " examples"]) -> float:
        return len(self.classes) * math.log(2)

    def calibrate(
        self, outputs: Outputs, targets: Flags, weights: Float[np.ndarray, " examples"], scales: bool
    ) -> tuple[Calibration, Flags]:
        (temperature, _), _ = super().calibrate(outputs, targets, weights, scales)
        cuts, decisions = best_thresholds(outputs, targets)
        return Calibration(temperature, thresholds=expit(cuts / temperature).tolist()), decisions

    def calibrated(self, calibration: Calibration) -> Self:
        if calibration.thresholds is None:
            return self
        return replace(self, thresholds=np.array(calibration.thresholds))

    def with_labels(self, further: Sequence[Label]) -> Self:
        return replace(super().with_labels(further), thresholds=np.append(self.thresholds, [0.5] * len(further)))

    def judge(self, answerer: Answerer, rows: Rows) -> Judged:
        rows = self._listed(rows)
        return self._judge_labelled(answerer, rows, frozenset().union(*rows.targets))

    def row_errors(self, decisions: Flags, targets: Flags) -> Float[np.ndarray, " rows"]:
        return (targets != decisions).sum(1, dtype=float)

    def shown(self, decisions: Flags, targets: Flags) -> Shown:
        truths = [self.classes[flags].tolist() for flags in targets]
        return Shown(truths=truths, answers=[self.classes[flags].tolist() for flags in decisions])

    def label_counts(self, decisions: Flags, targets: Flags) -> LabelCounts:
        hits = (targets & decisions).sum(0)
        return LabelCounts(labels=self.labels, actual=targets.sum(0), predicted=decisions.sum(0), hits=hits)

    def confidence(self, outputs: Outputs, targets: Flags) -> tuple[Float[np.ndarray, " answers"], np.ndarray]:
        """Each tag that is given is an answer."""
        is_given = self.decisions(outputs)
        return self.probabilities(outputs)[is_given], targets[is_given]

    def mistakes(self, inputs: Sequence[Text], decisions: Flags, targets: Flags) -> Listing:
        lines = []
        for row in worst_rows(self.row_errors(decisions, targets)):
            lines.append((self._spelled(targets[row]), self._spelled(decisions[row]), one_line(inputs[row])))
        return Listing(title="rows with most wrong tags", columns=("Tags", "Predicted", "Text"), rows=lines)

    def questions(self, outputs: Outputs, targets: Flags) -> list[Question]:
        return [
            Question(log_probabilities=log_expit(np.stack([-logits, logits], axis=1)), given=flags.astype(int))
            for logits, flags in zip(outputs.T, targets.T, strict=True)
        ]

    def labels_of(self, targets: np.ndarray) -> list[list[Any]]:
        return [self.classes[flags].tolist() for flags in targets.astype(bool)]

    def to_json(self) -> dict[str, Any]:
        """Classes have the same estimator, so that does not tell the kind."""
        return super().to_json() | {"objective": self.name}

    def _spelled(self, flags: Bool[np.ndarray, " tags"]) -> str:
        return "; ".join(map(str, self.classes[flags].tolist()))
