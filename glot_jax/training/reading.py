"""Runs heads over stored examples without training them: for their vectors, their outputs and their scores."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Shaped

from glot_jax.devices.meshes import constrain, global_mesh, replicate
from glot_jax.devices.overlap import one_ahead
from glot_jax.features.batches import Batch
from glot_jax.features.plans import ENTRY, EXAMPLE, Layout, Planner
from glot_jax.features.sources import Feed, ResidentSource, Source
from glot_jax.features.tables import StateTable, gather_batch
from glot_jax.heads.head import Head
from glot_jax.tasks.base import Task
from glot_jax.training.problem import Examples
from glot_jax.training.scoring import JUDGED_TOGETHER
from glot_jax.training.stacking import Arrays, Structure, for_each_run, split_head, stack_runs


class Judged(NamedTuple):
    losses: Float[np.ndarray, "runs examples"]
    answers: Shaped[np.ndarray, "runs examples"]


class Reading:
    """One fixed pass over some examples, in the layouts of training."""

    def __init__(self, source: Source, planner: Planner, task: Task, examples: Examples) -> None:
        self.examples = examples
        self._source = source
        self._task = task
        self._plans = planner.one_pass(examples.texts)
        self._steps = np.concatenate([plan.indices[:, 0] for plan in self._plans])
        self._numbers = self._steps[:, EXAMPLE, :: examples.texts.shape[1]]
        self._batches_judged = math.ceil(JUDGED_TOGETHER / planner.batch_size)

    def launch(self, structure: Structure, weights: Arrays, untrained: Arrays, mesh: Mesh | None) -> list[Judged]:
        """Starts judging stacked heads, and waits for nothing. `collect` takes the result, once it is fetched."""
        outputs = (outputs for _, outputs in self._forward(structure, weights, untrained, mesh))
        groups = ((list(islice(outputs, self._batches_judged)), targets) for targets in self._targets)
        return [_judge(self._task, mesh, *group) for group in groups]

    def collect(self, groups: list[Judged]) -> Judged:
        """In the examples' order."""
        numbers = self._numbers.ravel()
        order = np.argsort(numbers)[np.count_nonzero(numbers < 0) :]
        return Judged(*(np.concatenate(column, axis=1)[:, order] for column in zip(*groups, strict=True)))

    def vectors(self, head: Head) -> Float[np.ndarray, "texts width"]:
        return self._in_order([np.asarray(vectors)[0] for vectors, _ in self._forward_one(head)])

    def outputs(self, head: Head) -> Float[np.ndarray, "rows outputs"]:
        return self._in_order([np.asarray(outputs)[0] for _, outputs in self._forward_one(head)])

    def losses(self, head: Head) -> Float[np.ndarray, " examples"]:
        return self.collect(jax.device_get(self.launch(*_alone(head)))).losses[0]

    def batches(self, head: Head) -> list[Batch]:
        """What the head's pooler reads, on the host. Empty slots have no layer means."""
        mesh = global_mesh()
        placed = replicate(head, mesh)
        launches = (_read(layout, mesh, placed, table, indices) for layout, indices, table in self._feeds())
        batches = []
        for batch, entries in zip(map(jax.device_get, launches), self._steps[:, ENTRY], strict=True):
            batches.append(
                batch._replace(layer_means=None if batch.layer_means is None else batch.layer_means[entries >= 0])
            )
        return batches

    def pooler_report(self, head: Head) -> dict[str, float]:
        totals: defaultdict[str, float] = defaultdict(float)
        mesh = global_mesh()
        placed = replicate(head, mesh)
        launches = (_tally(layout, mesh, placed, table, indices) for layout, indices, table in self._feeds() if layout)
        for tallies in one_ahead(launches):
            for tally in jax.device_get(tallies):
                for name, count in tally.items():
                    totals[name] += float(count)
        return head.pooler.report(totals)

    def _forward_one(self, head: Head) -> Iterator[tuple[Array, Array]]:
        return one_ahead(self._forward(*_alone(head)))

    def _forward(
        self, structure: Structure, weights: Arrays, untrained: Arrays, mesh: Mesh | None
    ) -> Iterator[tuple[Array, Array]]:
        for layout, indices, table in self._feeds():
            yield _forward(structure, layout, mesh, weights, untrained, table, indices)

    def _in_order(self, batches: list[np.ndarray]) -> np.ndarray:
        """Each batch has a row for each slot, or for each example."""
        rows = np.concatenate(batches)
        stride = self._steps[:, ENTRY].size // len(rows)
        numbers, entries = (self._steps[:, kind].ravel()[::stride] for kind in (EXAMPLE, ENTRY))
        order = np.argsort(numbers, kind="stable")
        return rows[order[entries[order] >= 0]]

    def _feeds(self) -> Iterable[Feed]:
        return self._resident_feeds if isinstance(self._source, ResidentSource) else self._source.feed(self._plans)

    @cached_property
    def _resident_feeds(self) -> list[Feed]:
        return [feed for plan in self._plans for feed in self._source.feed([plan])]

    @cached_property
    def _targets(self) -> list[Array]:
        targets = self.examples.targets
        with_empty = np.concatenate([targets, np.zeros_like(targets[:1])])  # For example −1.
        starts = range(0, len(self._numbers), self._batches_judged)
        groups = (self._numbers[first : first + self._batches_judged].ravel() for first in starts)
        return [replicate(with_empty[numbers], global_mesh()) for numbers in groups]


def _alone(head: Head) -> tuple[Structure, Arrays, Arrays, Mesh | None]:
    structure, *arrays = split_head(head)
    weights, untrained = stack_runs([arrays], global_mesh())
    return structure, weights, untrained, global_mesh()


@partial(jax.jit, static_argnames=("structure", "layout", "mesh"))
def _forward(
    structure: Structure,
    layout: Layout,
    mesh: Mesh | None,
    weights: Arrays,
    untrained: Arrays,
    table: StateTable,
    indices: Array,
) -> tuple[Array, Array]:
    batch = gather_batch(table, layout, indices[0, 0], mesh)

    def one_run(weights: Arrays, untrained: Arrays) -> tuple[Array, Array]:
        head = structure.filled(weights, untrained)
        vectors = head.pool(batch, indices.shape[-1])
        return vectors, head(vectors)

    return for_each_run(one_run, mesh, weights, untrained)


@partial(jax.jit, static_argnames=("task", "mesh"))
def _judge(task: Task, mesh: Mesh | None, batches: list[Array], targets: Array) -> tuple[Array, Array]:
    def one_run(outputs: Array) -> tuple[Array, Array]:
        return task.losses(outputs, targets), task.answers(outputs, targets)

    return for_each_run(one_run, mesh, jnp.concatenate(batches, axis=1))


@partial(jax.jit, static_argnames=("layout", "mesh"))
def _read(layout: Layout, mesh: Mesh | None, head: Head, table: StateTable, indices: Array) -> Batch:
    return constrain(head.read(gather_batch(table, layout, indices[0, 0], mesh), indices.shape[-1]), mesh)


@partial(jax.jit, static_argnames=("layout", "mesh"))
def _tally(layout: Layout, mesh: Mesh | None, head: Head, table: StateTable, indices: Array) -> list[dict]:
    blocks = _read(layout, mesh, head, table, indices).blocks
    return constrain([head.pooler.tally(*block) for block in blocks], mesh)
