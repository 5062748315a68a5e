"""The tasks of a sentence encoder: pairs with scores, and pairs without."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from glot_jax.errors import GlotError
from glot_jax.graphs.weights import constant
from glot_jax.tables.beir import Collection, pair_collection
from glot_jax.tables.labels import as_scores
from glot_jax.tables.table import Table
from glot_jax.tasks.base import (
    Answerer,
    Judged,
    Listing,
    OutputLayer,
    Outputs,
    Rows,
    Shown,
    Task,
    TaskSettings,
    check_some_rows,
    one_line,
    worst_rows,
)
from glot_jax.tasks.calibration import Calibration
from glot_jax.tasks.metrics import query_metrics, rankings, similarity_metrics
from glot_jax.tasks.retrieval import judge_search
from glot_jax.text.answers import log_softmax
from glot_jax.text.inputs import Text, as_pairs, texts_of
from glot_jax.text.vectors import normalised, pair_cosines

# A square map of wider vectors would have tens of millions of weights.
_WIDEST_SQUARE, _NARROWED_WIDTH = 5120, 1024
# Held-out examples are scored this many at a time, which bounds the square matrix of a contrastive loss.
SCORED_TOGETHER = 1024


class Projection(OutputLayer):
    """A linear map that starts as the identity; or, if not `learned`, stays it."""

    def __init__(self, width: int, learned: bool, *, rngs: nnx.Rngs) -> None:
        self.output_width = _NARROWED_WIDTH if learned and width > _WIDEST_SQUARE else width
        start = _identity if self.output_width == width else nnx.initializers.lecun_normal()
        self.linear = nnx.Linear(width, self.output_width, kernel_init=start, rngs=rngs) if learned else None

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "slots out"]:
        return vectors if self.linear is None else self.linear(vectors)


def _identity(key: Array, shape: tuple[int, ...], dtype: object = None) -> Array:
    return constant(np.eye(shape[0]))


@dataclass(frozen=True, kw_only=True)
class Embedding(Task):
    """Vectors that are compared by their cosine. By itself, the task of an encoder that is not being trained."""

    projection: bool = field(compare=False)

    estimator = "SentenceEncoder"
    # A square map that starts as the identity is soon lost at a classifier's rate.
    rate_factor = 0.2
    baseline_name = "untrained mean"
    gives_vectors = True

    def rows_to_score(self, table: Table) -> Rows:
        """An encoder can be scored on pairs with or without scores, whichever it was trained on."""
        return Rows(*table.encoder_rows())

    @property
    def takes_pairs(self) -> bool:
        return True

    def output_layer(self, width: int, rngs: nnx.Rngs) -> Projection:
        return Projection(width, self.projection, rngs=rngs)

    def floor_layer(self, width: int) -> Projection:
        return Projection(width, learned=False, rngs=nnx.Rngs(0))

    def blend_scale(self, baseline: Outputs, head: Outputs, calibration: Calibration) -> float:
        return float(np.linalg.norm(baseline)) / max(float(np.linalg.norm(head)), 1e-12)

    def judge(self, answerer: Answerer, rows: Rows) -> Judged:
        """Scored pairs by their cosines. Without scores, each distinct anchor searches for its positives."""
        pairs = as_pairs(rows.inputs, longer=rows.targets is None)
        check_some_rows(pairs)
        if rows.targets is None:
            _, first_rows = np.unique(np.array([pair[0] for pair in pairs], object), return_index=True)
            return self.judge_search(answerer, pair_collection(pairs))._replace(places=np.sort(first_rows))
        scores = as_scores(rows.targets, len(pairs))
        vectors = answerer.model.encode([text for pair in pairs for text in pair])
        return Similarity(projection=False).judged(pairs, vectors, scores)

    def judge_search(self, answerer: Answerer, collection: Collection) -> Judged:
        return judge_search(answerer, collection)

    def lost(self, output: Float[np.ndarray, " width"], changed: Outputs) -> Float[np.ndarray, " rows"]:
        """Of the cosine with the true vector."""
        return 1 - normalised(changed) @ normalised(output)

    def to_json(self) -> dict[str, Any]:
        """A trained encoder needs nothing more of its task."""
        return {"projection": self.projection}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(projection=saved["projection"])


@dataclass(frozen=True, kw_only=True)
class Similarity(Embedding):
    """The squared error of a pair's cosine, for targets from 0 to 1, in units of the usual scale of 0 to 5."""

    # The cosine that a target of 0 asks for.
    lowest_cosine: float = 0.0
    # The training scores that become the targets 0 and 1.
    score_range: tuple[float, float] = field(default=(0.0, 1.0), compare=False)

    name = "similarity"
    metric_names = ("spearman", "pearson")
    shows_numbers = True

    @classmethod
    def rows_to_train(cls, table: Table) -> Rows:
        return Rows(table.pairs(), table.scores())

    @classmethod
    def from_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        scores = cls(projection=False).checked(rows).targets
        _check_two_pairs(len(scores))
        if min(scores) == max(scores):
            raise GlotError(f"training needs at least two different scores; all are {scores[0]:g}")
        score_range = (min(scores), max(scores))
        return cls(projection=settings.projection, lowest_cosine=settings.lowest_cosine, score_range=score_range)

    def checked(self, rows: Rows, name: str = "pairs") -> Rows:
        pairs = as_pairs(rows.inputs, name)
        return Rows(pairs, as_scores(rows.targets, len(pairs)).tolist())

    def targets(self, rows: Rows, entries: Any = None) -> Float[np.ndarray, " pairs"]:
        lowest, highest = self.score_range
        return (np.array(rows.targets) - lowest) / (highest - lowest)

    def losses(self, outputs: Any, targets: Any) -> Any:
        units = unit_vectors(outputs)
        predicted = ((units[::2] * units[1::2]).sum(1) - self.lowest_cosine) / (1 - self.lowest_cosine)
        return (5 * (predicted - targets)) ** 2

    def decisions(self, outputs: Outputs, targets: Any = None) -> Float[np.ndarray, " pairs"]:
        return pair_cosines(outputs)

    def metrics(self, decisions: Float[np.ndarray, " pairs"], targets: Float[np.ndarray, " pairs"]) -> dict[str, float]:
        return similarity_metrics(targets, decisions)

    def row_errors(self, decisions: np.ndarray, targets: np.ndarray) -> Float[np.ndarray, " pairs"]:
        """How far each pair's rank by its cosine is from its rank by its score."""
        from scipy.stats import rankdata

        return abs(rankdata(decisions) - rankdata(targets))

    def shown(self, decisions: np.ndarray, targets: np.ndarray) -> Shown:
        scores = self.score_range[0] + targets * np.ptp(self.score_range)
        return Shown(truths=scores.tolist(), answers=decisions.tolist())

    def mistakes(self, inputs: Sequence[Text], decisions: np.ndarray, targets: np.ndarray) -> Listing:
        scores, cosines = self.shown(decisions, targets)
        lines = []
        for row in worst_rows(self.row_errors(decisions, targets)):
            lines.append((f"{scores[row]:g}", f"{cosines[row]:.2f}", one_line(inputs[row])))
        return Listing(title="pairs furthest from their rank", columns=("Score", "Cosine", "Pair"), rows=lines)


