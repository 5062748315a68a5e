"""The forms in which users give several tags to a text: lists, a 0/1 matrix, or a table with a column for each."""

from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from glot_jax.data.labels import Label, as_labels
from glot_jax.data.texts import as_list
from glot_jax.errors import GlotError


def listed_labels(labels: Any) -> Any:
    """As a list, which can be looked at twice; a matrix or a table of tags stays as it is."""
    return labels if getattr(labels, "ndim", 1) == 2 and labels.shape[1] > 1 else as_list(labels, "labels")


class Tagged(NamedTuple):
    lists: list[list[Label]]
    # How they came: as "lists", a "matrix" or a "frame".
    form: str = "lists"
    # The tag of each column, of the last two.
    columns: list[Label] | None = None


def are_tags(labels: Any) -> bool:
    """From a list or an array, which this does not use up."""
    if getattr(labels, "ndim", 1) == 2:
        return bool(labels.shape[1] > 1)
    return any(map(_is_collection, labels))


def as_tagged(labels: Any, texts: int, form: str | None = None) -> Tagged:
    """Rows that are equally long and hold only 0 and 1 are a matrix, unless the `form` is known to be lists."""
    columns = list(labels.columns) if hasattr(labels, "columns") else None
    if getattr(labels, "ndim", 1) == 2:
        labels = (labels.toarray() if hasattr(labels, "toarray") else np.asarray(labels)).tolist()
    rows = as_list(labels, "labels")
    if len(rows) != texts:
        raise GlotError(f"there are {texts} texts but {len(rows)} rows of tags")
    for number, row in enumerate(rows):
        if not _is_collection(row):
            raise GlotError(f"labels[{number}] is {row!r:.60}, not a list of tags; give [] for a text that has none")
    every = [tag for row in rows for tag in row]
    widths = set(map(len, rows))
    are_sets = any(isinstance(row, Set) for row in rows)
    has_only_flags = all(np.ndim(tag) == 0 and not isinstance(tag, str) and tag in (0, 1) for tag in every)
    if columns is not None and not has_only_flags:
        raise GlotError("a table of tags must have a column for each tag, which holds only 0 and 1")
    if columns is not None or (
        form != "lists" and not are_sets and has_only_flags and len(widths) == 1 and min(widths) > 1
    ):
        names = as_labels(columns or range(min(widths)), len(columns or rows[0]))
        lists = [[name for name, flag in zip(names, row, strict=True) if flag] for row in rows]
        return Tagged(lists, "matrix" if columns is None else "frame", names)
    checked = iter(as_labels(every, len(every), "tags"))
    return Tagged([sorted({next(checked) for _ in row}) for row in rows])


def _is_collection(value: object) -> bool:
    return isinstance(value, list | tuple | Set) or getattr(value, "ndim", 0) == 1
