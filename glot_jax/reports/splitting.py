"""The rows of a comparison: those to train on, to choose on, and to report on."""

from numbers import Real
from typing import Any, NamedTuple

from glot_jax.data.cells import word_key
from glot_jax.data.columns import Columns
from glot_jax.data.reading import inputs_of, read_table
from glot_jax.data.sources import is_table
from glot_jax.data.texts import as_rows
from glot_jax.errors import GlotError, check_number
from glot_jax.models.arguments import Settings, WeightedRows, further_rows
from glot_jax.tasks.base import Rows, Task
from glot_jax.tasks.kinds import kind_named, kind_of_rows, kind_of_table
from glot_jax.tasks.tag_forms import listed_labels

_REPORTED_SHARE = 0.2


class Parts(NamedTuple):
    train: WeightedRows
    held_out: WeightedRows
    reported: WeightedRows


def read_rows(texts: Any, labels: Any, objective: str | None) -> tuple[type[Task], Rows]:
    if labels is None and is_table(texts):
        table = read_table(texts, Columns(objective=objective), may_be_empty=False)
        kind = kind_of_table(table)
        return kind, kind.read(table)
    rows = Rows(as_rows(inputs_of(texts, None), "texts"), None if labels is None else listed_labels(labels))
    return kind_of_rows(*rows) if objective is None else kind_named(objective), rows


def split_rows(task: Task, rest: WeightedRows, validation: Any, evaluation: Any, settings: Settings) -> Parts:
    parts: list[WeightedRows] = []
    usual_shares = {"evaluation": _REPORTED_SHARE, "validation": settings.training.held_out}
    for name, given in (("evaluation", evaluation), ("validation", validation)):
        apart = further_rows(task, given, name)
        if apart is None:
            share: Any = given if isinstance(given, Real) else usual_shares[name]
            check_number(f"{name}, as a share of the rows,", share, 0, 0.5)
            # Texts that differ only in letter case or spacing fall on one side of a split.
            groups = task.groups(rest.rows, word_key)
            rest, part = map(rest.take, task.split(rest.rows, groups, share, settings.seed))
        else:
            part = WeightedRows.of(apart, None)
        if len(part.weights) < 2:
            raise GlotError(f"there are too few {name} rows for a comparison; give more rows, or {name} rows apart")
        parts.insert(0, part)
    return Parts(rest, *parts)
