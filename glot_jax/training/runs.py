"""The runs that train side by side on one fold: their state on the device, and an epoch of them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from glot_jax.backbones.packing import Shape, round_up
from glot_jax.devices import constrain, global_mesh, replicate
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.monitors.loss import watch_of
from glot_jax.poolers.glot import GraphPooler
from glot_jax.progress import progress_bar
from glot_jax.states.dataset import Dataset, Fold, StateTable, gather_block, keep_graph, locate_tokens
from glot_jax.states.plans import STEPS_PER_CALL
from glot_jax.training.config import Optimizer, Training, optimizer_formula
from glot_jax.training.evaluate import Pass
from glot_jax.training.initialise import InitialModel, own_formula
from glot_jax.training.placement import place_frozen, training_mesh
from glot_jax.training.step import (
    Labels,
    Program,
    RunConstants,
    SplitModel,
    TrainState,
    stack_runs,
    start_optimizer,
    train_steps,
)
from glot_jax.training.stopping import RunLimits
from glot_jax.version import __version__

# In shorter rows, building a token graph costs a step less than reading one back.
_SHORTEST_ROW_TO_KEEP_GRAPHS = 256


class Runs:
    """One fold's, on the device. Their number is rounded up to what the mesh divides, with idle copies."""

    def __init__(
        self, starts: Sequence[InitialModel], dataset: Dataset, fold: Fold, training: Training, progress: bool | None
    ) -> None:
        self.starts, self.dataset, self.fold, self.training = starts, dataset, fold, training
        self.planner, self._progress = dataset.planner_for(fold), progress
        self.mesh = training_mesh(starts[0].model.frozen, len(starts))
        groups = 1 if self.mesh is None else self.mesh.shape["runs"]
        self._padded = [*starts, *[starts[0]] * (-len(starts) % groups)]
        optimizer = Optimizer.of(training, starts[0].usual_rate, starts[0].adapting)
        self._program = Program(
            structure=starts[0].model.structure,
            task=dataset.task,
            optimizer=optimizer,
            texts_each=fold.train.texts.shape[1],
            mesh=self.mesh,
            watch=watch_of(training.watch, starts[0].candidate.config, dataset.corpus.reader.backbone, dataset.task),
        )

        first_weights = [start.model.weights for start in self._padded]
        weights = stack_runs(first_weights, self.mesh)
        average = {} if training.average_weights is False else stack_runs(first_weights, self.mesh)
        optimizer_state = start_optimizer(optimizer, self.mesh, weights) if weights else ()
        self.state = TrainState(
            weights=weights, average=average, optimizer=optimizer_state, steps=self._for_each(0, np.int32)
        )
        self._frozen = place_frozen(starts[0].model.frozen, self.mesh)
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
        dataset, train, planner = self.dataset, self.fold.train, self.planner
        weights = (train.weights * planner.steps_per_epoch / train.weights.sum()).astype(np.float32)
        targets = dataset.task.numeric_targets(train.targets)
        if targets.dtype == np.float64:
            targets = targets.astype(np.float32)
        # The same for every fold, so that they share a program.
        room = target_room = round_up(len(dataset.usable), steps=8)
        starts = None
        if dataset.task.answers_tokens:
            lengths = dataset.lengths(train)
            starts = np.resize(np.cumsum(lengths, dtype=np.int32) - lengths, room)
            target_room = round_up(dataset.output_rows(dataset.usable), steps=8)
        labels = Labels(
            targets=np.resize(targets, (target_room, *targets.shape[1:])),
            weights=np.resize(weights, room),
            token_starts=starts,
        )
        return replicate(labels, global_mesh())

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
