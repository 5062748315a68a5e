"""All that an evaluation finds, as figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from glot_jax.evaluation.confidence import Confidence, abstention_scores, calibration_scores, confidence_of
from glot_jax.evaluation.difference import Difference, difference_between, figure_names
from glot_jax.evaluation.scores import Scores, distinct_rows, scores_by_class, scores_of_rows, unknown_label_counts
from glot_jax.evaluation.slices import Slice, scores_by_slice
from glot_jax.search.copies import row_groups
from glot_jax.tasks.base import Judged, Listing, Shown


@dataclass(frozen=True, kw_only=True, repr=False)
class Findings:
    """How well a model does on some labelled rows. Print it, write its page, or let a notebook show it.

    Attributes:
        rows: How many were scored. In retrieval, a row is a query.
        distinct_rows: Their number where copies and near-copies count once, as they do in every interval.
        metrics: The model's figures, by name.
        intervals: The low and the high end of each one's 95% interval.
        names: Each one's name in words.
        classes: For each label, "precision", "recall" and "f1", with the lowest F1 first.
        noun: What a label is called, such as "Class" or "Tag".
        counted: What is counted for each label: "Rows" or "Spans".
        unknown_labels: How often each label that the model lacks occurs. Each time counts as an error.
        mistakes: The commonest confusions, or the worst rows, with their texts.
        confidence: Each prediction's probability, and whether it was right; None without probabilities.
        calibration: Its "error" is the mean gap between those.
        abstention: For each threshold of probability, the fraction that is "answered" and its "accuracy".
        numbers: For a regressor, the predicted numbers and the true ones.
        slices: With `by`, the figures for each value, with the weakest first.
        against: With `against`, the difference from that model.
    """

    rows: int
    distinct_rows: int
    metrics: dict[str, float]
    intervals: dict[str, list[float]]
    names: dict[str, str]
    classes: dict[Any, Scores]
    noun: str
    counted: str
    unknown_labels: dict[Any, int]
    mistakes: Listing
    confidence: Confidence | None
    calibration: Scores | None
    abstention: dict[float, Scores]
    numbers: Shown | None
    slices: dict[str, Slice]
    against: Difference | None

    @classmethod
    def of(
        cls,
        judged: Judged,
        *,
        old: Judged | None = None,
        slice_names: Sequence[str] | None = None,
        row_numbers: Sequence[int] | None = None,
    ) -> Self:
        """Serves the rest of the library, and may change."""
        task = judged.task
        groups = row_groups(task, judged.inputs)
        overall, firsts = scores_of_rows(judged, groups), distinct_rows(groups)

        confidence, distinct = confidence_of(judged), confidence_of(judged, firsts)
        calibration, abstention = None, {}
        if confidence is not None and distinct is not None and len(confidence.is_right):
            calibration = calibration_scores(confidence, distinct)
            abstention = abstention_scores(confidence, distinct)
        slices = {}
        if slice_names is not None:
            slices = scores_by_slice(judged, old, groups, slice_names, task.metric_names[0])
        against = None
        if old is not None:
            against = difference_between(judged, old, groups, row_numbers or range(judged.places.max() + 1))

        return cls(
            rows=overall.rows,
            distinct_rows=len(firsts),
            metrics=overall.metrics,
            intervals=overall.intervals,
            names=figure_names(judged),
            classes=scores_by_class(judged, groups),
            noun=task.noun,
            counted=task.counted,
            unknown_labels=unknown_label_counts(judged),
            mistakes=task.mistakes(judged.inputs, judged.decisions, judged.targets),
            confidence=confidence,
            calibration=calibration,
            abstention=abstention,
            numbers=task.shown(judged.decisions, judged.targets) if task.shows_numbers else None,
            slices=slices,
            against=against,
        )

    def as_dict(self) -> dict[str, Any]:
        """Gives what `glot evaluate --json` prints.

        Returns:
            Plain lists and dictionaries, under the keys "rows", "metrics", "intervals", "classes", "slices",
            "unknown_labels" and "mistakes". A slice has the flags "weak" and "small", and any "change". A model with
            probabilities adds "calibration" and "abstention". A comparison adds "against", which holds "outcome",
            "verdict", "metric", "differences", "intervals", "old", "unknown_labels", "mended" and "broken".
        """
        result = {
            "rows": self.rows,
            "metrics": self.metrics,
            "intervals": self.intervals,
            "classes": {label: scores.as_dict() for label, scores in self.classes.items()},
            "slices": {name: scores.as_dict() for name, scores in self.slices.items()},
            "unknown_labels": self.unknown_labels,
            "mistakes": self.mistakes.records(),
        }
        if self.calibration is not None:
            result["calibration"] = self.calibration.as_dict()
            result["abstention"] = [{"threshold": at, **scores.as_dict()} for at, scores in self.abstention.items()]
        if self.against is not None:
            result["against"] = self.against.as_dict()
        return result
