"""Converged linear models on fixed vectors, with their penalty chosen by cross-validation: the floor under a head."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from glot_jax.tasks.base import Outputs, Task
from glot_jax.tasks.labelling import Labelling

Features = Float[np.ndarray, "rows features"]
Scales = Float[np.ndarray, " features"]
Mask = Bool[np.ndarray, " rows"]

# Further folds are left out of the search once this many rows have been scored.
_ENOUGH_SCORED_ROWS = 1000
# scikit-learn's C, and ridge's α, for features of unit variance.
_INVERSE_PENALTIES, _RIDGE_PENALTIES = np.logspace(-4, 2, 13), np.logspace(-2, 6, 17)
# Of the loss of a row that was left out. On separable rows it falls for ever.
_SMALLEST_GAIN = 1e-3
# The solver stops where a step would gain less than this share of the loss: in the search, and in a probe that is kept.
_ROUGH, _FINE = 1e-3, 1e-10
# A probe with more weights than this stops where float32 has to, which is several times as quick.
_MANY_WEIGHTS, _FLOAT32_TOLERANCE = 10_000, 1e-4
# A feature that barely varies is not blown up past this share of the typical spread.
_SPREAD_FLOOR = 0.05
# So that the bias stays finite for a tag that the rows lack.
_BIAS_PENALTY = 1e-2


class Probe(NamedTuple):
    kernel: Float[np.ndarray, "features outputs"]
    bias: Float[np.ndarray, " outputs"]

    def __call__(self, features: Features) -> Outputs:
        return (features @ self.kernel + self.bias).astype(np.float32)

    def about(self, centre: Float[np.ndarray, " features"]) -> "Probe":
        """The same map, of features from which this centre has been taken."""
        return Probe(self.kernel, self.bias + centre @ self.kernel)


class Sample(NamedTuple):
    features: Features
    targets: np.ndarray
    weights: Float[np.ndarray, " rows"]
    # Copies and near-copies share a number.
    groups: Int[np.ndarray, " rows"]

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(*(column[rows] for column in self))


class RidgeProbes:
    """The penalty is chosen by the leave-one-out squared error, of one row from each group."""

    def __init__(self, task: Task, sample: Sample, folds: Sequence[Mask]) -> None:
        from sklearn.linear_model import RidgeCV

        self._sample = sample
        distinct = np.unique(sample.groups, return_index=True)[1]
        features, targets, weights, _ = sample.take(distinct)
        scalings = _scalings(sample.features)
        self._scales, self._penalty = scalings[0], 1.0
        if len(distinct) > 1:
            fits = [RidgeCV(_RIDGE_PENALTIES).fit(features * np.float64(own), targets, weights) for own in scalings]
            best = int(np.argmax([fit.best_score_ for fit in fits]))
            self._scales, self._penalty = scalings[best], fits[best].alpha_

    def fit(self, is_in: Mask) -> Probe:
        from sklearn.linear_model import Ridge

        features, targets, weights, _ = self._sample.take(is_in)
        model = Ridge(self._penalty).fit(features * np.float64(self._scales), targets, weights)
        return Probe((model.coef_ * self._scales)[:, None], np.array([model.intercept_]))


class LogisticProbes:
    """For classes or for tags, with scikit-learn's objective. The penalty is chosen by the loss of rows left out."""

    def __init__(self, task: Labelling, sample: Sample, folds: Sequence[Mask]) -> None:
        """`folds` are the rows to leave out in turn."""
        self._task, self._sample = task, sample
        before = accumulate((is_out.sum() for is_out in folds), initial=0)
        self._searched = [own for own, rows in zip(folds, before, strict=False) if rows < _ENOUGH_SCORED_ROWS]

        solvers = [_Solver(task, sample, scales) for scales in _scalings(sample.features)]
        self._solver, self._inverse_penalty = solvers[0], 1.0
        self._solutions: list[np.ndarray] = []
        lowest, step = np.inf, len(_INVERSE_PENALTIES) // 3
        if not self._searched:
            return
        for solver in solvers:
            starts: list = [solver.solution(self._solver.probe(own)) for own in self._solutions]
            loss, step, solutions = self._descend(solver, step, starts or [None] * len(self._searched), lowest)
            if loss < lowest:
                lowest = loss
                self._solver, self._inverse_penalty, self._solutions = solver, _INVERSE_PENALTIES[step], solutions

    def fit(self, is_in: Mask) -> Probe:
        if is_in.all():
            weights = self._sample.features.shape[1] * len(self._task.classes)
            tolerance = _FLOAT32_TOLERANCE if weights > _MANY_WEIGHTS else _FINE
            start = np.mean(self._solutions, axis=0) if self._solutions else None
        else:  # It will be scored on the other rows, so it must not start from a solution that has seen them.
            tolerance = _FLOAT32_TOLERANCE
            searched = zip(self._searched, self._solutions, strict=True)
            start = next((solution for is_out, solution in searched if np.array_equal(is_out, ~is_in)), None)
        return self._solver.probe(self._solver.solve(is_in, self._inverse_penalty, start, tolerance))

    def _descend(self, solver: "_Solver", step: int, starts: list, to_beat: float) -> tuple[float, int, list]:
        """Walks along the penalties while the loss falls. Each fit starts from the last one's solution."""

        def attempt(step: int, starts: list) -> tuple[float, int, list[np.ndarray]]:
            solutions, total = [], 0.0
            for is_out, start in zip(self._searched, starts, strict=True):
                solutions.append(solver.solve(~is_out, _INVERSE_PENALTIES[step], start, _ROUGH))
                losses = self._task.losses(solver.features[is_out] @ solutions[-1], self._sample.targets[is_out])
                total += self._sample.weights[is_out] @ losses
            return total / max(self._sample.weights @ np.any(self._searched, axis=0), 1e-12), step, solutions

        best = first = attempt(step, starts)
        # The two scalings want much the same penalty, so one that is behind at the other's best stays behind.
        if first[0] >= to_beat:
            return first
        for direction in (1, -1):
            while 0 <= best[1] + direction < len(_INVERSE_PENALTIES):
                tried = attempt(best[1] + direction, best[2])
                if tried[0] > best[0] - _SMALLEST_GAIN:
                    break
                best = tried
            if best is not first:
                break
        return best


