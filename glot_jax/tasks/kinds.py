"""The kinds of task, and which of them some rows or a saved model imply."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from numbers import Real
from typing import Any

from glot_jax.errors import GlotError, check_choice
from glot_jax.tables.labels import are_tags
from glot_jax.tables.span_columns import holds_spans
from glot_jax.tables.table import Table
from glot_jax.tasks.base import Task
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.embedding import Contrastive, Embedding, Similarity
from glot_jax.tasks.regression import Regression
from glot_jax.tasks.spans import Spans
from glot_jax.tasks.tags import Tags
from glot_jax.text.answers import HeadAnswers

KINDS: dict[str, type[Task]] = {
    kind.name: kind for kind in (Classification, Tags, Spans, Regression, Similarity, Contrastive)
}
_BY_ESTIMATOR: dict[str, type[Task]] = {kind.estimator: kind for kind in (Classification, Spans, Regression, Embedding)}


def kind_named(objective: str) -> type[Task]:
    check_choice("objective", objective, KINDS)
    return KINDS[objective]


def kind_of_table(table: Table) -> type[Task]:
    if table.named.objective is not None:
        return kind_named(table.named.objective)
    if holds_spans(table):
        return Spans
    if table.holds_tags:
        return Tags
    if not table.holds_pairs:
        return Classification
    if table.holds_positives:
        return Contrastive
    return Similarity if table.labels_are_scores else Classification


def kind_of_rows(inputs: Sequence[Any], targets: Sequence[Any] | None) -> type[Task]:
    if targets is not None and are_tags(targets):
        return Tags
    if not inputs or isinstance(inputs[0], str):
        return Classification
    if targets is None:
        return Contrastive
    has_fractions = any(isinstance(target, Real) and target % 1 for target in targets)
    return Similarity if has_fractions else Classification


def check_options(kind: type[Task], given: dict[str, str]) -> None:
    """`given` has, for each option that the user set, their spelling of it."""
    foreign = given.keys() - set(kind.options)
    if foreign:
        raise GlotError(f"{given[min(foreign)]} does not apply to {kind.name} training")


def restore_task(saved: Mapping[str, Any]) -> Task:
    """From a saved model's description, by its "objective", or else by the estimator that is its "kind"."""
    if saved["kind"] not in _BY_ESTIMATOR:
        raise GlotError(f"this model is a {saved['kind']}, which this release does not know; upgrade glot_jax")
    if "objective" in saved:
        return KINDS[saved["objective"]].from_json(saved)
    return _BY_ESTIMATOR[saved["kind"]].from_json(saved)


def task_of_export(head: HeadAnswers, takes_pairs: bool) -> Task:
    """Enough of it to evaluate the head. The export itself knows how a pair is read, so any way will do here."""
    if head.kind not in KINDS:
        return Embedding(projection=False)
    settings = {own.name: getattr(head, own.name) for own in fields(head)}
    return KINDS[head.kind](**settings, pairs="joint" if takes_pairs else None)
