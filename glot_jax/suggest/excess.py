"""How strongly a part of the rows holds more than its share of something."""

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy.special import entr


def excess(hits: ArrayLike, rows: ArrayLike, all_hits: ArrayLike, all_rows: int) -> Float[np.ndarray, "..."]:
    """The log-likelihood ratio of one rate inside the part and another outside, against one rate for all.

    It is half the G statistic of the 2 × 2 table, and 0 where the rate inside is not the higher.
    """
    hits, rows, all_hits = (np.asarray(counts, float) for counts in (hits, rows, all_hits))
    apart = _entropy(hits, rows) + _entropy(all_hits - hits, all_rows - rows)
    together = _entropy(all_hits, np.asarray(all_rows))
    return np.where(hits * all_rows > all_hits * rows, together - apart, 0)


def _entropy(hits: np.ndarray, rows: np.ndarray) -> np.ndarray:
    rate = (hits / np.maximum(rows, 1)).clip(0, 1)
    return rows * (entr(rate) + entr(1 - rate))
