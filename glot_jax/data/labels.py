"""Checks the labels and scores that users pass in."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float

from glot_jax.data.cells import visible
from glot_jax.data.texts import as_list
from glot_jax.errors import GlotError

Label = str | int | float | bool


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
