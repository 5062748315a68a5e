"""What leaving out a decoder's first token does, with our defaults. It chooses a default, so it reads no test row."""

from dataclasses import replace
from typing import Any

import numpy as np

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import TASKS
from glot_jax.errors import GlotError
from glot_jax.model_config import ModelConfig
from glot_jax.poolers.base import AveragingConfig, as_config
from glot_jax.states.corpus import Corpus

MIDDLE, UNTRAINED, NORMS = "mean of the middle layer", ", untrained", "norms"
KEPT, LEFT_OUT = ", first token kept", ", first token left out"
_TEXTS_FOR_NORMS = 32


def run(setup: Setup, task: str, poolers: list[str], train_rows: int, scored_rows: int) -> None:
    """It trains on one sample of the training split, and scores another. Only an encoder's pooler may be untrained."""
    whole, metric = setup.read(task, "train"), TASKS[task].metrics[0]
    order = np.random.default_rng(0).permutation(len(whole[0]))
    train = scoring.take(whole, order[scored_rows:][:train_rows])
    scored = scoring.take(whole, order[:scored_rows])
    if metric == "accuracy":
        scored = scoring.of_classes(scored, train[1])
    samples = {"train_rows": len(train[0]), "held_out_rows": len(scored[0])} | scoring.partial_copy(task, whole)
    record = setup.record(f"first-token/{task}", (train, scored), **samples)
    texts = np.ravel(np.array(train[0] + scored[0], object)).tolist()
    variants: scoring.Variants = {
        name + suffix: {"pooler": _config(name, setup.backbone.depth, skip), "trains": not name.endswith(UNTRAINED)}
        for name in poolers
        for suffix, skip in ((KEPT, False), (LEFT_OUT, True))
    }

    def score(settings: dict[str, Any], seed: int) -> dict[str, float]:
        _store(setup.backbone, [variant["pooler"] for variant in variants.values()], texts)
        estimator = TASKS[task].estimator(setup.backbone, seed, pooler=settings["pooler"], training=scoring.NO_FLOOR)
        if settings["trains"]:
            estimator.fit(*train, callback=on_epoch)
        return {metric: estimator.evaluate(*scored)[metric]}

    record.cell(NORMS, _norms, setup.backbone, texts[:_TEXTS_FOR_NORMS])
    scoring.fill(record, variants, setup.seeds, score, [metric])


def cost(model: Model, task: str, poolers: list[str], train_rows: int, scored_rows: int) -> Cost:
    sized = TASKS[task]._replace(rows=(train_rows, scored_rows))
    return heads_cost(model, sized, 2 * poolers)._replace(other_cells=1)


def _config(name: str, depth: int, skip: bool) -> gj.poolers.PoolerConfig:
    name = name.removesuffix(UNTRAINED)
    config = gj.poolers.MeanConfig(layer=depth // 2) if name == MIDDLE else as_config(name)
    if not isinstance(config, AveragingConfig):
        raise GlotError(f"the pooler {name} takes no average to leave the first token out of")
    return replace(config, skip_first_token=skip)


def _store(backbone: gj.Backbone, poolers: list[gj.poolers.PoolerConfig], texts: list[str]) -> None:
    """One pass of the backbone, for all of them."""
    first, *others = (ModelConfig(pooler, reads_whole=False).reader(backbone) for pooler in poolers)
    Corpus(first.with_states_of(others), texts).store()


def _norms(backbone: gj.Backbone, texts: list[str]) -> dict[str, list[float]]:
    """In each layer, the mean norm of a text's first token over that of its others."""
    by_text = [np.linalg.norm(np.asarray(states, np.float32), axis=-1) for states in backbone.hidden_states(texts)]
    first = np.mean([norms[:, 0] for norms in by_text], axis=0)
    others = np.concatenate([norms[:, 1:] for norms in by_text], axis=1).mean(1)
    return {"ratios": (first / others).tolist()}
