"""What the scripts that train heads share: one cell for each variant and seed, scored once on the reported split."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

import glot_jax as gj
from experiments.options import Setup
from experiments.records import Record
from experiments.tasks import Task

NO_EDGES = "glot, no edges"
TOKEN_POOLERS = ["cls", "mean", "max", "adapool", NO_EDGES, "glot", "fusion"]
LAYER_POOLERS = ["mean", "best-layer", "all-layers", "weighted", "mlp", "dwatt", "set", "fc", "cayley"]

# The papers' tables compare poolers by themselves.
NO_FLOOR = gj.Training(floor=False)

Rows = tuple[list[Any], Any]
# For each name, an estimator's settings.
Variants = Mapping[str, dict[str, Any]]


def with_poolers(names: Iterable[str], **settings: Any) -> Variants:
    ablations = {NO_EDGES: gj.poolers.GlotConfig(density=0.0)}
    return {name: {"pooler": ablations.get(name, name), **settings} for name in names}


def sample(rows: Rows, most: int | None) -> Rows:
    """Seeded, and in the rows' own order."""
    chosen = np.sort(np.random.default_rng(0).permutation(len(rows[0]))[:most])
    return [rows[0][row] for row in chosen], rows[1] and [rows[1][row] for row in chosen]


def evaluate(estimator: Any, test: Rows) -> dict[str, Any]:
    """Keeps the texts' states, since every other cell reads them too."""
    estimator.keep_states(test[0])
    return estimator.evaluate(*test)


def score(setup: Setup, record: Record, task: Task, variants: Variants, train: Rows, test: Rows, **fit: Any) -> None:
    def run(settings: dict[str, Any], seed: int) -> dict[str, Any]:
        estimator = task.estimator(setup.backbone, seed, **{"training": NO_FLOOR} | settings).fit(*train, **fit)
        report = estimator.report_
        return {**evaluate(estimator, test), "best_epoch": report["best_epoch"], **report["pooler"]}

    fill(record, variants, setup.seeds, run, task.metrics)


def fill(record: Record, variants: Variants, seeds: int, run: Callable[..., Any], shown: Iterable[str]) -> None:
    # `fusion` stores all that the others read, so starting with it saves a pass of the backbone.
    for name, settings in sorted(variants.items(), key=lambda variant: variant[0] != "fusion"):
        cells = [record.cell(f"{name}, seed {seed}", run, settings, seed) for seed in range(seeds)]
        found = {metric: [cell[metric] for cell in cells] for metric in shown}
        figures = (f"{metric} {np.mean(x):.3f} ({min(x):.3f} to {max(x):.3f})" for metric, x in found.items())
        print(f"{record.name}, {name}:", *figures, flush=True)
