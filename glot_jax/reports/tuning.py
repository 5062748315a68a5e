"""Which runs a comparison makes: each pooler's rates and seeds, unless its first run is clearly behind."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from glot_jax.poolers import BestLayerConfig
from glot_jax.poolers.base import PoolerConfig
from glot_jax.progress import progress_bar
from glot_jax.reports.results import BASELINE
from glot_jax.reports.trials import Trial, Trials
from glot_jax.training.runs import Run

# Times a pooler's usual learning rate, in the order that they are tried.
RATE_FACTORS = (1.0, 0.3, 3.0, 0.1, 10.0)
# A one-sided test at 5%.
_CLEAR_STANDARD_ERRORS = 1.645


class Budget(NamedTuple):
    first_seed: int
    seeds: int
    rates: int
    drop_behind: bool


class Tuned(NamedTuple):
    # Each pooler's run for each seed, at its best rate.
    trials: dict[str, list[Trial]]
    dropped: set[str]
    # A linear head's held-out score on each layer's mean.
    by_layer: list[float]


def tune(
    trials: Trials, configs: Mapping[str, PoolerConfig], depth: int, budget: Budget, progress: bool | None
) -> Tuned:
    layers = [Run(BestLayerConfig(layer=layer), budget.first_seed) for layer in range(depth + 1)]
    runs_each = budget.rates + budget.seeds - 1
    with progress_bar("Training heads", len(layers) + len(configs) * runs_each, progress) as advance:
        by_layer = trials.run(layers, advance)
        best_layer = _best(by_layer).run.pooler
        configs = {name: best_layer if config == BestLayerConfig() else config for name, config in configs.items()}
        found: dict[str, list[Trial]] = {}
        dropped: set[str] = set()
        if budget.drop_behind and runs_each > 1:
            found = {name: trials.run([Run(config, budget.first_seed)], _ignore) for name, config in configs.items()}
            leader = _best([first for (first,) in found.values()])
            weights = trials.held_out.examples.weights
            dropped = {name for name, (first,) in found.items() if is_clearly_behind(first, leader, weights)}
            dropped.discard(BASELINE)
            advance(len(dropped) * runs_each)
        for name, config in configs.items():
            if name not in dropped:
                found[name] = _rates_then_seeds(trials, config, budget, advance)
    return Tuned(found, dropped, [trial.held_out[0] for trial in by_layer])


def is_clearly_behind(trial: Trial, leader: Trial, weights: np.ndarray) -> bool:
    """Its held-out score is lower than the leader's, and a paired test finds its loss on those rows higher."""
    gaps = weights * (trial.losses - leader.losses)
    standard_error = gaps.std(ddof=1) / np.sqrt(len(gaps))
    return bool(trial.held_out[0] < leader.held_out[0] and gaps.mean() > _CLEAR_STANDARD_ERRORS * standard_error)


def _rates_then_seeds(
    trials: Trials, config: PoolerConfig, budget: Budget, advance: Callable[[int], None]
) -> list[Trial]:
    rates = [Run(config, budget.first_seed, factor) for factor in RATE_FACTORS[: budget.rates]]
    best = _best(trials.run(rates, advance))
    seeds = [best.run._replace(seed=(budget.first_seed + offset) % 2**32) for offset in range(1, budget.seeds)]
    return [best, *trials.run(seeds, advance)]


def _best(trials: list[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.held_out)


def _ignore(runs: int) -> None:
    """First runs are counted with the rest of their pooler's."""
