"""The mean and spread of training texts' vectors, rounded so that they do not tell which texts those were.

An exact mean is a set of linear equations, one for each of its numbers, and least squares over a list of candidate
texts solves them for the members.
"""

import numpy as np
from jaxtyping import Float, Int

Values = Float[np.ndarray, "items *layers width"]
Statistic = Float[np.ndarray, "*layers width"]
Owners = Int[np.ndarray, " items"]

# The rounding error of each number, as a share of the whole length of what one text adds to the mean.
_COVER = 0.75
# A dimension that barely varies is not blown up past this share of the typical spread.
_SPREAD_FLOOR = 0.05


def rounded_statistics(values: Values, owners: Owners | None = None) -> tuple[Statistic, Statistic]:
    """The mean and the spread. Of very few texts, only the dimensions that stand out keep their own.

    Each item is a text's vector; or a token's, and then `owners` numbers its text, from 0.
    """
    mean, spread = values.mean(0, dtype=np.float64), values.std(0)
    typical = np.median(spread, axis=-1, keepdims=True)
    # Values that differ by rounding alone have no spread worth scaling up, and their mean is one text's own.
    varies = typical > 1e-5 * np.abs(mean).mean(-1, keepdims=True)
    typical = np.where(varies, typical, 1)
    ratios = np.where(varies, np.maximum(spread / typical, _SPREAD_FLOOR), 1)

    error = _hiding_error(values, np.arange(len(values)) if owners is None else owners, mean, typical * ratios)
    # Rounding to a step leaves an error of step / √12; and the logarithm of a spread is √2 times as exact as a mean.
    spread = typical * np.exp(_to_step(np.log(ratios), error * 6**0.5))
    mean = _to_step(np.where(varies, mean, 0), spread * error * 12**0.5)
    return mean.astype(np.float32), spread.astype(np.float32)


def _hiding_error(values: Values, owners: Owners, mean: Statistic, spread: Statistic) -> float:
    """As a share of the spread. It is at least the standard error, and larger where few texts have many numbers."""
    lengths = np.bincount(owners)
    by_text = np.split(np.argsort(owners, kind="stable"), np.cumsum(lengths)[:-1])
    sums = np.stack([((values[items] - mean).sum(0) / spread).ravel() for items in by_text])
    # A text's mean varies at least as that of unrelated items would, which one text alone cannot show.
    text_spread = max(np.sqrt(np.mean(sums**2)) / lengths.mean(), lengths.mean() ** -0.5)
    texts = len(np.unique(sums.sum(1)))  # Repeats of a text hide nothing.
    return float(text_spread * max(texts**-0.5, _COVER * mean.size**0.5 / texts))


def _to_step(values: Statistic, step: Statistic | float) -> Statistic:
    return np.round(values / step) * step
