"""The paired bootstrap: every system is scored on the same resamples of the rows."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

_RESAMPLES = 1000

Interval = tuple[float, float]


def paired_intervals(
    score: Callable[[np.ndarray, np.ndarray], float],
    truth: np.ndarray,
    answers: Mapping[str, Sequence[np.ndarray]],
    baseline: str,
) -> dict[str, Interval]:
    """The 95% percentile interval of each system's score less the baseline's, both averaged over their seeds."""
    generator = np.random.default_rng(0)
    resampled: dict[str, list[float]] = {name: [] for name in answers}
    for _ in range(_RESAMPLES):
        rows = generator.integers(len(truth), size=len(truth))
        for name, seeds in answers.items():
            resampled[name].append(sum(score(truth[rows], seed[rows]) for seed in seeds) / len(seeds))
    bounds = {name: np.quantile(np.subtract(x, resampled[baseline]), [0.025, 0.975]) for name, x in resampled.items()}
    return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}


def score_intervals(
    score: Callable[[np.ndarray, np.ndarray], float], truth: np.ndarray, answers: Sequence[np.ndarray]
) -> list[Interval]:
    """The 95% percentile interval of each system's own score."""
    generator = np.random.default_rng(0)
    resamples = (generator.integers(len(truth), size=len(truth)) for _ in range(_RESAMPLES))
    scores = [[score(truth[rows], own[rows]) for own in answers] for rows in resamples]
    return [(float(low), float(high)) for low, high in np.quantile(scores, [0.025, 0.975], axis=0).T]
