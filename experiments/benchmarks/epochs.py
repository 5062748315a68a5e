"""A head's training epochs alone, on stored states."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import glot_jax as gj
from glot_jax.adapters import Adaptation
from glot_jax.model_config import ModelConfig
from glot_jax.search.splits import split_dataset
from glot_jax.states.dataset import Dataset
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.classification import Classification
from glot_jax.training.config import with_adapting_defaults
from glot_jax.training.initialise import Candidate, initialise
from glot_jax.training.runs import Runs


def classification_dataset(
    backbone: gj.Backbone,
    pooler: gj.poolers.PoolerConfig,
    texts: Sequence[str],
    labels: Any,
    held_out: float = 0,
    adapt: Adaptation | None = None,
) -> Dataset:
    rows, reader = Rows(texts, labels), ModelConfig(pooler, adapt, reads_whole=False).frozen_reader(backbone, 0)
    task = Classification.from_rows(rows, TaskSettings())
    training = gj.Training(held_out=held_out)
    return split_dataset(reader, task, rows, np.ones(len(texts)), None, training, 0, progress=False)[0]


class Epochs:
    """Each call trains for one more epoch."""

    def __init__(
        self, dataset: Dataset, pooler: gj.poolers.PoolerConfig, training: gj.Training, adapt: Adaptation | None = None
    ) -> None:
        dataset.corpus.store()
        (fold,) = dataset.folds
        dataset = replace(dataset, batch_size=training.batch_size)
        training = training if adapt is None else with_adapting_defaults(training, len(fold.train))
        candidate = Candidate(pooler.name, ModelConfig(pooler, adapt, reads_whole=False), 0)
        start = initialise(candidate, dataset, fold, training)
        self._runs = Runs([start], dataset, fold, training, progress=False)
        self.steps = dataset.planner.steps_per_epoch
        self.parameters = sum(array.size for array in start.model.weights.values())

    def __call__(self) -> object:
        return self._runs.epoch(1)
