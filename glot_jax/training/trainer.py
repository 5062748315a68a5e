"""The one training loop. It takes any number of runs, and trains side by side those that can share a program."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from glot_jax.adapting.configs import Adaptation
from glot_jax.devices.hosts import json_from_first_host
from glot_jax.devices.meshes import global_mesh, replicate
from glot_jax.devices.programs import make_room_to_compile
from glot_jax.errors import check_choice
from glot_jax.features.packing import round_up
from glot_jax.features.plans import STEPS_PER_CALL, Planner
from glot_jax.features.sources import ResidentSource, Source, open_source
from glot_jax.heads.head import Head
from glot_jax.progress import note, progress_bar
from glot_jax.training.calibration import Calibration
from glot_jax.training.checkpoints import DivergedError, open_checkpoints
from glot_jax.training.frozen_graphs import build_neighbours
from glot_jax.training.optimizers import optimizer_formula
from glot_jax.training.problem import Examples, Problem
from glot_jax.training.reading import Reading
from glot_jax.training.runs import Run, Start, Stepper, runs_at_once
from glot_jax.training.scoring import figures_of
from glot_jax.training.settings import Training, for_adapting
from glot_jax.training.stacking import one_run
from glot_jax.training.step import Labels
from glot_jax.training.stopping import Epoch, History, Stopping, selection_score
from glot_jax.version import __version__

Callback = Callable[[Epoch], object]


class Trained(NamedTuple):
    run: Run
    head: Head
    history: History
    # The rows, parameters, rate and epochs.
    report: dict[str, Any]
    # Its share of the time of the runs that trained side by side.
    seconds: float

    @property
    def best_epoch(self) -> Epoch:
        return self.history[self.report["best_epoch"] - 1]


class Trainer:
    """Trains heads that read the same states, and adapt alike. The states go to the device once for all its runs."""

    def __init__(
        self, problem: Problem, training: Training, progress: bool | None = None, adapt: Adaptation | None = None
    ) -> None:
        self.problem = problem
        self.adapt = adapt
        if adapt is not None:
            training = for_adapting(training, len(problem.train))
        self.training = checked_metric(training, problem.task.epoch_metrics)
        self._progress = progress
        corpus = problem.corpus
        self.source: Source = open_source(corpus)
        reads_tokens = bool(corpus.reader.layers) or corpus.reader.is_live
        self.planner = Planner(problem.train.texts, corpus.lengths, training.batch_size, reads_tokens)
        self.calibration = Calibration(problem, self.training, self.source, self.planner, adapt is not None)
        # By the config's `repr`, since a user's own may not be hashable.
        self._graphs: dict[str, Array] = {}

    def fit(
        self,
        runs: Sequence[Run],
        checkpoints: Path | None = None,
        callback: Callback | None = None,
        *,
        keep_finished: bool = True,
    ) -> Iterator[Trained]:
        """In order, each as it would alone. With `keep_finished`, the first and last epochs are checkpointed."""
        width = runs_at_once() if self.adapt is None else 1
        for first in range(0, len(runs), width):
            make_room_to_compile()
            starts = map(self.calibration.start, runs[first : first + width])
            for _, alike in groupby(starts, self._program_key):
                yield from self._fit_side_by_side(list(alike), checkpoints, callback, keep_finished)

    def best_of(self, results: Iterable[Trained]) -> Trained:
        return max(results, key=lambda trained: selection_score(trained.best_epoch, self.training.metric))

    def stepper(self, starts: Sequence[Start]) -> Stepper:
        return Stepper(starts, self.problem.task, self.training, self.problem.train.texts.shape[1])

    def reading(self, examples: Examples) -> Reading:
        return Reading(self.source, self.planner, self.problem.task, examples)

    @cached_property
    def held_out(self) -> Reading:
        return self.reading(self.problem.held_out if len(self.problem.held_out) else self.problem.train)

    def neighbours(self, start: Start) -> Array | None:
        """The token graphs of this run's pooler, where they can be built once and kept on the device."""
        config = repr(start.run.design)
        if config not in self._graphs:
            pooler = start.head.head().pooler
            if self.adapt is not None or not (pooler.has_frozen_graph and isinstance(self.source, ResidentSource)):
                return None
            self._graphs[config] = build_neighbours(
                self.source, self.planner.one_pass(self.problem.train.texts), pooler
            )
        return self._graphs[config]

    def epoch(self, stepper: Stepper, seeds: list[int | None], neighbours: Array | None, number: int) -> list[Array]:
        """Launches one pass over the training examples for each run that has a seed. Gives each call's losses."""
        most_steps = self.source.steps_per_call(stepper.width * self.planner.slots)
        plans = self.planner.epoch(stepper.padded(seeds, None), number, most_steps)
        is_resident = isinstance(self.source, ResidentSource)
        losses: list[Array] = []
        steps = sum(len(plan.indices) for plan in plans)
        # An epoch of one call is over before a bar could move.
        shown = len(plans) > 1 and self._progress
        with progress_bar(f"Epoch {number}", steps, shown, transient=True) as advance:
            for feed in self.source.feed(plans):
                losses.append(stepper(feed._replace(table=feed.table._replace(neighbours=neighbours)), self._labels))
                if len(losses) == 1:
                    continue
                # Waiting for the call before keeps the host one ahead of the device, and no more.
                earlier_steps = losses[-2].shape[1]
                if earlier_steps >= STEPS_PER_CALL or not is_resident:
                    jax.block_until_ready(losses[-2])
                advance(earlier_steps)
        return losses

    def _fit_side_by_side(
        self, starts: list[Start], folder: Path | None, callback: Callback | None, keep_finished: bool
    ) -> list[Trained]:
        began = time.perf_counter()
        stepper = self.stepper(starts)
        best = [jax.device_get(start.head.weights) for start in starts]
        histories: list[History] = [[] for _ in starts]
        with open_checkpoints(folder, lambda: self._fingerprint(starts, stepper), keep_finished) as checkpoints:
            restored = checkpoints.restore((stepper.state, best))
            if restored is not None:
                (state, best), histories = restored
                stepper.state = replicate(state, stepper.mesh)
            steps, learns = self.planner.steps_per_epoch, bool(best[0])
            stoppings = [Stopping(self.training, steps, learns=learns, history=history) for history in histories]
            while any(stopping.reason is None for stopping in stoppings):
                self._train_and_score(starts, stepper, stoppings, best, callback)
                finished = all(stopping.reason for stopping in stoppings)
                if keep_finished if finished else checkpoints.is_due():
                    checkpoints.save((stepper.state, best), [stopping.history for stopping in stoppings])
        seconds = (time.perf_counter() - began) / len(starts)
        return [self._trained(*run, seconds) for run in zip(starts, stoppings, best, strict=True)]

    def _train_and_score(
        self, starts: list[Start], stepper: Stepper, stoppings: list[Stopping], best: list, callback: Callback | None
    ) -> None:
        """One epoch of the runs that have not stopped. It adds to their `stoppings`, and updates their `best`."""
        number = 1 + max(len(stopping.history) for stopping in stoppings)
        seeds = [None if stopping.reason else start.run.seed for start, stopping in zip(starts, stoppings, strict=True)]
        stepper.scale_rates([stopping.rate_factor for stopping in stoppings])
        losses = self.epoch(stepper, seeds, self.neighbours(starts[0]), number)
        structure, untrained = stepper.program.structure, stepper.constants.untrained
        judged = self.held_out.launch(structure, stepper.candidates, untrained, stepper.mesh)
        losses, judged, candidates = jax.device_get((losses, judged, stepper.candidates))
        train_losses = np.concatenate(losses, axis=1).sum(1, dtype=np.float64) / self.planner.steps_per_epoch
        held_out_losses, answers = self.held_out.collect(judged)
        examples = self.held_out.examples
        for run in (run for run, seed in enumerate(seeds) if seed is not None):
            held_out = figures_of(self.problem.task, examples, held_out_losses[run], answers[run])
            figures = json_from_first_host({"train_loss": float(train_losses[run]), **held_out})
            if not all(map(math.isfinite, figures.values())):
                raise DivergedError(f"the loss is not finite in epoch {number}; try a lower learning rate")
            stoppings[run].add(figures)
            if stoppings[run].best_epoch == number:
                best[run] = one_run(candidates, run)
            note(f"Epoch {number} of at most {stoppings[run].most_epochs}: held-out loss {figures['loss']:.4g}")
            if callback is not None:
                callback({"epoch": number, **figures})

    def _trained(self, start: Start, stopping: Stopping, weights: dict[str, np.ndarray], seconds: float) -> Trained:
        report = {
            "train_rows": len(self.problem.train),
            "held_out_rows": len(self.problem.held_out),
            "tokens_extracted": self.problem.corpus.tokens_computed,
            "parameters": sum(array.size for array in weights.values()),
            "learning_rate": start.learning_rate,
            "epochs": len(stopping.history),
            "best_epoch": stopping.best_epoch,
            "stopped": stopping.reason,
        }
        return Trained(start.run, start.head._replace(weights=weights).head(), stopping.history, report, seconds)

    @cached_property
    def _labels(self) -> Labels:
        train = self.problem.train
        weights = (train.weights * self.planner.steps_per_epoch / train.weights.sum()).astype(np.float32)
        room = round_up(len(train), steps=8)
        columns = (np.resize(column, (room, *column.shape[1:])) for column in (train.targets, weights))
        return Labels(*replicate(list(columns), global_mesh()))

    def _program_key(self, start: Start) -> tuple[object, ...]:
        shapes = jax.tree.map(np.shape, start.head[1:])
        return start.head.structure, shapes, start.usual_rate, id(self.neighbours(start))

    def _fingerprint(self, starts: list[Start], stepper: Stepper) -> str:
        settings = (replace(self.training, optimizer=None), optimizer_formula(self.training, starts[0].head.weights))
        return self.problem.fingerprint(__version__, [start.run for start in starts], stepper.width, settings)


def checked_metric(training: Training, metrics: Sequence[str]) -> Training:
    """With "score" spelled out."""
    check_choice("metric", training.metric, ("loss", "score", *metrics))
    return replace(training, metric=metrics[0]) if training.metric == "score" else training
