"""Figures with their intervals, for all of the rows and for each class.

All intervals are 95% intervals, in which near-duplicates count once.

- Overall scores, and those of a slice, use `search.estimate.plain_estimate`: 1,000 bootstrap resamples, with no
  correction for model selection. An F1, a precision or a recall counts no more rows than its denominator has. The
  standard error of a mean absolute error is at least that error divided by the number of rows.
- A class's precision and recall, and the fractions in the abstention table, use Wilson's interval.
- A class's F1 uses Wilson's interval for the Jaccard index J, mapped by F1 = 2J / (1 + J).
- The calibration error uses binomial draws, which errs on the wide side. See `confidence.calibration_scores`.
- A change between two models uses `search.estimate.paired_estimate`: a normal interval from 1,000 paired resamples,
  after each model is given one more row that only it gets right. For accuracy, this is the adjusted Wald interval of
  Bonett and Price. For classifiers, the variance is at least that of a paired permutation test.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from glot_jax.search.estimate import denominators, plain_estimate, wilson
from glot_jax.tasks.base import Judged

# A number for each row, which it shares with its near-copies.
Groups = Int[np.ndarray, " rows"]


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Some rows' figures.

    Attributes:
        rows: How many rows they come from.
        metrics: By name. One that these rows do not define is NaN.
        intervals: The low and the high end of each one's 95% interval.
    """

    rows: int
    metrics: dict[str, float]
    intervals: dict[str, list[float]]

    def as_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, **self.metrics, "intervals": self.intervals}


class Share(NamedTuple):
    value: float
    interval: list[float]


def share_of(part: int, whole: int, distinct: int) -> Share:
    """With Wilson's interval. Copies tell nothing new, so that is for the number of `distinct` ones in the whole."""
    if not whole:
        return Share(value=np.nan, interval=[np.nan, np.nan])
    value = float(part / whole)
    low, high = wilson(value, max(distinct, 1)).tolist()
    return Share(value=value, interval=[min(low, value), max(high, value)])


def scores_of_shares(rows: int, **shares: Share) -> Scores:
    metrics = {name: share.value for name, share in shares.items()}
    return Scores(rows=int(rows), metrics=metrics, intervals={name: share.interval for name, share in shares.items()})


def scores_of_rows(judged: Judged, groups: Groups, rows: Int[np.ndarray, " chosen"] | slice = slice(None)) -> Scores:
    decisions, targets = judged.decisions[rows], judged.targets[rows]
    wholes = denominators(judged.task, decisions, targets, groups[rows])
    found = plain_estimate(judged.task.metrics, groups[rows], decisions, targets, wholes=wholes)
    return Scores(rows=len(targets), metrics=found.figures, intervals=found.intervals)


def distinct_rows(groups: Groups) -> Int[np.ndarray, " distinct"]:
    """The first of each group."""
    return np.unique(groups, return_index=True)[1]


def scores_by_class(judged: Judged, groups: Groups) -> dict[Any, Scores]:
    """Of each label that occurs or is predicted, with the lowest F1 first, and of equals the largest."""
    firsts = distinct_rows(groups)
    counts = judged.task.label_counts(judged.decisions, judged.targets)
    distinct = judged.task.label_counts(judged.decisions[firsts], judged.targets[firsts])
    if counts is None or distinct is None:
        return {}
    either = counts.actual + counts.predicted - counts.hits
    distinct_either = distinct.actual + distinct.predicted - distinct.hits
    classes = {}
    for number in np.flatnonzero(either).tolist():
        hits = counts.hits[number]
        classes[counts.labels[number]] = scores_of_shares(
            counts.actual[number],
            precision=share_of(hits, counts.predicted[number], distinct.predicted[number]),
            recall=share_of(hits, counts.actual[number], distinct.actual[number]),
            f1=_as_f1(share_of(hits, either[number], distinct_either[number])),
        )
    weakest_first = sorted(classes, key=lambda label: (classes[label].metrics["f1"], -classes[label].rows))
    return {label: classes[label] for label in weakest_first}


def _as_f1(jaccard: Share) -> Share:
    """F1 is no share of any rows, but it is 2J / (1 + J) for Jaccard's index J, which is one."""
    value, low, high = (2 * index / (1 + index) for index in (jaccard.value, *jaccard.interval))
    return Share(value=value, interval=[low, high])


def unknown_label_counts(judged: Judged) -> dict[Any, int]:
    """How often each label that the model lacks occurs, with the commonest first."""
    counts = judged.task.label_counts(judged.decisions, judged.targets)
    if counts is None:
        return {}
    actual = dict(zip(counts.labels, counts.actual.tolist(), strict=True))
    commonest_first = sorted(judged.unknown_labels, key=lambda label: -actual[label])
    return {label: actual[label] for label in commonest_first}
