"""Runs models over stored examples without training them, and scores their outputs on the host."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from glot_jax.backbones.packing import consecutive
from glot_jax.devices import constrain, copies, one_ahead
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.hosts import json_from_first_host
from glot_jax.model import Model, as_batch
from glot_jax.poolers.base import Batch
from glot_jax.states.dataset import Dataset, Examples, Feed, StateTable, gather_batch
from glot_jax.states.plans import ENTRY, EXAMPLE, PLACE, Layout
from glot_jax.tasks.base import Outputs, Task
from glot_jax.tasks.calibration import Calibration
from glot_jax.tasks.embedding import SCORED_TOGETHER
from glot_jax.training.placement import Arrays, place_frozen, training_mesh
from glot_jax.training.step import SplitModel, Structure, for_each_run, split_model, stack_runs
from glot_jax.training.stopping import Figures


class Pass:
    """One fixed pass over some examples, in the layouts of training."""

    def __init__(self, dataset: Dataset, examples: Examples) -> None:
        self._dataset = dataset
        self._examples = examples
        self._plans = dataset.planner.one_pass(examples.texts)
        self._steps = np.concatenate([plan.indices[:, 0] for plan in self._plans])

    def launch(self, runs: SplitModel, mesh: Mesh | None) -> Iterator[tuple[Array, Array]]:
        """Each batch's features and outputs, for stacked runs. It waits for nothing."""
        for layout, indices, table in self._feeds():
            yield _forward(runs.structure, layout, mesh, runs.weights, runs.untrained, runs.frozen, table, indices)

    def in_order(self, batches: list[Any], mesh: Mesh | None) -> Float[np.ndarray, "runs rows width"]:
        """As the examples are, with zeros where one has fewer texts than the others. `mesh` is that of the launch."""
        if self._dataset.task.answers_tokens:
            return np.concatenate(batches, axis=1)[:, self._token_places(mesh)]
        texts = self._examples.texts
        numbers = self._steps[:, EXAMPLE, :: texts.shape[1]].ravel()
        rows = np.concatenate(batches, axis=1)
        by_example = rows.reshape(len(rows), len(numbers), -1, rows.shape[2])[:, np.argsort(numbers)[-len(texts) :]]
        is_there = texts[:, : by_example.shape[2]] >= 0
        return np.where(is_there[None, :, :, None], by_example, 0).reshape(len(rows), -1, rows.shape[2])

    def features(self, model: Model) -> Float[np.ndarray, "slots features"]:
        runs, mesh = _as_one_run(model)
        return self.in_order([np.asarray(features) for features, _ in one_ahead(self.launch(runs, mesh))], mesh)[0]

    def outputs(self, model: Model) -> Outputs:
        runs, mesh = _as_one_run(model)
        return self.in_order([np.asarray(outputs) for _, outputs in one_ahead(self.launch(runs, mesh))], mesh)[0]

    def states(self, model: Model) -> Iterator[tuple[Batch, np.ndarray]]:
        """What the model's pooler reads, on the host; and which of each batch's slots hold a text."""
        (structure, *arrays), mesh = _as_one_run(model)
        launches = (_states(structure, layout, mesh, *arrays, table, steps) for layout, steps, table in self._feeds())
        return zip(map(jax.device_get, launches), self._steps[:, ENTRY] >= 0, strict=True)

    def _token_places(self, mesh: Mesh | None) -> Int[np.ndarray, " tokens"]:
        """Where the examples' tokens lie, once the rows of every batch's blocks are laid end to end."""
        lengths = self._dataset.lengths(self._examples)
        starts, block_start = np.zeros(len(lengths), int), 0
        for plan, step in zip(self._plans, self._steps, strict=True):
            examples, places = step[[EXAMPLE, PLACE]][:, step[EXAMPLE] >= 0]
            for shape in plan.layout:
                is_here = (lengths[examples] > DENSE_LIMIT) == (shape.length > DENSE_LIMIT)
                starts[examples[is_here]] = block_start + places[is_here]
                block_start += (shape.rows + -shape.rows % copies(mesh)) * shape.length
        return consecutive(starts, lengths)

    def _feeds(self) -> Iterable[Feed]:
        return self._resident_feeds if self._dataset.is_resident else self._dataset.feed(self._plans)

    @cached_property
    def _resident_feeds(self) -> list[Feed]:
        return [feed for plan in self._plans for feed in self._dataset.feed([plan])]


def _as_one_run(model: Model) -> tuple[SplitModel, Mesh | None]:
    """On the devices."""
    structure, weights, untrained, frozen = split_model(model)
    mesh = training_mesh(frozen)
    weights, untrained = stack_runs([[weights, untrained]], mesh)
    placed = SplitModel(structure=structure, weights=weights, untrained=untrained, frozen=place_frozen(frozen, mesh))
    return placed, mesh


@partial(jax.jit, static_argnames=("structure", "layout", "mesh"))
def _forward(
    structure: Structure,
    layout: Layout,
    mesh: Mesh | None,
    weights: Arrays,
    untrained: Arrays,
    frozen: Arrays,
    table: StateTable,
    indices: Array,
) -> tuple[Array, Array]:
    batch = gather_batch(table, layout, indices[0, 0], mesh)

    def one_run(weights: Arrays, untrained: Arrays) -> tuple[Array, Array]:
        model = structure.filled(weights | untrained | frozen)
        features = model.features(batch)
        return features, model.head(features)

    return for_each_run(one_run, mesh, weights, untrained)


@partial(jax.jit, static_argnames=("structure", "layout", "mesh"))
def _states(
    structure: Structure,
    layout: Layout,
    mesh: Mesh | None,
    weights: Arrays,
    untrained: Arrays,
    frozen: Arrays,
    table: StateTable,
    indices: Array,
) -> Batch:
    of_the_run = jax.tree.map(lambda stacked: stacked[0], weights | untrained)
    model = structure.filled(of_the_run | frozen)
    return constrain(as_batch(model.states(gather_batch(table, layout, indices[0, 0], mesh))), mesh)


class Score(NamedTuple):
    """A model's, on rows that it was not fitted on, once it is calibrated on them."""

    figures: Figures
    # Each example's, times its weight.
    losses: Float[np.ndarray, " examples"]
    decisions: np.ndarray
    calibration: Calibration


def score(task: Task, outputs: Outputs, examples: Examples, scales: bool) -> Score:
    """`scales` allows a temperature."""
    calibration, decisions = task.calibrate(outputs, examples.targets, examples.weights, scales)
    outputs = outputs / np.float32(calibration.temperature)
    cuts = np.arange(SCORED_TOGETHER, len(examples), SCORED_TOGETHER)
    output_cuts = task.output_ends(outputs, examples.targets)[cuts - 1]
    parts = map(task.losses, np.split(outputs, output_cuts), np.split(examples.targets, cuts))
    losses = examples.weights * np.concatenate(list(parts))
    loss = float(losses.sum() / max(examples.weights.sum(), 1e-12))
    # Hosts that went by their own figures, which may differ by rounding, would fall out of step.
    figures = json_from_first_host({"loss": loss, **task.metrics(decisions, examples.targets)})
    return Score(figures, losses, decisions, calibration)
