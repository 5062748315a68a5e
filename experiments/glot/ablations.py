"""GLOT with one setting changed at a time. All else is as in our defaults."""

from typing import Any

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.options import Setup
from experiments.tasks import TASKS


def run(setup: Setup, task: str, changes: dict[str, list[Any]], train_rows: int | None = None) -> None:
    """`changes` has the values to try for each of `GlotConfig`'s settings."""
    variants = dict(scoring.with_poolers(["glot", scoring.NO_EDGES]))
    for setting, values in changes.items():
        for value in values:
            name = f"glot, {value}" if setting == "convolution" else f"glot, {setting} {value}"
            variants[name] = {"pooler": gj.poolers.GlotConfig(**{setting: value})}
    train, test, samples = scoring.read_splits(setup, task, train_rows)
    scoring.score(setup, setup.record(f"scores/{task}", (train, test), **samples), TASKS[task], variants, train, test)


def cost(model: Model, task: str, changes: dict[str, list[Any]], train_rows: int | None = None) -> Cost:
    heads = heads_cost(model, task, ["glot"] * (2 + sum(map(len, changes.values()))), train_rows)
    deepest = max([gj.poolers.GlotConfig.gnn_layers, *changes.get("gnn_layers", [])])
    return heads.with_gnn_layers(deepest)
