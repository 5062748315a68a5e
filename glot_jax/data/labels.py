"""Users' labels ↔ class numbers, and their scores."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from glot_jax.data.texts import as_list
from glot_jax.errors import GlotError, check_number

Label = str | int | float | bool
ClassWeight = Mapping[Any, float] | str | None


def as_labels(labels: Iterable[Any], texts: int) -> list[Label]:
    """One label for each text: all strings, all booleans or all whole numbers."""
    checked = [_plain(label) for label in as_list(labels, "labels")]
    if len(checked) != texts:
        raise GlotError(f"there are {texts} texts but {len(checked)} labels")
    for index, label in enumerate(checked):
        if fault := label_fault(label, checked[0]):
            raise GlotError(f"labels[{index}] is {label!r:.60}, which {fault}")
    return checked


def label_fault(label: object, first: object) -> str | None:
    """What is wrong with a label, in a column that begins with `first`."""
    if not isinstance(label, Label) or (isinstance(label, float) and not label.is_integer()):
        return "is not a class: use strings, whole numbers or booleans"
    if _kind(label) != _kind(first):
        return f"has another type than the first label, {first!r:.60}"
    return None


def as_scores(scores: Any, rows: int, scored: str = "pairs") -> Float[np.ndarray, " rows"]:
    checked = [_plain(score) for score in as_list(scores, "scores")]
    if len(checked) != rows:
        raise GlotError(f"there are {rows} {scored} but {len(checked)} scores")
    for index, score in enumerate(checked):
        if not is_score(score):
            raise GlotError(f"scores[{index}] is {score!r:.60}, not a finite number")
    return np.array(checked, np.float64)


def is_score(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def find_classes(labels: list[Label]) -> np.ndarray:
    classes = sorted(set(labels))
    if len(classes) < 2:
        found = f"only {classes[0]!r}" if classes else "no rows"
        raise GlotError(
            f"training needs at least two classes; found {found}; add rows of another, or check the label column"
        )
    return np.array(classes)


def class_numbers(labels: list[Label], classes: np.ndarray) -> Int[np.ndarray, " rows"]:
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    for label in labels:
        if label not in numbers:
            raise GlotError(f"the label {label!r:.60} is not among the training labels {list(numbers)!r:.200}")
    return np.array([numbers[label] for label in labels], np.int32)


def class_weights(
    setting: ClassWeight, classes: np.ndarray, numbers: Int[np.ndarray, " rows"]
) -> Float[np.ndarray, " classes"]:
    """As in scikit-learn: a class that is not named has weight 1, and "balanced" gives each class the same total."""
    weights = np.ones(len(classes))
    if isinstance(setting, Mapping):
        for label, weight in setting.items():
            check_number(f"class_weight[{label!r}]", weight, 0)
        weights[class_numbers(list(setting), classes)] = list(setting.values())
        if not weights.any():
            raise GlotError("class_weight gives every class the weight 0")
    elif isinstance(setting, str) and setting == "balanced":
        weights = len(numbers) / (len(classes) * np.bincount(numbers))
    elif setting is not None:
        raise GlotError(f'class_weight must be None, "balanced" or a weight for each label; got {setting!r}')
    return weights


def _plain(value: Any) -> Any:
    """An element of a NumPy, JAX or PyTorch array, as a Python value."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _kind(label: object) -> type:
    return next(kind for kind in (bool, str, object) if isinstance(label, kind))
