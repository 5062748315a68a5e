"""Pairs without scores: each anchor is trained to be nearer to its positive than to the batch's other texts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from glot_jax.data.beir import pair_collection
from glot_jax.data.tables import Table
from glot_jax.data.texts import as_pairs
from glot_jax.errors import GlotError
from glot_jax.tasks.base import Outputs, Rows, TaskSettings
from glot_jax.tasks.diagnosis import MISTAKES_SHOWN, Listing
from glot_jax.tasks.embedding import Embedding, check_two_pairs, differentiable_units, normalised
from glot_jax.tasks.retrieval import query_metrics, rankings
from glot_jax.tasks.split import RowNumbers, group_numbers


@dataclass(frozen=True)
class Contrastive(Embedding):
    """Symmetric InfoNCE within a batch. An example is an anchor, its positive, and any hard negatives.

    Its targets number those texts from 1, identical texts alike; 0 stands for no text. No text counts against an anchor
    that it repeats, or that some row of the batch pairs it with.

    In a comparison the unit is an anchor, and its answer is the nDCG@10 of its search among all the other texts.
    """

    temperature: float = 0.07

    name = "contrastive"
    epoch_metrics = ("accuracy",)
    reported_metrics = ("ndcg@10",)

    @staticmethod
    def read(table: Table) -> Rows:
        return Rows(table.pairs_with_negatives(), None)

    @classmethod
    def for_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        task = cls(settings.projection, settings.temperature)
        inputs = task.checked(rows).inputs
        check_two_pairs(len(inputs))
        if settings.batch_size == 1 and max(map(len, inputs)) == 2:
            raise GlotError("contrastive training needs negatives: hard ones, or a batch_size of at least 2")
        return task

    def checked(self, rows: Rows, name: str = "pairs") -> Rows:
        if rows.targets is not None:
            raise GlotError("contrastive training takes pairs without scores")
        return Rows(as_pairs(rows.inputs, name, longer=True), None)

    def groups(self, rows: Rows, identify: Callable[[str], str] = str) -> RowNumbers:
        return group_numbers(identify(anchor) for anchor, *_ in rows.inputs)

    def targets(self, rows: Rows, entries: Int[np.ndarray, "rows texts"]) -> Int[np.ndarray, "rows texts"]:
        return (entries + 1).astype(np.int32)

    def losses(self, outputs: Float[Array, "slots width"], targets: Int[Array, "rows texts"]) -> Float[Array, " rows"]:
        forward, backward = (-jnp.diagonal(jax.nn.log_softmax(logits)) for logits in self._logits(outputs, targets))
        return (forward + backward) / 2

    def answers(self, outputs: Float[Array, "slots width"], targets: Int[Array, "rows texts"]) -> Bool[Array, " rows"]:
        """Whether the anchor is nearest to its positive."""
        return self._logits(outputs, targets)[0].argmax(1) == jnp.arange(len(targets))

    def metrics(self, answers: Bool[np.ndarray, " rows"], targets: Any) -> dict[str, float]:
        return {"accuracy": float(answers.mean())}

    def truth(self, rows: Rows) -> np.ndarray:
        return np.ones(len(pair_collection(rows.inputs).grades))

    def reported_answers(self, rows: Rows, outputs: Outputs) -> Float[np.ndarray, " anchors"]:
        units = dict(zip(self.backbone_inputs(rows.inputs), normalised(outputs), strict=True))
        collection = pair_collection(rows.inputs)

        def encode(texts: list[str]) -> np.ndarray:
            return np.stack([units[text] for text in texts])

        ranked = rankings(collection, encode, encode)
        return np.array([query["ndcg@10"] for query in map(query_metrics, ranked, collection.grades.values())])

    def reported_scores(self, answers: np.ndarray, truth: np.ndarray) -> dict[str, float]:
        return {"ndcg@10": float(answers.mean())}

    def mistakes(self, rows: Rows, answers: np.ndarray) -> Listing:
        anchors = list(pair_collection(rows.inputs).grades.items())
        worst = [row for row in np.argsort(answers)[:MISTAKES_SHOWN] if answers[row] < 1]
        lines = [(f"{answers[row]:.2f}", anchors[row][0], next(iter(anchors[row][1]))) for row in worst]
        return Listing("worst searches", ("nDCG@10", "Anchor", "Positive"), lines)

    def _logits(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """Anchors against the positives and then the negatives; and positives against the anchors."""
        rows, ids = len(targets), targets.T
        units = differentiable_units(outputs).reshape(rows, len(ids), -1).swapaxes(0, 1)
        logits = units[0] @ units[1:].reshape(-1, units.shape[-1]).T / self.temperature
        return (
            _only_true_negatives(logits, ids[0], ids[1], ids[1:].ravel()),
            _only_true_negatives(logits[:, :rows].T, ids[1], ids[0], ids[0]),
        )


def _only_true_negatives(logits: Array, queries: Array, partners: Array, candidates: Array) -> Array:
    """Row i's right answer is candidate i."""

    def same(first: Array, second: Array) -> Array:
        return first[:, None] == second[None, :]

    paired = same(queries, queries).astype(jnp.float32) @ same(partners, candidates).astype(jnp.float32) > 0
    reversed_pair = same(queries, partners).astype(jnp.float32) @ same(queries, candidates).astype(jnp.float32) > 0
    negative = ~(paired | reversed_pair | same(queries, candidates)) & (candidates > 0)[None]
    return jnp.where(negative | jnp.eye(len(queries), len(candidates), dtype=bool), logits, jnp.finfo(logits.dtype).min)
