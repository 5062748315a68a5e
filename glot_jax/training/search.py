"""Trains each of a pooler's candidates, such as one for each layer, and keeps the best."""

from dataclasses import replace
from pathlib import Path

from glot_jax.poolers.base import PoolerConfig
from glot_jax.training.loop import Run, Trained
from glot_jax.training.stopping import merit


def fit_best(run: Run, checkpoint_root: Path | None) -> tuple[PoolerConfig, Trained]:
    candidates = run.pooler.candidates(run.corpus.reader.backbone.depth)
    results = ((config, replace(run, pooler=config).fit(checkpoint_root)) for config in candidates)
    return max(results, key=lambda result: max(merit(epoch, run.training.metric) for epoch in result[1].history))
