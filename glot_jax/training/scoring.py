"""A model's figures on held-out rows, and whether one model is clearly better than another there."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from glot_jax.tasks.base import Task
from glot_jax.training.problem import Examples

# Examples are judged this many at a time, which bounds the square matrix of a contrastive loss.
JUDGED_TOGETHER = 1024
# A one-sided test at 5%.
_CLEAR_STANDARD_ERRORS = 1.645


class Scored(NamedTuple):
    # The metric that decides between two models.
    score: float
    losses: Float[np.ndarray, " examples"]
    # The loss and all metrics.
    figures: dict[str, float]

    @property
    def loss(self) -> float:
        return self.figures["loss"]


def figures_of(
    task: Task, examples: Examples, losses: Float[np.ndarray, " examples"], answers: np.ndarray
) -> dict[str, float]:
    loss = losses @ examples.weights / max(examples.weights.sum(), 1e-12)
    return {"loss": float(loss), **task.metrics(answers, examples.targets)}


def is_clearly_better(one: Scored, other: Scored, weights: Float[np.ndarray, " examples"]) -> bool:
    """Its score is higher, and a paired test finds its loss lower."""
    gains = weights * (other.losses - one.losses)
    if one.score <= other.score or len(gains) < 2:
        return False
    return bool(gains.mean() > _CLEAR_STANDARD_ERRORS * gains.std(ddof=1) / np.sqrt(len(gains)))
