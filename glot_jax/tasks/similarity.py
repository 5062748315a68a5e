"""Pairs with scores: each pair's cosine is trained towards its score."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from glot_jax.data.labels import as_scores
from glot_jax.data.tables import Table
from glot_jax.data.texts import as_pairs
from glot_jax.errors import GlotError
from glot_jax.tasks.base import Outputs, Rows, TaskSettings, one_line
from glot_jax.tasks.diagnosis import MISTAKES_SHOWN, Listing
from glot_jax.tasks.embedding import Embedding, check_two_pairs, differentiable_units, pair_cosines
from glot_jax.tasks.metrics import similarity_metrics


@dataclass(frozen=True)
class Similarity(Embedding):
    """The squared error of a pair's cosine, for targets from 0 to 1, in units of the usual scale of 0 to 5."""

    # The cosine that a target of 0 asks for.
    lowest_cosine: float = 0.0
    # The training scores that become the targets 0 and 1.
    score_range: tuple[float, float] = field(default=(0.0, 1.0), compare=False)

    name = "similarity"
    epoch_metrics = reported_metrics = ("spearman", "pearson")

    @staticmethod
    def read(table: Table) -> Rows:
        return Rows(table.pairs(), table.scores())

    @classmethod
    def for_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        scores = cls(settings.projection).checked(rows, "pairs").targets
        check_two_pairs(len(scores))
        if min(scores) == max(scores):
            raise GlotError(f"training needs at least two different scores; all are {scores[0]:g}")
        return cls(settings.projection, settings.lowest_cosine, (min(scores), max(scores)))

    def checked(self, rows: Rows, name: str = "pairs") -> Rows:
        pairs = as_pairs(rows.inputs, name)
        return Rows(pairs, as_scores(rows.targets, len(pairs)).tolist())

    def targets(self, rows: Rows, entries: np.ndarray) -> Float[np.ndarray, " pairs"]:
        lowest, highest = self.score_range
        return ((self.truth(rows) - lowest) / (highest - lowest)).astype(np.float32)

    def losses(self, outputs: Float[Array, "slots width"], targets: Float[Array, " pairs"]) -> Float[Array, " pairs"]:
        predicted = (self.answers(outputs, targets) - self.lowest_cosine) / (1 - self.lowest_cosine)
        return (5 * (predicted - targets)) ** 2

    def answers(self, outputs: Float[Array, "slots width"], targets: Any) -> Float[Array, " pairs"]:
        units = differentiable_units(outputs)
        return jnp.sum(units[::2] * units[1::2], axis=1)

    def metrics(self, answers: Float[np.ndarray, " pairs"], targets: Float[np.ndarray, " pairs"]) -> dict[str, float]:
        return similarity_metrics(targets, answers)

    def truth(self, rows: Rows) -> Float[np.ndarray, " pairs"]:
        return np.array(rows.targets)

    def reported_answers(self, rows: Rows, outputs: Outputs) -> Float[np.ndarray, " pairs"]:
        return pair_cosines(outputs)

    def mistakes(self, rows: Rows, answers: np.ndarray) -> Listing:
        gaps = np.abs(np.argsort(np.argsort(answers)) - np.argsort(np.argsort(rows.targets)))
        worst = np.argsort(-gaps)[:MISTAKES_SHOWN]
        lines = [(f"{rows.targets[row]:g}", f"{answers[row]:.2f}", one_line(rows.inputs[row])) for row in worst]
        return Listing("pairs furthest from their rank", ("Score", "Cosine", "Pair"), lines)
