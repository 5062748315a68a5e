"""Sentence vectors from a frozen backbone, for similarity and retrieval."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import ArrayLike, Float
from sklearn.exceptions import NotFittedError

from glot_jax.data.beir import Collection, pair_collection, read_beir
from glot_jax.data.labels import as_scores
from glot_jax.data.reading import inputs_of, scored_rows
from glot_jax.data.texts import as_list, as_pairs, as_texts
from glot_jax.errors import GlotError, check_integer
from glot_jax.explaining.explanation import Explanation
from glot_jax.models.estimator import Folder, HeadEstimator
from glot_jax.models.parts import BackboneLike, as_backbone
from glot_jax.models.pipeline import DEFAULT_BATCH, Pipeline, reader_for
from glot_jax.poolers.base import PoolerConfig, as_config
from glot_jax.training.heads import build_head
from glot_jax.training.loop import Run
from glot_jax.training.metrics import similarity_metrics
from glot_jax.training.objectives import Contrastive, Embedding, Examples, Objective, Similarity
from glot_jax.training.retrieval import DEEPEST_RANK, nearest, retrieval_metrics
from glot_jax.training.settings import Training
from glot_jax.training.split import group_numbers, hold_out_groups

_DOCUMENTS_AT_ONCE = 8192

Pairs = Iterable[Sequence[str]]
Scores = Iterable[float] | None


class SentenceEncoder(HeadEstimator):
    """Turns texts into vectors whose cosine says how alike they are. A pooler without weights needs no `fit`.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one.
        pooler: A pooler's name, or its config.
        training: How to train; by default `Training()`.
        max_length: Longer texts are cut to this many tokens; by default 512, or the backbone's limit if lower.
        projection: Whether `fit` learns a linear map of the pooled vectors, as GLOT does and ILSE does not.
        random_state: Seeds the held-out split, the first weights and the order of the batches.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Attributes:
        history_: For each epoch, the training loss and the held-out loss and metrics.
        report_: The rows and epochs used, and what the pooler reports.
    """

    _kind = "SentenceEncoder"

    def __init__(
        self,
        backbone: BackboneLike,
        pooler: str | PoolerConfig = "mean",
        *,
        training: Training | None = None,
        max_length: int | None = None,
        projection: bool = True,
        random_state: int = 0,
        progress: bool | None = None,
    ) -> None:
        self.backbone = backbone
        self.pooler = pooler
        self.training = training
        self.max_length = max_length
        self.projection = projection
        self.random_state = random_state
        self.progress = progress

    def fit(
        self,
        pairs: Pairs,
        scores: Scores = None,
        *,
        validation: tuple[Pairs, Scores] | None = None,
        checkpoints: Folder | None = None,
    ) -> Self:
        """Trains each pair's cosine towards its score; scores may have any range, and higher means more alike.

        Without scores, training is contrastive: each row is an anchor, its positive, and then any hard negatives.
        `validation` holds pairs and their scores, or None for those. It and `checkpoints` are as in `TextClassifier`.
        """
        self._fit(self._prepare(*scored_rows(pairs, scores), validation), checkpoints, projection=bool(self.projection))
        return self

    def encode(
        self,
        texts: str | Iterable[str],
        *,
        batch_size: int = DEFAULT_BATCH,
        normalise: bool = False,
        progress: bool | None = None,
    ) -> Float[np.ndarray, "*texts width"]:
        """A vector for each text; a string gives one vector. `normalise` makes their lengths 1."""
        check_integer("batch_size", batch_size, 1)
        checked = as_texts([texts] if isinstance(texts, str) else inputs_of(texts, pairs=False))
        vectors = self._ready().read(checked, self.progress if progress is None else progress, batch_size=batch_size)
        vectors = _unit(vectors) if normalise else vectors
        return vectors[0] if isinstance(texts, str) else vectors

    @staticmethod
    def similarity(a: Float[ArrayLike, "*a width"], b: Float[ArrayLike, "*b width"]) -> Float[np.ndarray, "..."]:
        """The cosine of each vector of `a` with each of `b`. A zero vector has cosine 0."""
        a, b = np.asarray(a), np.asarray(b)
        if not all(x.dtype.kind in "fiu" and x.ndim in (1, 2) for x in (a, b)) or a.shape[-1] != b.shape[-1]:
            raise GlotError(
                f"similarity takes vectors of one width, from encode; got {a.dtype} {a.shape} and {b.dtype} {b.shape}"
            )
        return _unit(a) @ _unit(b).T

    def evaluate(self, pairs: Pairs, scores: Scores = None) -> dict[str, float]:
        """Spearman's and Pearson's correlations of the cosines with the scores.

        Without scores: nDCG@10 and recall, as each anchor looks for its positive among all positives and negatives.
        """
        pairs, scores = scored_rows(pairs, scores)
        if not (rows := as_pairs(pairs, longer=scores is None)):
            raise GlotError("there are no pairs to evaluate on")
        if scores is None:
            return self._search(pair_collection(rows))
        return similarity_metrics(as_scores(scores, len(rows)), self._cosines(rows))

    def score(self, pairs: Pairs, scores: Scores = None) -> float:
        """Spearman's correlation; or, without scores, nDCG@10."""
        return next(iter(self.evaluate(pairs, scores).values()))

    def evaluate_retrieval(self, folder: Folder, split: str = "test") -> dict[str, float]:
        """nDCG@10, and recall at 1, 10 and 100, on a collection in BEIR's layout."""
        return self._search(read_beir(Path(folder).expanduser(), split))

    def explain(self, text: str) -> Explanation:
        """What this text's vector is made of. Print it, plot it, or let a notebook show it."""
        return self._ready().explain(as_texts([text]))

    def keep_states(self, texts: Iterable[str] | Pairs) -> int:
        """Stores the states of texts that will be read again. Returns how many tokens went through the backbone."""
        rows = as_list(texts, "texts")
        flat = as_texts(rows) if all(isinstance(row, str) for row in rows[:1]) else _flat(as_pairs(rows, longer=True))
        return self._ready().store(flat, self.progress)

    def _cosines(self, pairs: Pairs) -> Float[np.ndarray, " pairs"]:
        units = self.encode(_flat(pairs), normalise=True)
        return np.sum(units[::2] * units[1::2], axis=1)

    def _search(self, collection: Collection) -> dict[str, float]:
        return retrieval_metrics(self._rankings(collection), list(collection.grades.values()))

    def _rankings(self, collection: Collection) -> list[list[str]]:
        queries, ids, texts = list(collection.grades), list(collection.documents), list(collection.documents.values())
        starts = range(0, len(texts), _DOCUMENTS_AT_ONCE)
        chunks = (self.encode(texts[first : first + _DOCUMENTS_AT_ONCE], normalise=True) for first in starts)
        found = nearest(
            self.encode([collection.queries[id] for id in queries], normalise=True), chunks, DEEPEST_RANK + 1
        )
        return [collection.without_itself(id, [ids[n] for n in row]) for id, row in zip(queries, found, strict=True)]

    def _prepare(self, pairs: Pairs, scores: Scores, validation: tuple[Pairs, Scores] | None) -> Run:
        """Checks all input before any long work, and returns the run to make."""
        training, seed = self._checked_settings()
        rows, extra = as_pairs(pairs, longer=scores is None), []
        if len(rows) < 2:
            raise GlotError(f"training needs at least two pairs; found {len(rows)}")
        if validation is not None:
            if len(validation) != 2 or (validation[1] is None) != (scores is None):
                raise GlotError(
                    f"validation must be (pairs, {'None' if scores is None else 'scores'}), like the training rows"
                )
            if len(extra := as_pairs(validation[0], "validation", longer=scores is None)) < 2:
                raise GlotError(f"validation needs at least two pairs; found {len(extra)}")
        sizes = np.array([len(row) for row in rows + extra])
        is_given = np.arange(sizes.max())[None] < sizes[:, None]
        texts = np.where(is_given, np.cumsum(is_given).reshape(is_given.shape) - 1, -1)
        objective: Objective
        corpus = self._corpus(_flat(rows + extra))
        if scores is None:
            objective = Contrastive(bool(self.projection), training.temperature)
            if training.batch_size == 1 and sizes.max() == 2:
                raise GlotError("contrastive training needs negatives: hard ones, or a batch_size of at least 2")
            groups = group_numbers(row[0] for row in rows)
            targets = ((corpus.entries[texts] + 1) * is_given).astype(np.int32)
        else:
            objective = Similarity(bool(self.projection), training.lowest_cosine)
            known = as_scores(scores, len(rows))
            if not np.ptp(known):
                raise GlotError(f"training needs at least two different scores; all are {known[0]:g}")
            every = known if validation is None else np.concatenate([known, as_scores(validation[1], len(extra))])
            targets = ((every - known.min()) / np.ptp(known)).astype(np.float32)
            groups = group_numbers(map(frozenset, rows))
        examples = Examples(texts, targets, np.ones(len(targets)))
        if validation is None:
            train, held_out = hold_out_groups(groups, training.held_out, seed)
        else:
            train, held_out = np.split(np.arange(len(targets)), [len(rows)])
        return self._run(corpus, objective, examples[train], examples[held_out])

    def _ready(self) -> Pipeline:
        if hasattr(self, "report_"):
            return self._pipeline
        # Kept, so that the backbone loads once; and built anew if the settings have changed since.
        settings = (self.backbone, self.pooler, self.max_length)
        if getattr(self, "_unfitted_settings", None) != settings:
            pooler = as_config(self.pooler)
            reader = reader_for(as_backbone(self.backbone), pooler, self.max_length)
            first, *others = pooler.candidates(reader.backbone.depth)
            head = build_head(reader, first, Embedding(projection=False).top, seed=0)
            if others or head.pooler_has_weights:
                raise NotFittedError(f"the pooler {pooler.name} needs fit first; mean, max, cls and all-layers do not")
            self._pipeline, self._unfitted_settings = Pipeline(reader, first, head), settings
        return self._pipeline

    def _describe(self) -> dict[str, Any]:
        if hasattr(self, "report_"):
            return self._record
        training, seed = self._checked_settings()
        return {"projection": False, "training": asdict(training), "random_state": seed, "report": {}, "history": []}

    @classmethod
    def _restore(cls, saved: dict[str, Any], arrays: dict[str, np.ndarray], backbone: BackboneLike | None) -> Self:
        settings = {"projection": saved["projection"]} if saved["history"] else {}
        return cls._reopen(saved, arrays, backbone, Embedding(saved["projection"]).top, **settings)


def _flat(rows: Pairs) -> list[str]:
    return [text for row in rows for text in row]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
