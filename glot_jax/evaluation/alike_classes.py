"""Pairs of classes that seem to be one: out-of-fold outputs tell their rows apart little better than a coin does."""

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from glot_jax.tasks.base import Outputs

# Of the AUROC between two classes' rows, where 0.5 is chance. It must be below the first, and clearly below the second.
_MOST_AUROC, _DISTINCT_AUROC = 0.65, 0.8
_STANDARD_ERRORS = 2


def alike_classes(outputs: Outputs, targets: Int[np.ndarray, " rows"]) -> dict[tuple[int, int], float]:
    """Each pair's AUROC, the lowest first. A class is tried against the one that it is most often taken for."""
    found = {}
    for first, second in _most_confused(outputs, targets):
        is_either = (targets == first) | (targets == second)
        is_first = targets[is_either] == first
        auroc = float(roc_auc_score(is_first, outputs[is_either, first] - outputs[is_either, second]))
        # The folds' priors differ, which can push a useless classifier below chance.
        bound = max(auroc, 0.5) + _STANDARD_ERRORS * _standard_error(is_first.sum(), (~is_first).sum())
        if auroc < _MOST_AUROC and bound < _DISTINCT_AUROC:
            found[first, second] = auroc
    return dict(sorted(found.items(), key=lambda pair: pair[1]))


def _most_confused(outputs: Outputs, targets: Int[np.ndarray, " rows"]) -> list[tuple[int, int]]:
    probabilities, present = softmax(outputs, axis=1), np.unique(targets).tolist()
    pairs = set()
    for own in present:
        shares: Float[np.ndarray, " classes"] = probabilities[targets == own].mean(0)
        others = [other for other in present if other != own]
        if others:
            rival = others[shares[others].argmax()]
            pairs.add((min(own, rival), max(own, rival)))
    return sorted(pairs)


def _standard_error(first_rows: int, second_rows: int) -> float:
    """Of an AUROC by chance, as in the Mann-Whitney test."""
    return ((first_rows + second_rows + 1) / (12 * first_rows * second_rows)) ** 0.5
