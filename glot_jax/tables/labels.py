"""Checks the labels, tags and scores that users pass in, and turns a column's cells into classes."""

import json
import math
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Set
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from glot_jax.errors import GlotError, GlotWarning
from glot_jax.tables.cells import is_whole, label_key, narrow, spelled, unguarded, visible, word_key
from glot_jax.tables.word_tags import WORD_TAGS_FAULT, find_word_tags
from glot_jax.text.inputs import as_list

Label = str | int | float | bool
_NUMERAL = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def as_labels(labels: Iterable[Any], texts: int, name: str = "labels") -> list[Label]:
    """One label for each text: all strings, all booleans or all whole numbers."""
    checked = [plain_value(label) for label in as_list(labels, "labels")]
    if len(checked) != texts:
        raise GlotError(f"there are {texts} texts but {len(checked)} labels")
    for index, label in enumerate(checked):
        if fault := label_fault(label, checked[0]):
            raise GlotError(f"{name}[{index}] is {label!r:.60}, which {fault}")
    if alike := lookalikes(checked, lambda label: visible(str(label))):
        raise GlotError(f"some {name} differ only invisibly: {alike}; spell them alike")
    return checked


def as_labels_or_none(labels: Any, texts: int, classes: Collection[Label] | None = None) -> list[Label | None]:
    """None for a row that is not labelled. A `ClassLabel`'s numbers become its names, if the `classes` are those."""
    given = [plain_value(label) for label in as_list(labels, "labels")]
    if _is_class_label(labels):
        has_names = classes is not None and all(isinstance(label, str) for label in classes)
        names = dict(enumerate(labels.features.names if has_names else ())) | {-1: None}
        given = [names.get(label, label) for label in given]
    lacks_label = [is_missing(label) and not (isinstance(label, str) and label in (classes or ())) for label in given]
    if not any(lacks_label):
        return list(as_labels(given, texts))
    # Any other label stands in for the missing ones, so that an error names the right row.
    stand_in = next((label for label, missing in zip(given, lacks_label, strict=True) if not missing), 0)
    checked = as_labels(
        [stand_in if missing else label for label, missing in zip(given, lacks_label, strict=True)], texts
    )
    # pandas holds whole numbers as floats, where some are missing.
    checked = [int(label) if isinstance(label, float) else label for label in checked]
    return [None if missing else label for label, missing in zip(checked, lacks_label, strict=True)]


def is_missing(label: object) -> bool:
    """As Python, pandas or a spreadsheet has it."""
    if isinstance(label, str):
        return not label.strip()
    return label is None or type(label).__name__ == "NAType" or (isinstance(label, float) and math.isnan(label))


def _is_class_label(labels: Any) -> bool:
    return type(getattr(labels, "features", None)).__name__ == "ClassLabel"


def lookalikes(labels: Iterable[Any], key: Callable[[Any], str]) -> str:
    """In words, the labels that share a key."""
    by_key = defaultdict(list)
    for label in dict.fromkeys(labels):
        by_key[key(label)].append(f"{label!r:.60}")
    return "; ".join(" and ".join(group) for group in by_key.values() if len(group) > 1)[:300]


def label_fault(label: object, first: object) -> str | None:
    """What is wrong with a label, in a column that begins with `first`."""
    if not isinstance(label, Label) or (isinstance(label, float) and not label.is_integer()):
        return "is not a class: use strings, whole numbers or booleans"
    if _kind(label) != _kind(first):
        return f"has another type than the first label, {first!r:.60}"
    return None


def as_scores(scores: Any, rows: int, scored: str = "pairs") -> Float[np.ndarray, " rows"]:
    checked = [plain_value(score) for score in as_list(scores, "scores")]
    if len(checked) != rows:
        raise GlotError(f"there are {rows} {scored} but {len(checked)} scores")
    for index, score in enumerate(checked):
        if not is_score(score):
            raise GlotError(f"scores[{index}] is {score!r:.60}, not a finite number")
    return np.array(checked, np.float64)


