"""The forms in which users give several tags to a text: lists, a 0/1 matrix, or a table with a column for each."""

from collections.abc import Set
from typing import Any, NamedTuple

import numpy as np

from glot_jax.data.labels import Label, as_labels, plain_value
from glot_jax.data.texts import as_list
from glot_jax.errors import GlotError

_FLAGS = {0: False, 1: True, "0": False, "1": True}


def listed_labels(labels: Any) -> Any:
    """As a list, which can be looked at twice; a matrix or a table of tags stays as it is."""
    if type(getattr(labels, "features", None)).__name__ == "ClassLabel" and -1 in list(labels):
        raise GlotError("a label of -1 means not labelled; pass the Dataset itself, and such rows are left out")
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
    every = [plain_value(tag) for row in rows for tag in row]
    widths = set(map(len, rows))
    has_only_flags = all(tag in _FLAGS for tag in every if isinstance(tag, Label) and tag == tag)  # NaN is missing.
    may_be_matrix = form != "lists" and has_only_flags and not any(isinstance(row, Set) for row in rows)
    if columns is not None or (may_be_matrix and len(widths) == 1 and min(widths) > 1):
        names = as_labels(columns or range(min(widths)), len(columns or rows[0]))
        lists = [_flagged(names, row, number) for number, row in enumerate(rows)]
        return Tagged(lists, "matrix" if columns is None else "frame", names)
    if may_be_matrix and max(widths, default=0) > 2:
        raise GlotError(f"rows of 0 and 1 need a flag for each tag, but these have from {min(widths)} to {max(widths)}")
    checked = iter(as_labels(every, len(every), "tags"))
    return Tagged([sorted({next(checked) for _ in row}) for row in rows])


def _flagged(names: list[Label], row: Any, number: int) -> list[Label]:
    flags = dict(zip(names, map(plain_value, row), strict=True))
    for name, flag in flags.items():
        if not isinstance(flag, Label) or flag not in _FLAGS:
            raise GlotError(f"the flag of the tag {name!r} in labels[{number}] is {flag!r:.60}, not 0 or 1")
    return [name for name, flag in flags.items() if _FLAGS[flag]]


def _is_collection(value: object) -> bool:
    return isinstance(value, list | tuple | Set) or getattr(value, "ndim", 0) == 1
