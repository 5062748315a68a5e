"""A search like the GLOT authors': the best cell of a grid, on one seed, chosen on the split that is reported.

No edges, and an MLP of as many parameters on the mean vector, try the same cells. Each one's best is then trained
again on fresh seeds, which shows how much of its score was the luck of the search.
"""

import bisect
import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.glot import protocol
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import TASKS

MLP = "mlp of as many parameters"
METHODS = ["glot", scoring.NO_EDGES, MLP]
_FIRST_FRESH_SEED = 100


class Cell(NamedTuple):
    tau: float
    rate: float
    decay: float
    depth: int
    width: int
    jumping_knowledge: str


# The axes are the authors'. Apart from τ, the values are ours, and lie around their defaults.
_AXES = (protocol.THRESHOLDS, (1e-4, 2e-4, 1e-3), (0.0, 1e-5, 5e-5), (2, 4), (64, 128, 256), ("cat", "max", "mean"))
GRID = [Cell(*values) for values in itertools.product(*_AXES)]
_DEFAULTS = Cell(tau=0.6, rate=2e-4, decay=0.0, depth=2, width=256, jumping_knowledge="cat")


def sample_cells(count: int) -> list[int]:
    """The authors' defaults, and then others at random."""
    others = np.random.default_rng(0).permutation(len(GRID)).tolist()
    return list(dict.fromkeys([GRID.index(_DEFAULTS), *others]))[:count]


def trial_name(method: str, cell: int) -> str:
    return f"{method}, cell {cell}"


def fresh_name(method: str, cell: int) -> str:
    return f"{trial_name(method, cell)}, fresh"


def pooler_of(method: str, cell: Cell, backbone: gj.Backbone) -> gj.poolers.PoolerConfig:
    glot = gj.poolers.GlotConfig(
        tau=cell.tau,
        gnn_layers=cell.depth,
        gnn_width=cell.width,
        jumping_knowledge=cell.jumping_knowledge,
        standardise=False,
    )
    if method != MLP:
        return replace(glot, tau=None, density=0.0) if method == scoring.NO_EDGES else glot

    def mlp(width: int) -> gj.poolers.MlpConfig:
        return gj.poolers.MlpConfig(mlp_layers=cell.depth, hidden_width=width, dropout=0.0, standardise=False)

    def size(config: gj.poolers.PoolerConfig) -> int:
        return scoring.count_parameters(config, backbone)["parameters"]

    widths = range(2, 2 * (backbone.width + cell.depth * cell.width))
    return mlp(widths[bisect.bisect_left(widths, size(glot), key=lambda width: size(mlp(width)))])


def run(setup: Setup, task: str, cells: int) -> None:
    """On a sample of this many cells. A longer search extends a shorter."""
    train, test, samples = protocol.read_splits(setup, task)
    settings, metric = protocol.authors_settings(setup, task), TASKS[task].metrics[0]
    record = setup.record(f"search/{task}", (train, test), **samples)

    def trial(method: str, values: dict[str, Any], seed: int) -> dict[str, Any]:
        cell = Cell(**values)
        training = replace(settings["training"], learning_rate=cell.rate, weight_decay=cell.decay, coupled_decay=True)
        own = settings | {"pooler": pooler_of(method, cell, setup.backbone), "training": training}
        estimator = TASKS[task].estimator(setup.backbone, seed, **own).fit(*train, validation=test, callback=on_epoch)
        by_epoch = [epoch[metric] for epoch in estimator.history_]
        outcome = {"best_epoch": max(by_epoch), "last_epoch": by_epoch[-1]}
        return outcome | {"parameters": estimator.report_["parameters"], "cell": values}

    scores: dict[str, dict[int, float]] = {method: {} for method in METHODS}
    trials = list(itertools.product(sample_cells(cells), METHODS))
    arguments = {trial_name(method, number): (method, GRID[number]._asdict(), 0) for number, method in trials}
    found = record.cells(trial, arguments)
    for number, method in trials:
        scores[method][number] = found[trial_name(method, number)]["best_epoch"]
    for method, by_cell in scores.items():
        best = max(sorted(by_cell), key=by_cell.__getitem__)
        seeds = range(_FIRST_FRESH_SEED, _FIRST_FRESH_SEED + setup.seeds)
        names = {seed: scoring.cell_name(fresh_name(method, best), seed) for seed in seeds}
        values = GRID[best]._asdict()
        fresh = [record.cell(name, trial, method, values, seed)["best_epoch"] for seed, name in names.items()]
        print(f"{record.name}, {method}: best {by_cell[best]:.3f}, fresh seeds {np.mean(fresh):.3f}", flush=True)


def cost(model: Model, task: str, cells: int) -> Cost:
    heads = heads_cost(model, task, METHODS, protocol.TRAIN_ROWS.get(task), protocol.EPOCHS)
    # A search needs all of its cells, so the largest decides whether it fits.
    deepest = max(GRID[number].depth for number in sample_cells(cells))
    return heads.with_gnn_layers(deepest)._replace(other_cells=cells * len(METHODS))
