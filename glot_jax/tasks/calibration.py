"""What is tuned on rows that a model was not fitted on: the temperature of its logits, and each tag's threshold.

Each leaves its default only as far as those rows show a gain.

A label's threshold starts at 0.5. Its target lies between the label's own best threshold for F1 and the best for all
labels together, and is nearer the latter the rarer the label is. The thresholds move a quarter, half, three quarters or
all of the way to their targets.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from glot_jax.tasks.metrics import tag_metrics

Flags = Bool[np.ndarray, "rows tags"]
Logits = Float[np.ndarray, "rows outputs"]

# Of a normal prior on the temperature's logarithm. Without it, a few rows that are all right would ask for certainty.
_PRIOR_SPREAD = 0.5
# A tag with this many rows gets a threshold halfway between its own best one and the one that all tags share.
_ROWS_FOR_HALF_TRUST = 10
# How far the thresholds may go, from 0.5 towards the best ones for F1.
_STRIDES = (0.25, 0.5, 0.75, 1.0)
_FOLDS = 5
# For a gain among several strides to be more than chance.
_STANDARD_ERRORS = 2.25


class Calibration(NamedTuple):
    temperature: float = 1.0
    thresholds: list[float] | None = None


def best_temperature(
    losses: Callable[..., np.ndarray], logits: Logits, targets: np.ndarray, weights: np.ndarray
) -> float:
    """Temperature scaling (Guo et al., arXiv 1706.04599). It changes no row's likeliest class."""
    from scipy.optimize import minimize_scalar

    logits = logits.astype(np.float64)

    def cost(logarithm: float) -> float:
        return weights @ losses(logits / np.exp(logarithm), targets) + (logarithm / _PRIOR_SPREAD) ** 2 / 2

    return float(np.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded").x))


def best_thresholds(logits: Logits, flags: Flags) -> tuple[Float[np.ndarray, " tags"], Flags]:
    """As logits; and the tags that they give in cross-validation.

    They leave 0 only for a clear gain there in the sum of micro F1 and exact matches, and never at the cost of those.
    """
    fold = np.arange(len(flags)) % _FOLDS
    left_out = np.stack([_cuts_for_f1(logits[fold != own], flags[fold != own]) for own in range(_FOLDS)])[fold]
    plain = logits > 0
    f1 = tag_metrics(flags, plain)["micro_f1"]

    def gains(given: Flags) -> Float[np.ndarray, " rows"]:
        """Their mean is the gain in that sum."""
        counts = given.sum(1) + flags.sum(1)
        in_f1 = 2 * ((given & flags).sum(1) - (plain & flags).sum(1)) - f1 * (given.sum(1) - plain.sum(1))
        return in_f1 / max(counts.mean(), 1e-12) + (given == flags).all(1) - (plain == flags).all(1)

    def exact_matches(given: Flags) -> int:
        return int((given == flags).all(1).sum())

    best_stride, best_gain = 0.0, 0.0
    for stride in _STRIDES:
        given = logits > stride * left_out
        by_row = gains(given)
        passes = is_clear_gain(by_row, _STANDARD_ERRORS) and exact_matches(given) >= exact_matches(plain)
        if passes and by_row.mean() > best_gain:
            best_stride, best_gain = stride, by_row.mean()
    return best_stride * _cuts_for_f1(logits, flags), logits > best_stride * left_out


def is_clear_gain(gains: Float[np.ndarray, " rows"], standard_errors: float) -> bool:
    return len(gains) > 1 and bool(gains.mean() > standard_errors * gains.std(ddof=1) / len(gains) ** 0.5)


def _cuts_for_f1(logits: Logits, flags: Flags) -> Float[np.ndarray, " tags"]:
    """Each tag's own best, drawn towards the best for micro F1 the fewer rows the tag has."""
    shared = _best_cut(logits.ravel(), flags.ravel())
    own = np.array(list(map(_best_cut, logits.T, flags.T)))
    rows = flags.sum(0)
    return (rows * own + _ROWS_FOR_HALF_TRUST * shared) / (rows + _ROWS_FOR_HALF_TRUST)


def _best_cut(logits: Float[np.ndarray, " rows"], flags: np.ndarray) -> float:
    """Halfway between two neighbouring values."""
    if not flags.any():
        return 0.0
    order = np.argsort(-logits, kind="stable")
    falling = np.append(logits[order], logits.min() - 1).astype(np.float64)
    f1 = 2 * np.cumsum(flags[order]) / (np.arange(1, len(flags) + 1) + flags.sum())
    best = np.argmax(np.where(falling[:-1] > falling[1:], f1, -1))
    return float(falling[best : best + 2].mean())
