"""The lines of a comparison's table: each head's scores on the reported rows, beside those of the mean."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

import numpy as np

from glot_jax.evaluation.results import BASELINE, Entry, Interval
from glot_jax.model_config import ModelConfig
from glot_jax.search.driver import Search, Standing
from glot_jax.states.dataset import Examples
from glot_jax.tasks.base import Outputs, Task
from glot_jax.training.evaluate import Score

_RESAMPLES = 1000


def table_entries(
    search: Search, standings: list[Standing], plain: ModelConfig, reported: Examples
) -> tuple[list[Entry], Entry | None]:
    """A line for each head, with the winner first; and one for the floor by itself."""
    task, metric = search.task, search.rule.metric

    def decided(outputs: Outputs, held_out: Score | None) -> np.ndarray:
        """At any thresholds that the held-out rows chose."""
        assert held_out is not None
        scaled = outputs / np.float32(held_out.calibration.temperature)
        return task.calibrated(held_out.calibration).decisions(scaled, reported.targets)

    decisions: dict[str, list[np.ndarray]] = {}
    figures: dict[str, dict[str, Any]] = {}
    for name, trials, is_dropped in standings:
        decisions[name] = [decided(search.outputs(trial, reported), trial.blended) for trial in trials]
        figures[name] = {
            "held_out": fmean(trial.blended.figures[metric] for trial in trials if trial.blended),
            "learning_rate": trials[0].trained.learning_rate,
            "parameters": trials[0].trained.parameters,
            "seconds": median(trial.trained.seconds for trial in trials),
            "histories": [trial.trained.history for trial in trials],
            "head_share": fmean(trial.share for trial in trials),
            "dropped": is_dropped,
        }
    floor = search.floor(plain)
    if floor is not None and floor.score is not None:
        baseline = floor.baseline
        decisions[baseline.name] = [decided(baseline.outputs(search.dataset.folds[0].train, reported), floor.score)]
        figures[baseline.name] = {
            "held_out": floor.score.figures[metric],
            "learning_rate": 0.0,
            "parameters": baseline.parameters,
            "seconds": baseline.seconds,
            "histories": [],
            "head_share": 0.0,
        }

    scores = {name: [task.metrics(own, reported.targets)[metric] for own in seeds] for name, seeds in decisions.items()}
    bounds = intervals(task, metric, reported.targets, list(decisions.values()), decisions[BASELINE])
    entries = [
        Entry(
            pooler=name,
            scores=scores[name],
            difference=fmean(scores[name]) - fmean(scores[BASELINE]),
            interval=interval,
            **figures[name],
        )
        for name, interval in zip(decisions, bounds, strict=True)
    ]
    return entries[: len(standings)], next(iter(entries[len(standings) :]), None)


def intervals(
    task: Task, metric: str, targets: np.ndarray, systems: list[list[np.ndarray]], baseline: Sequence[np.ndarray] = ()
) -> list[Interval]:
    """The 95% bootstrap interval of each system's mean score over its seeds, less any baseline's on the same rows."""
    from scipy.stats import bootstrap

    # Heads that the floor holds up decide alike, and are scored once.
    distinct = {own.tobytes(): own for seeds in (*systems, baseline) for own in seeds}
    columns = [[list(distinct).index(own.tobytes()) for own in seeds] for seeds in (*systems, baseline)]

    def statistic(resamples: np.ndarray, axis: int) -> np.ndarray:
        rows = np.atleast_2d(resamples)
        scores = np.array(
            [[task.metrics(own[drawn], targets[drawn])[metric] for drawn in rows] for own in distinct.values()]
        )
        means = np.array([scores[seeds].mean(0) if seeds else 0 * scores[0] for seeds in columns])
        return (means[:-1] - means[-1]).reshape(-1, *resamples.shape[:-1])

    settings = {"n_resamples": _RESAMPLES, "batch": 50, "vectorized": True, "method": "percentile"}
    found = bootstrap((np.arange(len(targets)),), statistic, rng=np.random.default_rng(0), **settings)
    return [(float(low), float(high)) for low, high in zip(*found.confidence_interval, strict=True)]