class _Solver:
    """L-BFGS along the features' principal axes, each scaled by its curvature, which takes few steps at any penalty."""

    def __init__(self, task: Labelling, sample: Sample, scales: Scales) -> None:
        self._task, self._sample = task, sample
        self._centre = sample.features.mean(0)
        scaled = (sample.features - self._centre) * scales
        if len(scaled) < scaled.shape[1]:
            axes = np.linalg.svd(scaled, full_matrices=False)[2].T
        else:
            axes = np.linalg.eigh(scaled.T @ scaled)[1]
        self._to_axes, self._from_axes = scales[:, None] * axes, axes.T / scales
        # The last is for the bias.
        self.features = np.pad(scaled @ axes, ((0, 0), (0, 1)), constant_values=1).astype(np.float32)
        self._flags = task.flags(sample.targets)

    def solve(self, is_in: Mask, inverse_penalty: float, start: np.ndarray | None, tolerance: float) -> np.ndarray:
        dtype = np.float64 if tolerance < _FLOAT32_TOLERANCE else np.float32
        features, targets, flags = self.features[is_in].astype(dtype), self._sample.targets[is_in], self._flags[is_in]
        weights = self._sample.weights[is_in, None].astype(dtype)
        prior = np.zeros((features.shape[1], flags.shape[1]), dtype)
        prior[-1] = self._task.prior_logits(flags)
        penalties = np.full((len(prior), 1), self._task.penalty_factor / inverse_penalty, dtype)
        penalties[-1] = _BIAS_PENALTY
        origin = prior if start is None else start
        probabilities = self._task.answers(features @ origin)
        stride = (penalties + (features**2).T @ (weights * probabilities * (1 - probabilities))) ** -0.5

        def loss_and_gradient(strides: np.ndarray) -> tuple[float, np.ndarray]:
            solution = origin + stride * strides
            logits, pull = features @ solution, penalties * (solution - prior)
            loss = np.sum(weights[:, 0] * self._task.losses(logits, targets), dtype=np.float64)
            gradient = features.T @ (weights * (self._task.answers(logits) - flags)) + pull
            return float(loss + np.vdot(pull, solution - prior) / 2), stride * gradient

        return origin + stride * minimise(loss_and_gradient, np.zeros_like(stride), tolerance)

    def probe(self, solution: np.ndarray) -> Probe:
        kernel = self._to_axes @ solution[:-1]
        return Probe(kernel, solution[-1] - self._centre @ kernel)

    def solution(self, probe: Probe) -> np.ndarray:
        return np.vstack([self._from_axes @ probe.kernel, probe.bias + self._centre @ probe.kernel])


def minimise(loss_and_gradient: Callable, point: np.ndarray, tolerance: float) -> np.ndarray:
    """L-BFGS for a convex loss. SciPy's works in float64 and on a BLAS of its own, whose threads fight NumPy's."""
    loss, gradient = loss_and_gradient(point)
    memory: deque = deque(maxlen=5)
    scale = 1.0
    while True:
        step, shares = -gradient, []
        for moved, turned, curvature in reversed(memory):
            shares.append(np.vdot(moved, step) / curvature)
            step -= shares[-1] * turned
        step *= scale
        for (moved, turned, curvature), share in zip(memory, reversed(shares), strict=True):
            step += (share - np.vdot(turned, step) / curvature) * moved

        while (slope := -np.vdot(gradient, step)) > tolerance * max(loss, 1):
            next_loss, next_gradient = loss_and_gradient(point + step)
            if next_loss <= loss - 1e-4 * slope:
                break
            step /= 3
        else:
            return point
        turned = next_gradient - gradient
        if (curvature := np.vdot(step, turned)) > 0:
            memory.append((step, turned, curvature))
            scale = curvature / np.vdot(turned, turned)
        point, loss, gradient = point + step, next_loss, next_gradient


def _scalings(features: Features) -> tuple[Scales, ...]:
    """One scale for all features, and one for each. Which serves better depends on the backbone."""
    spreads = features.std(0)
    typical = np.median(spreads)
    if typical < 1e-6:
        return (np.ones_like(spreads),)
    return np.full_like(spreads, np.mean(spreads**2) ** -0.5), 1 / np.maximum(spreads, _SPREAD_FLOOR * typical)
