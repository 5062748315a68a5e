"""How a model differs from an older one on the same rows.

A row is mended if the new model's error on it is lower, and broken if it is higher. That error is the task's
`row_errors`: a wrong class, the number of wrong labels or spans, the distance from the true number or rank, or
1 − nDCG@10. A change of less than a hundredth of the mean error does not count.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from glot_jax.evaluation.scores import Groups, Scores, scores_of_rows, unknown_label_counts
from glot_jax.saving.report_in_words import figure_name
from glot_jax.search.estimate import ERRORS, paired_estimate, swap_variances
from glot_jax.tasks.base import Judged
from glot_jax.text.inputs import Text

# A row whose error moves by less than this share of the mean error has not changed, as when a model is exported.
_NEGLIGIBLE = 0.01


class Change(NamedTuple):
    """A row for which the two models make different predictions.

    Attributes:
        row: Its place among the given rows, from 0; or, in a file, its line or row number.
        text: Its text or pair.
        truth: Its label, tags or number.
        old: The old model's prediction.
        new: The new model's prediction.
    """

    row: int
    text: Text
    truth: Any
    old: Any
    new: Any


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A model, against an older one.

    Attributes:
        metric: The name of the figure that decides.
        old: The old model's own figures.
        differences: The new model's figures, less the old one's.
        intervals: The 95% interval of each difference, from the same resamples of the rows for both models.
        mended: The rows on which the new model does better, with the largest change first.
        broken: Those on which it does worse, likewise.
        unknown_labels: How often each label that the old model lacks occurs.
        names: Each figure's name in words.
    """

    metric: str
    old: Scores
    differences: dict[str, float]
    intervals: dict[str, list[float]]
    mended: list[Change]
    broken: list[Change]
    unknown_labels: dict[Any, int]
    names: dict[str, str]

    @property
    def outcome(self) -> str:
        """One of "better", "worse", "unclear" and "mixed", which is where another figure clearly disagrees."""
        deciding = self._outcome_in(self.metric)
        if deciding != "unclear" and self._clearly("better") and self._clearly("worse"):
            return "mixed"
        return deciding

    @property
    def verdict(self) -> str:
        """The outcome in words."""
        low, high = self.intervals[self.metric]
        name = self.names[self.metric]
        change = f"{name} changes by {self.differences[self.metric]:+.3f} (95% interval {low:+.3f} to {high:+.3f})"
        if self.outcome == "better":
            return f"The new model is better, so release it: {change}."
        if self.outcome == "worse":
            return f"The new model is worse, so keep the old one: {change}."
        opening = "These rows do not show which model is better"
        if self.outcome == "mixed":
            opening = "The figures disagree, so choose by the one that matters to you"
        sentences = [f"{opening}: {change}."]
        for outcome in ("better", "worse"):
            if self._clearly(outcome):
                sentences.append(f"The new model is clearly {outcome} in {' and '.join(self._clearly(outcome))}.")
        return " ".join(sentences)

    def as_dict(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome,
            "verdict": self.verdict,
            "metric": self.metric,
            "differences": self.differences,
            "intervals": self.intervals,
            "old": self.old.as_dict(),
            "unknown_labels": self.unknown_labels,
            "mended": [change._asdict() for change in self.mended],
            "broken": [change._asdict() for change in self.broken],
        }

    def _clearly(self, outcome: str) -> list[str]:
        return [self.names[name] for name in self.differences if self._outcome_in(name) == outcome]

    def _outcome_in(self, name: str) -> str:
        low, high = self.intervals[name]
        if low <= 0 <= high:
            return "unclear"
        is_lower_better = name in ERRORS
        return "better" if (high < 0) == is_lower_better else "worse"


def difference_between(new: Judged, old: Judged, groups: Groups, row_numbers: Sequence[int]) -> Difference:
    paired = paired_scores(new, old, groups, np.arange(len(groups)))
    gains = _gains(new, old)
    truths, new_answers = new.task.shown(new.decisions, new.targets)
    old_answers = old.task.shown(old.decisions, old.targets).answers

    mended: list[Change] = []
    broken: list[Change] = []
    for row in np.argsort(-abs(gains), kind="stable"):
        number, text = row_numbers[new.places[row]], new.inputs[row]
        change = Change(row=number, text=text, truth=truths[row], old=old_answers[row], new=new_answers[row])
        if gains[row] > 0:
            mended.append(change)
        elif gains[row] < 0:
            broken.append(change)
    return Difference(
        metric=new.task.deciding_metric,
        old=scores_of_rows(old, groups),
        differences=paired.metrics,
        intervals=paired.intervals,
        mended=mended,
        broken=broken,
        unknown_labels=unknown_label_counts(old),
        names=figure_names(new),
    )


def paired_scores(new: Judged, old: Judged, groups: Groups, rows: Int[np.ndarray, " chosen"]) -> Scores:
    """The differences in the figures that mean the same for both, as a binary F1 and a macro one do not."""
    changed = len(np.unique(groups[rows][_gains(new, old)[rows] != 0]))
    found = paired_estimate(
        new=lambda drawn: new.figures(rows[drawn]),
        old=lambda drawn: old.figures(rows[drawn]),
        groups=groups[rows],
        changed=changed,
        by_chance=_variances_by_chance(new, old, groups, rows),
    )
    new_names, old_names = figure_names(new), figure_names(old)
    shared = [name for name in found.figures if new_names[name] == old_names[name]]
    return Scores(
        rows=len(rows),
        metrics={name: found.figures[name] for name in shared},
        intervals={name: found.intervals[name] for name in shared},
    )


def _variances_by_chance(
    new: Judged, old: Judged, groups: Groups, rows: Int[np.ndarray, " chosen"]
) -> dict[str, float]:
    alike = new.task.numbered_alike(new, old)
    if alike is None:
        return {}
    ours, theirs = alike

    def mixed(is_swapped: Bool[np.ndarray, " chosen"]) -> dict[str, float]:
        decisions = ours.decisions[rows]
        decisions[is_swapped] = theirs.decisions[rows[is_swapped]]
        return ours.task.metrics(decisions, ours.targets[rows])

    return swap_variances(mixed, groups[rows])


def _gains(new: Judged, old: Judged) -> Float[np.ndarray, " rows"]:
    """How much lower each row's error has become."""
    new_errors = new.task.row_errors(new.decisions, new.targets)
    old_errors = old.task.row_errors(old.decisions, old.targets)
    gains = old_errors - new_errors
    gains[abs(gains) <= _NEGLIGIBLE * min(new_errors.mean(), old_errors.mean())] = 0
    return gains


def figure_names(judged: Judged) -> dict[str, str]:
    f1_average = judged.task.report(judged.decisions, judged.targets).get("f1_average")
    return {name: figure_name(name, f1_average) for name in judged.figures()}
