"""Labels ↔ class numbers, and the weights of classes and of rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from glot_jax.data.labels import Label, plain_value
from glot_jax.data.texts import as_list
from glot_jax.errors import GlotError, check_number

ClassWeight = Mapping[Any, float] | str | None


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


def as_weights(weights: Any, rows: int) -> Float[np.ndarray, " rows"]:
    """Those above 0 have a mean of 1, so that their scale changes nothing."""
    if weights is None:
        return np.ones(rows)
    checked = [plain_value(weight) for weight in as_list(weights, "sample_weight")]
    if len(checked) != rows:
        raise GlotError(f"there are {rows} rows but {len(checked)} values of sample_weight")
    for index, weight in enumerate(checked):
        check_number(f"sample_weight[{index}]", weight, 0)
    if not any(checked):
        raise GlotError("sample_weight gives every row the weight 0")
    return np.array(checked, np.float64) * np.count_nonzero(checked) / sum(checked)