def is_score(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def plain_value(value: Any) -> Any:
    """An element of a NumPy, JAX or PyTorch array, as a Python value."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _kind(label: object) -> type:
    return next(kind for kind in (bool, str, object) if isinstance(label, kind))


EXACT_CURE = "to keep them apart, pass --exact-labels, or exact_labels=True to read_examples"


def as_typed_labels(cells: Collection[object], source: str, exact: bool) -> list[Label]:
    """Whole numbers or booleans if all cells are; else words, each in its commonest spelling. "007" is a word.

    With `exact`, different spellings stay different words.
    """
    words = [spelled(cell).strip() for cell in cells]
    counts = Counter(words)
    are_typed = all(is_whole(label_key(word)) for word in counts) or set(map(word_key, counts)) <= {"true", "false"}
    key = label_key if are_typed else word_key
    merged = lookalikes(counts, key)
    if merged and exact:
        return list(words)
    if merged:
        message = f"{source} has labels that are taken as one class: {merged}; {EXACT_CURE}"
        warnings.warn(message, GlotWarning, stacklevel=1)
    commonest = {key(word): json.loads(key(word)) if are_typed else word for word, _ in reversed(counts.most_common())}
    return [commonest[key(word)] for word in words]


def joined_label(given: Iterable[object]) -> str | None:
    """One that may be several: it is made of the others, or holds one of them and a mark that few names have."""
    labels = {label.strip(): label for label in given if isinstance(label, str)}
    for label in labels:
        parts = {part.strip() for part in re.split(r"[;|#,/+&\n；｜，、／]", label)} - {""}
        known = parts & labels.keys()
        if len(parts) > 1 and (known == parts or (known and re.search("[;|#]", narrow(label)))):
            return labels[label]
    return None


def look(label: object) -> str:
    return unicodedata.normalize("NFKC", word_key(str(label))).rstrip(".")


def class_finder(classes: list[Any]) -> Callable[[object], Any]:
    """A function from a cell to the one class that it spells, or else to None."""
    exact = {label: label for label in classes}
    alike, by_number = _by_own_key(classes, label_key), _by_own_key(classes, _number_key)

    def find(cell: object) -> Any:
        if isinstance(cell, str | int | float) and cell in exact:
            return exact[cell]
        word = unguarded(spelled(cell).strip())
        if word in exact:
            return exact[word]
        return alike.get(label_key(word), by_number.get(_number_key(word)))

    return find


def as_label_like(cell: object, known: Label) -> Label | None:
    """A cell as a label of the known one's type; or None, if it spells none."""
    if not isinstance(cell, Label):
        return None
    word = unguarded(spelled(cell).strip())
    if isinstance(known, str):
        return word
    if isinstance(known, bool) or not is_whole(label_key(word)):
        return None
    return int(label_key(word))


def _by_own_key(classes: list[Any], key: Callable[[Any], Any]) -> dict[Any, Any]:
    """Those classes that share their key with no other."""
    counts = Counter(map(key, classes))
    return {key(label): label for label in classes if counts[key(label)] == 1}


def _number_key(label: object) -> Decimal | str:
    """The same for 01 and 1, and for 1.10 and 1.1, since a spreadsheet saves the first as the second."""
    word = spelled(label)
    return Decimal(word) if _NUMERAL.fullmatch(word) else word


def is_padded(label: object) -> bool:
    """Whether it is a number with a zero before it, which a spreadsheet would drop."""
    return isinstance(label, str) and bool(re.fullmatch("0[0-9]+", label))


_FLAGS = {0: False, 1: True, "0": False, "1": True}


def listed_labels(labels: Any, classes: Collection[Label] | None = None) -> Any:
    """As a list, which can be looked at twice; a matrix or a table of tags stays as it is."""
    if _is_class_label(labels):
        return as_labels_or_none(labels, len(labels), classes)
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
        return Tagged(lists=lists, form="matrix" if columns is None else "frame", columns=names)
    if may_be_matrix and max(widths, default=0) > 2:
        raise GlotError(f"rows of 0 and 1 need a flag for each tag, but these have from {min(widths)} to {max(widths)}")
    if (place := find_word_tags(rows)) is not None:
        raise GlotError(f"labels[{place}] {WORD_TAGS_FAULT}")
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
