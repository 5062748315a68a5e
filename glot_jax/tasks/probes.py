"""Converged linear models on fixed vectors, with their penalty chosen by cross-validation: the floor under a head."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV

from glot_jax.tasks.split import RowNumbers

Features = Float[np.ndarray, "rows features"]
Scales = Float[np.ndarray, " features"]

_FOLDS = 5
# Further folds are left out once this many rows have been scored.
_ENOUGH_SCORED_ROWS = 1500
# scikit-learn's C, and ridge's α, for features of unit variance.
_INVERSE_PENALTIES, _RIDGE_PENALTIES = np.logspace(-4, 2, 13), np.logspace(-2, 6, 17)
# A feature that barely varies is not blown up past this share of the typical spread.
_SPREAD_FLOOR = 0.05


class Probe(NamedTuple):
    kernel: Float[np.ndarray, "features outputs"]
    bias: Float[np.ndarray, " outputs"]

    def __call__(self, features: Features) -> Float[np.ndarray, "rows outputs"]:
        return features @ self.kernel + self.bias


class Sample(NamedTuple):
    features: Features
    targets: np.ndarray
    weights: Float[np.ndarray, " rows"]

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(*(column[rows] for column in self))


# Fits a probe with the settings that were chosen.
Recipe = Callable[[Sample], Probe]
# Fits one with the given scales and C, starting from its last solution.
Solver = Callable[[Sample, Scales, float], Probe]
# Each row's, from logits and targets.
Losses = Callable[[np.ndarray, np.ndarray], np.ndarray]


def tune_logistic_regression(sample: Sample, groups: RowNumbers) -> Recipe:
    return tune_by_folds(sample, groups, lambda: partial(_logistic_regression, model=_new_model()), cross_entropy)


def tune_by_folds(sample: Sample, groups: RowNumbers, new_solver: Callable[[], Solver], losses: Losses) -> Recipe:
    """By the loss of rows that were left out. The rows of one group are left out together."""
    masks = list(folds(sample.targets, groups, _ENOUGH_SCORED_ROWS))
    scalings = _scalings(sample.features)
    scales, inverse_penalty = scalings[0], 1.0
    if masks:
        searches = [_search_penalties(sample, masks, scales, new_solver, losses) for scales in scalings]
        best = min(range(len(scalings)), key=searches.__getitem__)
        scales, inverse_penalty = scalings[best], searches[best][1]
    return lambda sample: new_solver()(sample, scales, inverse_penalty)


def tune_ridge_regression(sample: Sample, groups: RowNumbers) -> Recipe:
    """By the leave-one-out squared error, of one row from each group."""
    distinct = sample.take(np.unique(groups, return_index=True)[1])
    scalings = _scalings(sample.features)
    if len(distinct.targets) < 2:
        return partial(_ridge_regression, scales=scalings[0], penalty=1.0)
    features = distinct.features.astype(np.float64)
    searches = [RidgeCV(_RIDGE_PENALTIES).fit(features * scales, *distinct[1:]) for scales in scalings]
    best = max(range(len(scalings)), key=lambda scaling: searches[scaling].best_score_)
    return partial(_ridge_regression, scales=scalings[best], penalty=searches[best].alpha_)


def _scalings(features: Features) -> tuple[Scales, Scales]:
    """One scale for all features, and one for each. Which serves better depends on the backbone."""
    spreads = features.std(0)
    typical = np.median(spreads)
    if typical < 1e-6:
        return np.ones_like(spreads), np.ones_like(spreads)
    return np.full_like(spreads, np.mean(spreads**2) ** -0.5), 1 / np.maximum(spreads, _SPREAD_FLOOR * typical)


def folds(targets: np.ndarray, groups: RowNumbers, enough: float = np.inf) -> Iterator[np.ndarray]:
    """Masks of the rows to leave out, until `enough` have been. A class is spread evenly, and always keeps a row in."""
    labels = targets if np.issubdtype(targets.dtype, np.integer) else np.zeros(len(targets), int)
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    fold_of_group = np.zeros(groups.max() + 1, int)
    fold_of_group[groups[by_class]] = np.arange(len(labels)) % _FOLDS
    scored = 0
    for fold in range(_FOLDS):
        is_out = fold_of_group[groups] == fold
        is_out &= np.isin(labels, labels[~is_out])
        if is_out.any() and scored < enough:
            scored += is_out.sum()
            yield is_out


def _search_penalties(
    sample: Sample, masks: list[np.ndarray], scales: Scales, new_solver: Callable[[], Solver], losses: Losses
) -> tuple[float, float]:
    """The lowest loss and its C. The search ends when the loss rises."""
    solvers = [new_solver() for _ in masks]
    best = (np.inf, 1.0)
    for inverse_penalty in _INVERSE_PENALTIES:
        loss = 0.0
        for solve, is_out in zip(solvers, masks, strict=True):
            probe = solve(sample.take(~is_out), scales, inverse_penalty)
            features, targets, weights = sample.take(is_out)
            loss += weights @ losses(probe(features), targets)
        if loss > 1.01 * best[0]:
            break
        best = min(best, (loss, inverse_penalty))
    return best


def cross_entropy(logits: np.ndarray, labels: Int[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    return -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]


def _new_model() -> LogisticRegression:
    return LogisticRegression(solver="newton-cg", warm_start=True)


def _logistic_regression(sample: Sample, scales: Scales, inverse_penalty: float, model: LogisticRegression) -> Probe:
    # Scaling the loss is what C does, and needs no parameter whose name depends on scikit-learn's version.
    weights = inverse_penalty * sample.weights
    with warnings.catch_warnings():
        # In float32 the line search gives up at the optimum; and with few rows, most labels may well be distinct.
        for category in (ConvergenceWarning, RuntimeWarning, UserWarning):
            warnings.simplefilter("ignore", category)
        model.fit(sample.features * scales, sample.targets, weights)
    kernel, bias = (model.coef_ * scales).T, model.intercept_
    if len(bias) == 1:  # For two classes, scikit-learn keeps the log-odds alone.
        return Probe(kernel * [-0.5, 0.5], bias * [-0.5, 0.5])
    return Probe(kernel, bias)


def _ridge_regression(sample: Sample, scales: Scales, penalty: float) -> Probe:
    model = Ridge(penalty).fit(sample.features.astype(np.float64) * scales, sample.targets, sample.weights)
    return Probe((model.coef_ * scales)[:, None], np.array([model.intercept_]))
