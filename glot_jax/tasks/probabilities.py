"""What is chosen on rows that a model was not fitted on: the temperature of its logits, and each tag's threshold."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import minimize_scalar

Logits = Float[np.ndarray, "rows outputs"]

# Of a normal prior on the temperature's logarithm. Without it, a few rows that are all right would ask for certainty.
_PRIOR_SPREAD = 0.5
# A tag with this many rows gets a threshold halfway between its own best one and the one that all tags share.
_ROWS_FOR_HALF_TRUST = 10


def best_temperature(logits: Logits, total_loss: Callable[[Logits], float]) -> float:
    """Temperature scaling (Guo et al., arXiv 1706.04599). It changes no row's likeliest class."""

    def cost(logarithm: float) -> float:
        return total_loss(logits.astype(np.float64) / np.exp(logarithm)) + (logarithm / _PRIOR_SPREAD) ** 2 / 2

    return float(np.exp(minimize_scalar(cost, bounds=(-3, 3), method="bounded").x))


def best_thresholds(logits: Logits, flags: Bool[np.ndarray, "rows tags"]) -> Float[np.ndarray, " tags"]:
    """As logits. Each tag's own best for F1, drawn towards the best for micro F1 the fewer rows the tag has."""
    shared = _best_cut(logits.ravel(), flags.ravel())
    own = np.array(list(map(_best_cut, logits.T, flags.T)))
    rows = flags.sum(0)
    return (rows * own + _ROWS_FOR_HALF_TRUST * shared) / (rows + _ROWS_FOR_HALF_TRUST)


def _best_cut(logits: Float[np.ndarray, " rows"], flags: Bool[np.ndarray, " rows"]) -> float:
    """Halfway between two neighbouring values."""
    if not flags.any():
        return 0.0
    order = np.argsort(-logits, kind="stable")
    falling = np.append(logits[order], logits.min() - 1).astype(np.float64)
    f1 = 2 * np.cumsum(flags[order]) / (np.arange(1, len(flags) + 1) + flags.sum())
    best = np.argmax(np.where(falling[:-1] > falling[1:], f1, -1))
    return float(falling[best : best + 2].mean())
