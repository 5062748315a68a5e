"""The floor for tags: a logistic regression for each tag, all with one penalty, and fitted together."""

from functools import partial

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import minimize
from scipy.special import expit, logit

from glot_jax.tasks.probes import Probe, Recipe, Sample, Scales, tune_by_folds
from glot_jax.tasks.split import RowNumbers


def tune_one_against_the_rest(sample: Sample, groups: RowNumbers) -> Recipe:
    return tune_by_folds(sample, groups, lambda: partial(_fit, last=[]), binary_cross_entropy)


def prior_logits(flags: Bool[np.ndarray, "rows tags"]) -> Float[np.ndarray, " tags"]:
    return logit((flags.sum(0) + 0.5) / (len(flags) + 1))


def binary_cross_entropy(logits: np.ndarray, flags: np.ndarray) -> Float[np.ndarray, " rows"]:
    return (np.logaddexp(0, logits) - flags * logits).sum(1, dtype=np.float64)


def _fit(sample: Sample, scales: Scales, inverse_penalty: float, last: list[np.ndarray]) -> Probe:
    """scikit-learn's objective. It starts from the `last` solution, which it replaces."""
    features = np.pad((sample.features * scales).astype(np.float32), ((0, 0), (0, 1)), constant_values=1)
    flags, weights = sample.targets, sample.weights
    centre = np.zeros((features.shape[1], flags.shape[1]))
    centre[-1] = prior_logits(flags)
    # The bias has a slight one, so that it stays finite for a tag that these rows lack.
    penalties = np.append(np.full(features.shape[1] - 1, 1 / inverse_penalty), 1e-2)[:, None]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        offsets = flat.reshape(centre.shape)
        logits = features @ (centre + offsets).astype(np.float32)
        loss = weights @ binary_cross_entropy(logits, flags) + np.sum(penalties * offsets**2) / 2
        gradient = features.T @ (weights[:, None] * (expit(logits) - flags)).astype(np.float32) + penalties * offsets
        return loss / len(flags), gradient.ravel() / len(flags)

    start = last.pop() if last else np.zeros(centre.size)
    last.append(minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-7}).x)
    solution = centre + last[0].reshape(centre.shape)
    return Probe(solution[:-1] * scales[:, None], solution[-1])
