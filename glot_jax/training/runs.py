"""Runs that train side by side in one program: their state on the device, and their progress on the host."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from glot_jax.adapting.design import Design
from glot_jax.devices.meshes import global_mesh, replicate
from glot_jax.features.sources import Feed
from glot_jax.tasks.base import Task
from glot_jax.training.optimizers import Adapting, Optimizer
from glot_jax.training.settings import Training
from glot_jax.training.stacking import Arrays, SplitHead, stack_runs
from glot_jax.training.step import Labels, Program, RunConstants, TrainState, start_optimizer, train_steps


class Run(NamedTuple):
    design: Design
    seed: int
    # Times the usual learning rate.
    rate_factor: float = 1.0


class Start(NamedTuple):
    """A run's calibrated head, before any step."""

    run: Run
    head: SplitHead
    usual_rate: float
    adapting: Adapting | None = None

    @property
    def learning_rate(self) -> float:
        return self.usual_rate * self.run.rate_factor


def runs_at_once() -> int:
    """A small head leaves most of an accelerator idle. A CPU gains nothing, and would keep stepping finished runs."""
    return jax.device_count() * (1 if jax.default_backend() == "cpu" else 8)


class Stepper:
    """Holds the runs' state on the device. Their number is rounded up to what the mesh divides, with idle copies."""

    def __init__(self, starts: Sequence[Start], task: Task, training: Training, texts_each: int) -> None:
        self.mesh = global_mesh(len(starts))
        groups = 1 if self.mesh is None else self.mesh.shape["runs"]
        self.width = math.ceil(len(starts) / groups) * groups
        self._starts = self.padded(starts, starts[0])
        self._training = training
        self.optimizer = Optimizer.of(training, starts[0].usual_rate, starts[0].adapting)
        self.program = Program(starts[0].head.structure, task, self.optimizer, texts_each, self.mesh)
        first_weights = [start.head.weights for start in self._starts]
        weights = stack_runs(first_weights, self.mesh)
        average = stack_runs(first_weights, self.mesh) if training.average_weights else {}
        optimizer_state = start_optimizer(self.optimizer, self.mesh, weights) if weights else ()
        self.state = TrainState(weights, average, optimizer_state, self._numbers([0] * self.width, np.int32))
        self._rate_factors = [1.0] * self.width
        self.constants = RunConstants(
            untrained=stack_runs([start.head.untrained for start in self._starts], self.mesh),
            key=stack_runs([jax.random.key_data(jax.random.key(start.run.seed)) for start in self._starts], self.mesh),
            rate=self._rates(),
            weight_decay=self._numbers([training.weight_decay] * self.width),
        )

    def padded(self, values: Sequence, filler: object) -> list:
        return [*values, *[filler] * (self.width - len(values))]

    def scale_rates(self, factors: Sequence[float]) -> None:
        if self.padded(factors, 1.0) != self._rate_factors:
            self._rate_factors = self.padded(factors, 1.0)
            self.constants = self.constants._replace(rate=self._rates())

    def __call__(self, feed: Feed, labels: Labels) -> Float[Array, "runs steps"]:
        """Launches a call's steps, and gives their losses."""
        self.state, losses = train_steps(
            self.program, feed.layout, self.state, self.constants, feed.table, labels, feed.indices
        )
        return losses

    @property
    def candidates(self) -> Arrays:
        """The weights that are scored, and kept if they are the best."""
        return self.state.average if self._training.average_weights else self.state.weights

    def _rates(self) -> Float[Array, " runs"]:
        rates = np.array([start.learning_rate for start in self._starts]) * self._rate_factors
        return self._numbers(rates / self.optimizer.rate)

    def _numbers(self, values: Sequence[float], dtype: type = np.float32) -> Array:
        return replicate(np.array(values, dtype), self.mesh)
