"""The part of a comparison that helps to mend the data."""

from typing import NamedTuple

import numpy as np

from glot_jax.reports.trials import Trials
from glot_jax.tasks.base import Outputs, Rows, Task
from glot_jax.tasks.diagnosis import Confidence, Listing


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


def diagnose(trials: Trials, task: Task, outputs: Outputs, train: Rows, is_reported_ours: bool) -> Diagnosis | None:
    """`task` and `outputs` are the winner's. Reported rows that were split off the training rows are suspects too."""
    if not task.gives_probabilities:
        return None
    reported = trials.reported
    baseline = trials.last_layer_baseline
    numbers, sample = baseline.out_of_fold()
    rows, left_out = _joined(train, trials.held_out.rows).take(numbers), sample.features
    if is_reported_ours:
        rows, left_out = _joined(rows, reported.rows), np.concatenate([left_out, trials.floor_outputs(reported)])
    return Diagnosis(
        task.by_class(reported.rows, task.reported_answers(reported.rows, outputs)),
        task.confidence(reported.rows, outputs),
        task.suspects(rows, left_out),
    )


def _joined(first: Rows, second: Rows) -> Rows:
    return Rows([*first.inputs, *second.inputs], [*first.targets, *second.targets])
