"""What `drift` needs of a model, from an estimator or from an exported folder."""

import os
from typing import NamedTuple, Protocol, cast

import numpy as np

from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.model_files import is_checkpoint
from glot_jax.backbones.own_head import head_name
from glot_jax.baselines.nearest import Vectors
from glot_jax.errors import GlotError
from glot_jax.estimators.base import HeadEstimator
from glot_jax.estimators.encoder import SentenceEncoder
from glot_jax.evaluation.subjects import Evaluable, opened
from glot_jax.pipeline import Pipeline
from glot_jax.progress import progress_bar
from glot_jax.runtime.model import ExportedModel, Result
from glot_jax.tasks.base import Outputs
from glot_jax.text.answers import Answers
from glot_jax.text.inputs import Text, backbone_inputs
from glot_jax.text.reader import warn_of_cut_texts

_ROWS_AT_ONCE = 1024


class Reading(NamedTuple):
    outputs: Outputs
    vectors: Vectors
    # Trained vectors set the training rows apart from all others, which would pass for a change.
    may_be_trained: bool = False


class Watched(Protocol):
    answers: Answers
    takes_pairs: bool
    # An export has none.
    backbone: Backbone | None
    # The fingerprints of the rows that it was given labels for, if they are known.
    trained_on: frozenset[bytes] | None

    def read(self, rows: list[Text]) -> Reading: ...


def watched(model: Evaluable | Backbone, head: str | None) -> Watched:
    if isinstance(model, Backbone) or (isinstance(model, str | os.PathLike) and _is_a_bare_backbone(os.fspath(model))):
        model = SentenceEncoder(model)
    model = opened(model)
    if isinstance(model, ExportedModel):
        return _Exported(model, model.head_named(head))
    if not isinstance(model, HeadEstimator):
        raise GlotError(f"drift needs a fitted estimator, an export or a backbone; got {model!r:.60}")
    if head is not None:
        raise GlotError("a head can be named only for an exported model")
    # A tagger has no one answer for a text, so its texts alone are compared.
    if model.pipeline_.task.answers_tokens and model.pipeline_.reads_texts:
        return _Estimator(_frozen_encoder(model.pipeline_))
    return _Estimator(model)


def _is_a_bare_backbone(name: str) -> bool:
    return is_checkpoint(name) and not head_name(Checkpoint.find(name))


def _frozen_encoder(pipeline: Pipeline) -> SentenceEncoder:
    config = pipeline.config
    return SentenceEncoder(
        pipeline.backbone,
        "mean",
        max_length=config.max_length,
        prompt=config.prompt,
        long_texts=config.long_texts,
        plugin=config.plugin,
    )


class _Estimator:
    def __init__(self, estimator: HeadEstimator) -> None:
        self._estimator = estimator
        self._pipeline = estimator.pipeline_
        if not self._pipeline.reads_texts:
            raise GlotError("drift compares texts, and this model was trained on your own States")
        self.answers = cast(Answers, self._pipeline.task)
        if isinstance(estimator, SentenceEncoder):
            self.answers = estimator.answers_
        self.takes_pairs = self._pipeline.task.pairs is not None
        self.backbone: Backbone | None = self._pipeline.backbone
        self.trained_on = estimator.trained_on_

    def read(self, rows: list[Text]) -> Reading:
        pipeline, progress = self._pipeline, self._estimator.progress
        texts = backbone_inputs(rows, pipeline.task.pairs)
        features = pipeline.features(texts, progress)
        vectors = pipeline.head.plain_vectors(features)
        # With no floor, a trained model has no frozen vectors of its own.
        if pipeline.head.floor is None and hasattr(self._estimator, "report_"):
            vectors = _frozen_encoder(pipeline).pipeline_.vectors(texts, progress)
        return Reading(outputs=pipeline.outputs_of(features), vectors=vectors.reshape(len(rows), -1))


class _Exported:
    def __init__(self, model: ExportedModel, head: str) -> None:
        if model.heads[head].kind == "spans":
            raise GlotError(
                "an exported tagger gives no vector for a text; give drift the model that it was exported from, "
                f"or its backbone, {model.backbone}"
            )
        self._model, self._head = model, head
        self.answers: Answers = model.heads[head]
        self.takes_pairs = model.takes_pairs
        self.backbone: Backbone | None = None
        self.trained_on: frozenset[bytes] | None = None

    def read(self, rows: list[Text]) -> Reading:
        results, cut = [], 0
        with progress_bar("Reading texts", len(rows), None, transient=True) as advance:
            for first in range(0, len(rows), _ROWS_AT_ONCE):
                request = self._model.tokenize(rows[first : first + _ROWS_AT_ONCE])
                results.append(self._model.run([request], [self._head])[0][self._head])
                cut += request.cut
                advance(len(request))
        warn_of_cut_texts(cut, max(cut, len(rows)), self._model.max_length)
        result = Result.joined(results)
        if result.familiar is None:  # An encoder has only its own vectors.
            return Reading(outputs=result.outputs, vectors=result.outputs, may_be_trained=True)
        has_no_floor = result.vectors is not None and np.array_equal(result.familiar, result.vectors)
        return Reading(outputs=result.outputs, vectors=result.familiar, may_be_trained=has_no_floor)
