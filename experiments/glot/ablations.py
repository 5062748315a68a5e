"""GLOT with one setting changed at a time. All else is as in our defaults."""

from dataclasses import fields
from typing import Any

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.options import Setup
from experiments.tasks import TASKS
from glot_jax.errors import GlotError, check_choice
from glot_jax.poolers.base import as_config


def run(setup: Setup, task: str, changes: dict[str, list[Any]], train_rows: int | None = None) -> None:
    """`changes` has the values to try for each of `GlotConfig`'s settings."""
    variants = _variants(changes)
    train, test, samples = scoring.read_splits(setup, task, train_rows)
    scoring.score(setup, setup.record(f"scores/{task}", (train, test), **samples), TASKS[task], variants, train, test)


def cost(model: Model, task: str, changes: dict[str, list[Any]], train_rows: int | None = None) -> Cost:
    variants = _variants(changes)
    heads = heads_cost(model, task, list(variants), train_rows)
    designs = [design._replace(pooler=as_config(variants[design.name]["pooler"])) for design in heads.designs]
    return heads._replace(designs=tuple(designs))


def _variants(changes: dict[str, list[Any]]) -> dict[str, dict[str, Any]]:
    variants = dict(scoring.with_poolers(["glot", scoring.NO_EDGES]))
    for setting, values in changes.items():
        check_choice("each of changes", setting, [field.name for field in fields(gj.poolers.GlotConfig)])
        if not isinstance(values, list):
            raise GlotError(f"changes needs a list of values for {setting}; got {values!r}")
        for value in values:
            shown = f"{value:g}" if isinstance(value, float) else value
            name = f"glot, {shown}" if setting == "convolution" else f"glot, {setting} {shown}"
            variants[name] = {"pooler": gj.poolers.GlotConfig(**{setting: value})}
    return variants
