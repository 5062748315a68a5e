"""The models that are evaluated: fitted estimators, and the heads of exported folders."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from glot_jax import runtime
from glot_jax.errors import GlotError
from glot_jax.estimators.base import HeadEstimator
from glot_jax.estimators.loading import load
from glot_jax.pipeline import Pipeline, storing_states
from glot_jax.runtime.manifest import is_export
from glot_jax.runtime.model import ExportedModel
from glot_jax.tasks.base import Answerer, Outputs, Task
from glot_jax.tasks.kinds import task_of_export
from glot_jax.text.inputs import Text
from glot_jax.text.reader import warn_of_cut_texts

Evaluable = HeadEstimator | ExportedModel | str | os.PathLike[str]

_SHARED_METHODS = ("predict", "predict_proba", "encode", "encode_query", "encode_document", "similarity")


class Subject(NamedTuple):
    task: Task
    answerer: Answerer
    text_columns: Mapping[str, str]
    # An export has none.
    pipeline: Pipeline | None = None


def open_subjects(model: Evaluable, against: Evaluable | None, head: str | None) -> tuple[Subject, Subject | None]:
    new = _subject(model, head)
    old = None if against is None else _subject(against, head)
    if head is not None and all(subject is None or subject.pipeline for subject in (new, old)):
        raise GlotError("a head can be named only for an exported model")
    if old is not None and _kind(new.task) != _kind(old.task):
        raise GlotError(f"cannot compare {_kind(new.task)} against {_kind(old.task)}")
    return new, old


def sharing_a_pass(new: Subject, old: Subject) -> AbstractContextManager[object]:
    """Within it the new model stores the states that both read, if the same texts give both the same states."""
    if new.pipeline is None or old.pipeline is None:
        return nullcontext()
    if not _reads_stored_states(new.pipeline) or not _reads_stored_states(old.pipeline):
        return nullcontext()
    if _way_of_reading(new.pipeline) != _way_of_reading(old.pipeline):
        return nullcontext()
    return storing_states(also_for=[old.pipeline.reader])


def opened(model: Evaluable) -> HeadEstimator | ExportedModel:
    """A folder is loaded, whether it is a saved model's or an export."""
    if not isinstance(model, str | os.PathLike):
        return model
    if is_export(Path(model).expanduser()):
        return runtime.load(model)
    return load(model)


def _subject(model: Evaluable, head: str | None) -> Subject:
    model = opened(model)
    if isinstance(model, ExportedModel):
        return _exported_head(model, head)
    if not isinstance(model, HeadEstimator):
        raise GlotError(f"only a fitted estimator, an exported model or a folder can be evaluated; got {model!r:.60}")
    pipeline = model.pipeline_
    return Subject(task=pipeline.task, answerer=model.answerer_, pipeline=pipeline, text_columns=model.text_columns_)


def _exported_head(model: ExportedModel, head: str | None) -> Subject:
    """The one head of an export answers whatever its name, so that it can stand against a head among several."""
    if head is None and len(model.heads) > 1:
        raise GlotError(f"the export has the heads {', '.join(model.heads)}; name one with --head, or head= in Python")
    name = model.head_named(head if len(model.heads) > 1 else None)

    def outputs(inputs: Sequence[Text]) -> Outputs:
        request = model.tokenize(inputs, head=name)
        warn_of_cut_texts(request.cut, sum(map(len, request.examples)), model.max_length)
        (results,) = model.run([request], [name], vectors=False, unfamiliarity=False)
        return results[name].outputs

    methods = {method: partial(getattr(model, method), head=name) for method in _SHARED_METHODS}
    answerer = Answerer(model=SimpleNamespace(**methods), outputs=outputs)
    task = task_of_export(model.heads[name], model.takes_pairs)
    return Subject(task=task, answerer=answerer, text_columns=model.text_columns.get(name, {}))


def _kind(task: Task) -> str:
    if task.gives_vectors:
        return "a sentence encoder"
    return f"a model for {task.name} of {'pairs' if task.takes_pairs else 'texts'}"


def _reads_stored_states(pipeline: Pipeline) -> bool:
    return pipeline.reads_texts and pipeline.config.adapt is None


def _way_of_reading(pipeline: Pipeline) -> tuple[Any, ...]:
    backbone, reader = pipeline.backbone, pipeline.reader
    reads_jointly = pipeline.task.pairs == "joint"
    return backbone.digest, backbone.numerics, reader.text_settings, reader.store_salt(0), reads_jointly
