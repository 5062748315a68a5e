"""The one training loop, for frozen heads and adapted backbones alike. Runs that share a program go side by side."""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from glot_jax.backbones.packing import Shape, round_up
from glot_jax.devices import constrain, global_mesh, json_from_first_host, make_room_to_compile, replicate
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.model import Model
from glot_jax.poolers.glot import GraphPooler
from glot_jax.progress import note, progress_bar
from glot_jax.states.dataset import Dataset, Fold, StateTable, gather_block, held_out_rows, keep_graph, locate_tokens
from glot_jax.states.plans import STEPS_PER_CALL
from glot_jax.tasks.base import slots_per_output
from glot_jax.training.checkpoints import DivergedError, open_checkpoints
from glot_jax.training.config import Optimizer, Training, optimizer_formula, with_adapting_defaults
from glot_jax.training.evaluate import Pass, score
from glot_jax.training.initialise import Candidate, InitialModel, initialise, own_formula
from glot_jax.training.step import (
    Arrays,
    Labels,
    Program,
    RunConstants,
    SplitModel,
    TrainState,
    one_run,
    stack_runs,
    start_optimizer,
    train_steps,
)
from glot_jax.training.stopping import Figures, History, RunLimits, Stopping, rank
from glot_jax.version import __version__

Callback = Callable[[dict[str, Any]], object]

# In shorter rows, building a token graph costs a step less than reading one back.
_SHORTEST_ROW_TO_KEEP_GRAPHS = 256
# The held-out outputs of this many epochs are kept, to correct the estimate for the choice among them. Where there are
# more outputs than this, there are so many rows that the choice flatters nothing.
_EPOCHS_KEPT, _MOST_OUTPUTS = 3, 1_000_000


class Trained(NamedTuple):
    candidate: Candidate
    # The first fold's, with the weights of the best epoch.
    model: Model
    # Out of fold, of the best few epochs, with the best first. None where no rows are held out.
    outputs: Float[np.ndarray, "epochs rows width"] | None
    history: History
    best_epoch: int
    stopped: str
    learning_rate: float
    parameters: int
    # Its share of the time of the runs that trained side by side.
    seconds: float


def train(
    candidates: Sequence[Candidate],
    dataset: Dataset,
    folds: Sequence[Fold],
    training: Training,
    limits: RunLimits = RunLimits(),
    *,
    checkpoints: Path | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
) -> Iterator[Trained]:
    """Candidates that read the same states and adapt alike: in order, and each as it would train alone.

    A candidate trains once for each fold. Those runs keep in step, and their pooled outputs choose the one epoch.
    """
    adapts = candidates[0].config.adapt is not None
    training = with_adapting_defaults(training, len(folds[0].train)) if adapts else training
    width = 1 if adapts else runs_at_once()
    for first in range(0, len(candidates), width):
        make_room_to_compile()
        by_candidate = [
            [initialise(candidate, dataset, fold, training) for fold in folds]
            for candidate in candidates[first : first + width]
        ]
        for _, alike in groupby(by_candidate, lambda starts: _program_key(starts[0])):
            by_fold = zip(zip(*alike, strict=True), folds, strict=True)
            runs = [Runs(starts, dataset, fold, training, progress) for starts, fold in by_fold]
            yield from _side_by_side(runs, limits, checkpoints, callback)


def runs_at_once() -> int:
    """A small head leaves most of an accelerator idle. A CPU gains nothing, and would keep stepping finished runs."""
    return jax.device_count() * (1 if jax.default_backend() == "cpu" else 8)


def _program_key(start: InitialModel) -> tuple[object, ...]:
    return start.model.structure, jax.tree.map(np.shape, start.model[1:]), start.usual_rate


class _Best(NamedTuple):
    """What is kept of one candidate. Orbax takes no empty array, so with no held-out rows `outputs` is None."""

    weights: Arrays
    outputs: Float[np.ndarray, "epochs rows width"] | None


