"""`evaluate`: how well a model does on labelled rows, where it fails, and whether it beats an older one."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from glot_jax.errors import GlotError
from glot_jax.evaluation.report import Evaluation
from glot_jax.evaluation.slices import slice_names
from glot_jax.evaluation.subjects import Evaluable, Subject, open_subjects, sharing_a_pass
from glot_jax.tables.beir import Collection, read_beir
from glot_jax.tables.reading import every_row, inputs_of, is_collection, is_table, read_table
from glot_jax.tables.sheet import Columns
from glot_jax.tables.table import Table
from glot_jax.tasks.base import Judged, Rows
from glot_jax.text.inputs import as_list, as_rows

By = str | Iterable[Any] | None


class Questions(NamedTuple):
    """What the models are asked."""

    rows: Rows | Collection
    # The old model may read other columns of a table, and spell its labels otherwise.
    old_rows: Rows | Collection
    # These have an entry for each of the rows.
    slice_names: Sequence[str] | None = None
    row_numbers: Sequence[int] | None = None


def evaluate(
    model: Evaluable,
    texts: Any,
    labels: Iterable[Any] | None = None,
    *,
    by: By = None,
    against: Evaluable | None = None,
    head: str | None = None,
    split: str = "test",
) -> Evaluation:
    """Scores a model on labelled rows, with an interval for each figure, and shows where it fails.

    Args:
        model: A fitted estimator, an exported model from `glot_jax.runtime.load`, or the folder of either.
        texts: Texts or pairs. A `Dataset`, a `DataFrame` or a file with the usual column names needs no `labels`.
            For retrieval, it may be a folder in BEIR's layout.
        labels: The right label, tags or number of each; None for pairs that a sentence encoder is to find.
            A label that the model lacks counts as an error.
        by: A value for each row, such as its channel, or the name of a table's column. Each value gets its figures.
        against: An older model of the same kind, given like `model`, to compare with on the same rows.
        head: Which head to score, of an export that has several.
        split: Of a BEIR folder, or of a hub data set that names none.

    Returns:
        An `Evaluation`. Print it, call its `write_report`, or let a notebook show it.

    Examples:
        ```python
        classifier = gj.TextClassifier(backbone).fit(texts[:20], labels[:20])
        evaluation = gj.evaluate(classifier, texts[20:], labels[20:])
        evaluation.metrics["accuracy"], evaluation.intervals["accuracy"]
        ```
    """
    new, old = open_subjects(model, against, head)
    is_path = isinstance(texts, str | os.PathLike)
    if is_path and labels is not None:
        raise GlotError("texts must be a list with one value for each row; a file has its labels in a column")
    if is_path and is_collection(Path(texts).expanduser()):
        questions = questions_of_collection(read_beir(Path(texts).expanduser(), split), by)
    elif is_path:
        questions = questions_of_table(read_table(texts, Columns(), split=split), new, old, by)
    elif is_table(texts) and labels is None:
        table = read_table(texts, Columns())
        questions = questions_of_table(table, new, old, by)._replace(row_numbers=table.places)
    else:
        questions = _questions_of_lists(texts, labels, new, by)
    return evaluation_of(questions, new, old)


def questions_of_collection(collection: Collection, by: By) -> Questions:
    if by is not None:
        raise GlotError("a retrieval collection has no column to slice by")
    return Questions(rows=collection, old_rows=collection)


def questions_of_table(table: Table, new: Subject, old: Subject | None, by: By) -> Questions:
    table = replace(table, named=replace(table.named, keeps_unknown_labels=True))
    rows = old_rows = new.task.rows_to_score(table.defaulting_to(new.text_columns))
    if old is not None:
        old_table = replace(table, columns_read={}).defaulting_to(old.text_columns)
        if is_table(rows.targets):  # Left to itself, it would pass over the column of a tag that it lacks.
            old_rows = Rows(old_table.inputs(old.task.takes_pairs), rows.targets)
        else:
            old_rows = old.task.rows_to_score(old_table)
    names = None
    if isinstance(by, str):
        names = slice_names(table.cells_of(by))
    elif by is not None:
        given = _checked_slice_names(by, sum(1 for _ in table.sheet.records()))
        names = [given[place] for place in table.places]
    return Questions(rows=rows, old_rows=old_rows, slice_names=names, row_numbers=list(table.rows))


def evaluation_of(questions: Questions, new: Subject, old: Subject | None) -> Evaluation:
    if old is None:
        return Evaluation.of(_judged(new, questions.rows), slice_names=questions.slice_names)
    with sharing_a_pass(new, old):
        judged = _judged(new, questions.rows)
    judged_old = _judged(old, questions.old_rows)
    if not np.array_equal(judged.places, judged_old.places):
        raise GlotError("the two models read different queries in these rows; name the columns that both are to read")
    return Evaluation.of(judged, old=judged_old, slice_names=questions.slice_names, row_numbers=questions.row_numbers)


def _questions_of_lists(texts: Any, labels: Any, new: Subject, by: By) -> Questions:
    if isinstance(labels, Iterator):  # Both models read them.
        labels = list(labels)
    rows = Rows(as_rows(inputs_of(texts, new.task.takes_pairs), "texts"), labels)
    if isinstance(by, str) and is_table(texts):
        by = every_row(texts, Columns()).cells_of(by)
    names = None if by is None else _checked_slice_names(by, len(rows.inputs))
    return Questions(rows=rows, old_rows=rows, slice_names=names)


def _checked_slice_names(by: Iterable[Any], rows: int) -> list[str]:
    values = as_list(by, "by")
    if len(values) != rows:
        raise GlotError(f"there are {rows} rows but {len(values)} values in by")
    return slice_names(values)


def _judged(subject: Subject, rows: Rows | Collection) -> Judged:
    if isinstance(rows, Collection):
        return subject.task.judge_search(subject.answerer, rows)
    return subject.task.judge(subject.answerer, rows)
