"""How a model's answers moved between the periods. The figures count every row, and their tests each family once."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy.stats import fisher_exact, ttest_ind_from_stats

from glot_jax.evaluation.drift.periods import Periods
from glot_jax.evaluation.drift.results import Shift

Values = Float[np.ndarray, " rows"]


def label_shifts(periods: Periods, labels: list[Any], is_given: Bool[np.ndarray, "rows labels"]) -> dict[Any, Shift]:
    """By Fisher's exact test, under Bonferroni's rule. The largest change comes first."""
    weights = np.stack([periods.weights * ~periods.is_new, periods.weights * periods.is_new])
    shifts = {}
    for label, flags in zip(labels, is_given.T, strict=True):
        table = np.rint([weights @ flags, weights @ ~flags]).astype(int)
        p_value = min(1.0, len(labels) * float(fisher_exact(table).pvalue))
        old, new = flags[~periods.is_new].mean(), flags[periods.is_new].mean()
        shifts[label] = Shift(old=float(old), new=float(new), p_value=p_value)
    return dict(sorted(shifts.items(), key=lambda item: -abs(item[1].new - item[1].old)))


def mean_shift(periods: Periods, values: Values, is_compared: Bool[np.ndarray, " rows"]) -> Shift:
    """By Student's t-test."""
    old, new = is_compared & ~periods.is_new, is_compared & periods.is_new
    weights = periods.weights
    p_value = 1.0
    if np.ptp(values[is_compared]) > 0 and weights[is_compared].sum() > 2:
        test = ttest_ind_from_stats(*_moments(values[old], weights[old]), *_moments(values[new], weights[new]))
        p_value = float(np.nan_to_num(test.pvalue, nan=1.0))
    return Shift(old=float(values[old].mean()), new=float(values[new].mean()), p_value=p_value)


def _moments(values: Values, weights: Values) -> tuple[float, float, float]:
    """The mean, the standard deviation and the count."""
    mean = np.average(values, weights=weights)
    count = weights.sum()
    return mean, np.sqrt(weights @ (values - mean) ** 2 / max(count - 1, 1)), count
