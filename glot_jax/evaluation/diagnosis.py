"""The part of a comparison that helps to mend the data: scores by class, confidence and suspect labels."""

import math
from typing import NamedTuple

from glot_jax.evaluation.confidence import Confidence
from glot_jax.evaluation.findings import Findings
from glot_jax.evaluation.suspects import LeftOut, find_suspects
from glot_jax.tasks.base import Listing
from glot_jax.tasks.labelling import Labelling


class Diagnosis(NamedTuple):
    """Of a classifier.

    Attributes:
        by_class: The winner's precision and recall on the reported rows.
        confidence: Its probabilities there, and which predictions were right.
        suspects: The training rows whose labels are most probably wrong, as `audit` finds them.
    """

    by_class: Listing
    confidence: Confidence
    suspects: Listing


def diagnose(task: Labelling, evaluation: Findings, left_out: LeftOut) -> Diagnosis:
    """`evaluation` is the winner's."""
    assert evaluation.confidence is not None
    return Diagnosis(
        by_class=_by_class(evaluation),
        confidence=evaluation.confidence,
        suspects=find_suspects(task, left_out).listing(task),
    )


def _by_class(evaluation: Findings) -> Listing:
    def shown(share: float) -> str:
        return "–" if math.isnan(share) else f"{share:.2f}"

    lines = [(label, *map(shown, own.metrics.values()), own.rows) for label, own in evaluation.classes.items()]
    columns = (evaluation.noun, "Precision", "Recall", "F1", "Rows")
    return Listing(title=evaluation.noun.lower(), columns=columns, rows=lines)
