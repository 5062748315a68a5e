"""Which runs a comparison makes: each pooler's rates and seeds, unless its first run is clearly behind."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from glot_jax.adapting.design import Design
from glot_jax.poolers import BestLayerConfig
from glot_jax.progress import progress_bar
from glot_jax.reports.results import BASELINE
from glot_jax.reports.trials import Trial, Trials
from glot_jax.training.runs import Run
from glot_jax.training.scoring import is_clearly_better

# Times a pooler's usual learning rate, in the order that they are tried.
RATE_FACTORS = (1.0, 0.3, 3.0, 0.1, 10.0)


class Budget(NamedTuple):
    first_seed: int
    seeds: int
    rates: int
    drop_behind: bool


class Tuned(NamedTuple):
    # Each pooler's run for each seed, at its best rate.
    trials: dict[str, list[Trial]]
    dropped: set[str]
    # A linear head on each layer's mean.
    by_layer: list[Trial]


def tune(trials: Trials, designs: Mapping[str, Design], depth: int, budget: Budget, progress: bool | None) -> Tuned:
    plain = designs[BASELINE]
    layers = [Run(replace(plain, pooler=BestLayerConfig(layer=layer)), budget.first_seed) for layer in range(depth + 1)]
    runs_each = budget.rates + budget.seeds - 1
    with progress_bar("Training heads", len(layers) + len(designs) * runs_each, progress) as advance:
        by_layer = trials.run(layers, advance)
        best_layer = _best(by_layer).run.design
        designs = {
            name: best_layer if design == replace(plain, pooler=BestLayerConfig()) else design
            for name, design in designs.items()
        }
        found: dict[str, list[Trial]] = {}
        dropped: set[str] = set()
        if budget.drop_behind and runs_each > 1:
            found = {name: trials.run([Run(design, budget.first_seed)], _ignore) for name, design in designs.items()}
            leader = _best([first for (first,) in found.values()])
            weights = trials.held_out.examples.weights
            dropped = {
                name
                for name, (first,) in found.items()
                if is_clearly_better(leader.alone, first.alone, weights) or _is_behind_its_floor(first)
            }
            dropped.discard(BASELINE)
            advance(len(dropped) * runs_each)
        for name, design in designs.items():
            if name not in dropped:
                found[name] = _rates_then_seeds(trials, design, budget, advance)
    return Tuned(found, dropped, by_layer)


def _rates_then_seeds(trials: Trials, design: Design, budget: Budget, advance: Callable[[int], None]) -> list[Trial]:
    rates = [Run(design, budget.first_seed, factor) for factor in RATE_FACTORS[: budget.rates]]
    best = _best(trials.run(rates, advance))
    seeds = [best.run._replace(seed=(budget.first_seed + offset) % 2**32) for offset in range(1, budget.seeds)]
    return [best, *trials.run(seeds, advance)]


def _is_behind_its_floor(trial: Trial) -> bool:
    """To count, another rate or seed would have to go from behind the floor to clearly ahead of it."""
    floor = trial.report.get("floor")
    return floor is not None and not floor["head_share"] and trial.alone.loss > floor["baseline"]["loss"]


def _best(trials: list[Trial]) -> Trial:
    return max(trials, key=lambda trial: (trial.alone.score, -trial.alone.loss))


def _ignore(runs: int) -> None:
    """First runs are counted with the rest of their pooler's."""