def _side_by_side(
    by_fold: list["Runs"], limits: RunLimits, folder: Path | None, callback: Callback | None
) -> list[Trained]:
    began, first = time.perf_counter(), by_fold[0]
    starts, folds = first.starts, [runs.fold for runs in by_fold]
    best = [_Best(jax.device_get(start.model.weights), _room_for_outputs(start, first, folds)) for start in starts]
    # With no weights there is nothing to learn beyond the calibration, and one epoch scores that.
    training = first.training if best[0].weights else replace(first.training, max_epochs=1)
    histories: list[History] = [[] for _ in starts]
    with open_checkpoints(folder, lambda: first.fingerprint(folds, limits)) as checkpoints:
        if finished := checkpoints.finished(best):
            best, histories, seconds = finished
        elif restored := checkpoints.restore(([runs.state for runs in by_fold], best)):
            (states, best), histories = restored
            for runs, state in zip(by_fold, states, strict=True):
                runs.state = replicate(state, runs.mesh)
        stoppings = [Stopping(training, first.planner.steps_per_epoch, limits, own) for own in histories]
        histories = [stopping.history for stopping in stoppings]
        while not all(stopping.reason for stopping in stoppings):
            _train_and_score(by_fold, stoppings, best, callback)
            if not all(stopping.reason for stopping in stoppings) and checkpoints.is_due():
                checkpoints.save(([runs.state for runs in by_fold], best), histories)
        if not finished:
            seconds = (time.perf_counter() - began) / len(starts)
            checkpoints.finish(best, histories, seconds)

    return [
        Trained(
            candidate=start.candidate,
            model=start.model._replace(weights=weights).model(),
            outputs=None if outputs is None else outputs[: len(stopping.history)],
            history=stopping.history,
            best_epoch=stopping.best_epoch,
            stopped=str(stopping.reason) if weights else "converged",
            learning_rate=start.learning_rate,
            parameters=sum(array.size for array in weights.values()),
            seconds=seconds,
        )
        for start, stopping, (weights, outputs) in zip(starts, stoppings, best, strict=True)
    ]


def _room_for_outputs(start: InitialModel, runs: "Runs", folds: Sequence[Fold]) -> np.ndarray | None:
    rows = held_out_rows(folds).texts.size // slots_per_output(runs.dataset.task.pairs)
    if not rows:
        return None
    epochs = _EPOCHS_KEPT if rows * start.output_width <= _MOST_OUTPUTS else 1
    return np.zeros((epochs, rows, start.output_width), np.float32)


def _train_and_score(
    by_fold: list["Runs"], stoppings: list[Stopping], best: list[_Best], callback: Callback | None
) -> None:
    """One epoch of the runs that have not stopped. It adds to their `stoppings`, and updates their `best`."""
    first, number = by_fold[0], 1 + max(len(stopping.history) for stopping in stoppings)
    running = [run for run, stopping in enumerate(stoppings) if not stopping.reason]
    launched = []
    for runs in by_fold:
        runs.scale_rates([stopping.rate_factor for stopping in stoppings])
        launched.append((runs.epoch(number, running), runs.launch_held_out()))
    results, weights = jax.device_get((launched, first.scored.weights))

    train_losses, outputs = [], []
    for runs, (losses, batches) in zip(by_fold, results, strict=True):
        train_losses.append(np.concatenate(losses, axis=1).sum(1, dtype=np.float64) / runs.planner.steps_per_epoch)
        if batches:
            outputs.append(runs.held_out.in_order(batches))
    held_out = held_out_rows([runs.fold for runs in by_fold])

    for run in running:
        stopping, kept = stoppings[run], best[run].outputs
        figures: Figures = json_from_first_host({"train_loss": float(np.mean(train_losses, axis=0)[run])})
        if not math.isfinite(figures["train_loss"]) or not all(np.isfinite(own[run]).all() for own in outputs):
            raise DivergedError(f"the loss is not finite in epoch {number}; try a lower learning rate")
        if kept is not None:
            pooled = np.concatenate([own[run] for own in outputs])
            figures |= score(first.dataset.task, pooled, held_out, first.training.calibrate).figures
            metric = first.training.metric
            place = sum(rank(earlier, metric) >= rank(figures, metric) for earlier in stopping.history)
            kept = np.insert(kept, min(place, len(kept)), pooled, axis=0)[:-1]
        stopping.add(figures)
        best[run] = _Best(one_run(weights, run) if stopping.best_epoch == number else best[run].weights, kept)

        name = first.starts[run].candidate.title
        loss = f"held-out loss {figures['loss']:.4g}" if outputs else f"training loss {figures['train_loss']:.4g}"
        note(f"Epoch {number} of at most {stopping.most_epochs}, for {name}: {loss}")
        if callback is not None:
            callback({"candidate": name, "epoch": number, **figures})