@dataclass(frozen=True, kw_only=True)
class Contrastive(Embedding):
    """Symmetric InfoNCE within a batch. An example is an anchor, its positive, and any hard negatives.

    Its targets number those texts from 1, identical texts alike; 0 stands for no text. No text counts against an anchor
    that it repeats, or that some row of the batch pairs it with.
    """

    temperature: float = 0.07

    name = "contrastive"
    metric_names = ("ndcg@10", "accuracy")
    # Its loss compares rows with each other, which the vectors of different models do not allow.
    pools_folds = False

    @classmethod
    def rows_to_train(cls, table: Table) -> Rows:
        return Rows(table.pairs_with_negatives(), None)

    @classmethod
    def telling_texts(cls, row: Text) -> Sequence[Text]:
        """Its anchor."""
        return texts_of(row)[:1]

    @classmethod
    def from_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        task = cls(projection=settings.projection, temperature=settings.temperature)
        inputs = task.checked(rows).inputs
        _check_two_pairs(len(inputs))
        if settings.batch_size == 1 and max(map(len, inputs)) == 2:
            raise GlotError("contrastive training needs negatives: hard ones, or a batch_size of at least 2")
        return task

    def checked(self, rows: Rows, name: str = "pairs") -> Rows:
        if rows.targets is not None:
            raise GlotError("contrastive training takes pairs without scores")
        return Rows(as_pairs(rows.inputs, name, longer=True), None)

    def targets(self, rows: Rows, entries: Any = None) -> Int[np.ndarray, "rows texts"]:
        return (entries + 1).astype(np.int32)

    def losses(self, outputs: Any, targets: Any) -> Any:
        forward, backward = (-log_softmax(logits).diagonal() for logits in self._logits(outputs, targets))
        return (forward + backward) / 2

    def decisions(self, outputs: Outputs, targets: Int[np.ndarray, "rows texts"]) -> Float[np.ndarray, "rows 2"]:
        """The nDCG@10 of an anchor's search among all other texts, or NaN in its later rows; and if it is nearest."""
        units = dict(zip(map(str, targets.ravel()), normalised(outputs), strict=True))
        collection = pair_collection([[str(text) for text in row if text] for row in targets])

        def encode(texts: list[str]) -> np.ndarray:
            return np.stack([units[text] for text in texts])

        searches = map(query_metrics, rankings(collection, encode, encode), collection.grades.values())
        found = np.full((len(targets), 2), np.nan)
        found[np.sort(np.unique(targets[:, 0], return_index=True)[1]), 0] = [search["ndcg@10"] for search in searches]
        by_example = outputs.reshape(len(targets), -1)
        for first in range(0, len(targets), SCORED_TOGETHER):
            span = slice(first, first + SCORED_TOGETHER)
            logits, _ = self._logits(by_example[span].reshape(-1, outputs.shape[1]), targets[span])
            found[span, 1] = logits.argmax(1) == np.arange(len(logits))
        return found

    def metrics(self, decisions: Float[np.ndarray, "rows 2"], targets: Any) -> dict[str, float]:
        means = np.nansum(decisions, 0) / np.maximum(np.isfinite(decisions).sum(0), 1)
        return dict(zip(self.metric_names, means.tolist(), strict=True))

    def mistakes(self, inputs: Sequence[Text], decisions: np.ndarray, targets: np.ndarray) -> Listing:
        lines = [(f"{decisions[row, 0]:.2f}", *inputs[row][:2]) for row in worst_rows(1 - decisions[:, 0])]
        return Listing(title="worst searches", columns=("nDCG@10", "Anchor", "Positive"), rows=lines)

    def _logits(self, outputs: Any, targets: Any) -> tuple[Any, Any]:
        """Anchors against the positives and then the negatives; and positives against the anchors."""
        rows, ids = len(targets), targets.T
        units = unit_vectors(outputs).reshape(rows, len(ids), -1).swapaxes(0, 1)
        logits = units[0] @ units[1:].reshape(-1, units.shape[-1]).T / self.temperature
        return (
            _only_true_negatives(logits, ids[0], ids[1], ids[1:].ravel()),
            _only_true_negatives(logits[:, :rows].T, ids[1], ids[0], ids[0]),
        )


def _only_true_negatives(logits: Any, queries: Any, partners: Any, candidates: Any) -> Any:
    """Row i's right answer is candidate i."""

    def same(first: Any, second: Any) -> Any:
        return (first[:, None] == second[None, :]).astype(np.float32)

    paired = same(queries, queries) @ same(partners, candidates) + same(queries, partners) @ same(queries, candidates)
    is_negative = (paired + same(queries, candidates) == 0) & (candidates > 0)[None]
    counts = is_negative | np.eye(len(queries), len(candidates), dtype=bool)
    return logits.__array_namespace__().where(counts, logits, -1e30)


def unit_vectors(vectors: Any) -> Any:
    """A norm has no gradient at an empty slot's zeros."""
    return vectors * ((vectors**2).sum(1, keepdims=True) + 1e-12) ** -0.5


def _check_two_pairs(count: int) -> None:
    if count < 2:
        raise GlotError(f"training needs at least two pairs; found {count}")
