"""A head's training epochs alone, on stored states."""

from collections.abc import Sequence
from typing import Any

import glot_jax as gj
from glot_jax.adapting.configs import Adaptation
from glot_jax.adapting.design import Design
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.classification import Classification
from glot_jax.training.problem import Problem
from glot_jax.training.runs import Run
from glot_jax.training.trainer import Trainer


def classification_problem(
    backbone: gj.Backbone,
    pooler: gj.poolers.PoolerConfig,
    texts: Sequence[str],
    labels: Any,
    held_out: float = 0,
    adapt: Adaptation | None = None,
) -> Problem:
    rows = Rows(texts, labels)
    task = Classification.for_rows(rows, TaskSettings())
    reader = Design(pooler, adapt, long_texts="cut").training_reader(backbone, None)
    return Problem.from_rows(reader, task, rows, None, held_out, 0, progress=False)


class Epochs:
    """Each call trains for one more epoch."""

    def __init__(
        self, problem: Problem, pooler: gj.poolers.PoolerConfig, training: gj.Training, adapt: Adaptation | None = None
    ) -> None:
        problem.corpus.store()
        self._trainer = Trainer(problem, training, False, adapt)
        start = self._trainer.calibration.start(Run(Design(pooler, adapt, long_texts="cut"), seed=0))
        self._stepper = self._trainer.stepper([start])
        self._neighbours = self._trainer.neighbours(start)
        self.steps = self._trainer.planner.steps_per_epoch
        self.parameters = sum(array.size for array in start.head.weights.values())

    def __call__(self) -> object:
        return self._trainer.epoch(self._stepper, [0], self._neighbours, 1)