class Runs:
    """One fold's, on the device. Their number is rounded up to what the mesh divides, with idle copies."""

    def __init__(
        self, starts: Sequence[InitialModel], dataset: Dataset, fold: Fold, training: Training, progress: bool | None
    ) -> None:
        self.starts, self.dataset, self.fold, self.training = starts, dataset, fold, training
        self.planner, self._progress = dataset.planner_for(fold), progress
        self.mesh = global_mesh(len(starts))
        groups = 1 if self.mesh is None else self.mesh.shape["runs"]
        self._padded = [*starts, *[starts[0]] * (-len(starts) % groups)]
        optimizer = Optimizer.of(training, starts[0].usual_rate, starts[0].adapting)
        self._program = Program(
            structure=starts[0].model.structure,
            task=dataset.task,
            optimizer=optimizer,
            texts_each=fold.train.texts.shape[1],
            mesh=self.mesh,
        )

        first_weights = [start.model.weights for start in self._padded]
        weights = stack_runs(first_weights, self.mesh)
        average = {} if training.average_weights is False else stack_runs(first_weights, self.mesh)
        optimizer_state = start_optimizer(optimizer, self.mesh, weights) if weights else ()
        self.state = TrainState(
            weights=weights, average=average, optimizer=optimizer_state, steps=self._for_each(0, np.int32)
        )
        self._frozen = replicate(starts[0].model.frozen, self.mesh)
        self._rate_factors = [1.0] * len(starts)
        keys = [jax.random.key_data(jax.random.key(start.candidate.seed)) for start in self._padded]
        self._constants = RunConstants(
            untrained=stack_runs([start.model.untrained for start in self._padded], self.mesh),
            key=stack_runs(keys, self.mesh),
            rate=self._rates(),
            weight_decay=self._for_each(training.weight_decay),
        )

    def epoch(self, number: int, running: Sequence[int] = (0,)) -> list[Float[Array, "runs steps"]]:
        """Launches one pass over the training examples for each of these runs. Gives each call's losses."""
        dataset = self.dataset
        seeds = [start.candidate.seed if run in running else None for run, start in enumerate(self._padded)]
        plans = self.planner.epoch(seeds, number, dataset.steps_per_call(len(seeds)))
        losses: list[Array] = []
        # An epoch of one call is over before a bar could move.
        shown = len(plans) > 1 and self._progress
        with progress_bar(
            f"Epoch {number}", sum(len(plan.indices) for plan in plans), shown, transient=True
        ) as advance:
            for layout, indices, table in dataset.feed(plans):
                table = replace(table, neighbours=self.neighbours)
                self.state, own_losses = train_steps(
                    self._program, layout, self.state, self._constants, self._frozen, table, self._labels, indices
                )
                # Waiting for the call before keeps the host one ahead of the device, and no more.
                for earlier in losses[-1:]:
                    if earlier.shape[1] >= STEPS_PER_CALL or not dataset.is_resident:
                        jax.block_until_ready(earlier)
                    advance(earlier.shape[1])
                losses.append(own_losses)
        return losses

    def launch_held_out(self) -> list[Float[Array, "runs rows width"]]:
        """Each batch's outputs."""
        if not len(self.fold.held_out):
            return []
        return [outputs for _, outputs in self.held_out.launch(self.scored, self.mesh)]

    def scale_rates(self, factors: list[float]) -> None:
        if factors != self._rate_factors:
            self._rate_factors = factors
            self._constants = self._constants._replace(rate=self._rates())

    @property
    def scored(self) -> SplitModel:
        """With the weights that are scored, and kept if they are the best."""
        weights = self.state.average or self.state.weights
        return SplitModel(self._program.structure, weights, self._constants.untrained, self._frozen)

    @cached_property
    def held_out(self) -> Pass:
        return Pass(self.dataset, self.fold.held_out)

    @cached_property
    def neighbours(self) -> Array | None:
        """The token graphs of texts of up to 512 tokens, where no weight changes them and building them once pays."""
        dataset, model = self.dataset, self.starts[0].model.model()
        pooler = model.head.pooler.part_with_fixed_graph()
        if pooler is None or model.adapter is not None or not dataset.is_resident:
            return None
        if not _SHORTEST_ROW_TO_KEEP_GRAPHS <= dataset.planner.usual[0].length <= DENSE_LIMIT:
            return None

        mesh, lengths = global_mesh(), dataset.corpus.lengths
        positions = round_up(lengths.max(initial=1, where=lengths <= DENSE_LIMIT), steps=2)
        neighbours, pooler = replicate((np.zeros((len(dataset.table.states[0]), positions), bool), pooler), mesh)
        for plan in dataset.planner.one_pass(self.fold.train.texts):
            ((layout, indices, table),) = dataset.feed([plan])
            neighbours = _add_graphs(layout[0], mesh, neighbours, pooler, table, indices)
        return neighbours

    def fingerprint(self, folds: Sequence[Fold], limits: RunLimits) -> str:
        settings = (
            replace(self.training, optimizer=None),
            optimizer_formula(self.training, self.starts[0].model.weights),
        )
        described = [(start.candidate.settings, own_formula(start, self.dataset, self.fold)) for start in self.starts]
        # A function's text holds its address, which another process does not share.
        candidates = re.sub(" at 0x[0-9a-f]+", "", str(described))
        return self.dataset.fingerprint(
            folds, __version__, self.planner.usual, candidates, len(self._padded), settings, limits
        )

    @cached_property
    def _labels(self) -> Labels:
        train, planner = self.fold.train, self.planner
        weights = (train.weights * planner.steps_per_epoch / train.weights.sum()).astype(np.float32)
        targets = train.targets.astype(np.float32) if train.targets.dtype == np.float64 else train.targets
        room = round_up(len(self.dataset.usable), steps=8)
        columns = [np.resize(column, (room, *column.shape[1:])) for column in (targets, weights)]
        return Labels(*replicate(columns, global_mesh()))

    def _rates(self) -> Float[Array, " runs"]:
        rates = np.array([start.learning_rate for start in self._padded])
        rates[: len(self.starts)] *= self._rate_factors
        return self._for_each(rates / self._program.optimizer.rate)

    def _for_each(self, values: Any, dtype: type = np.float32) -> Array:
        return replicate(np.full(len(self._padded), values, dtype), self.mesh)


@partial(jax.jit, static_argnames=("shape", "mesh"), donate_argnames="neighbours")
def _add_graphs(
    shape: Shape, mesh: Mesh | None, neighbours: Array, pooler: GraphPooler, table: StateTable, indices: Array
) -> Array:
    tokens = locate_tokens(table, shape, indices[0, 0], mesh)
    mask = pooler.token_graph(*gather_block(table, tokens)[:2], indices.shape[-1]).mask()
    return constrain(keep_graph(neighbours, mask, tokens), mesh)
