"""The pure training step: a scan over steps, within a map over runs, on models that are split into plain arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, Shaped, UInt32

from glot_jax.backbones.cutting import positions_in_texts
from glot_jax.devices import constrain
from glot_jax.hosts import Tree
from glot_jax.model import TRAINABLE, Model, is_frozen, is_of_adapter, variable_name
from glot_jax.monitors.loss import Watch
from glot_jax.poolers.base import Batch
from glot_jax.states.dataset import StateTable, gather_batch, take_rows
from glot_jax.states.plans import EXAMPLE, Layout
from glot_jax.tasks.base import Task
from glot_jax.training.config import Optimizer
from glot_jax.training.placement import Arrays, agreed, constrain_gradients, constrain_runs, gather_factors, place_runs


@dataclass(frozen=True)
class Structure:
    """A model without its arrays. They pass in and out of `jit` as dictionaries, which is far quicker than a module."""

    graph: Any
    paths: tuple[tuple[Any, ...], ...]
    # The arrays that are random keys. NumPy cannot hold those, so they travel as their words.
    keys: tuple[str, ...]

    def filled(self, arrays: Arrays) -> Model:
        arrays = arrays | {name: jax.random.wrap_key_data(arrays[name]) for name in self.keys}
        return nnx.merge(self.graph, nnx.from_flat_state([(path, arrays[variable_name(path)]) for path in self.paths]))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.paths)


class SplitModel(NamedTuple):
    structure: Structure
    weights: Arrays
    # Found before training, for each run.
    untrained: Arrays
    # The backbone's, which all runs share. It is empty where stored states stand in for it.
    frozen: Arrays

    def model(self) -> Model:
        """An adapter stays on the host, since it may not fit one device."""
        arrays = self.weights | self.untrained
        of_head = {name: array for name, array in arrays.items() if not is_of_adapter(name)}
        return self.structure.filled(arrays | jax.device_put(of_head) | self.frozen)


def split_model(model: Model) -> SplitModel:
    graph, *states = nnx.split(model, TRAINABLE, nnx.Not(is_frozen), ...)
    by_path = [dict(nnx.to_flat_state(nnx.as_pure(state))) for state in states]
    weights, untrained, frozen = ({variable_name(path): array for path, array in own.items()} for own in by_path)
    keys = {name: jax.random.key_data(array) for name, array in untrained.items() if _is_key(array)}
    paths = tuple(path for own in by_path for path in own)
    return SplitModel(
        structure=Structure(graph, paths, tuple(keys)), weights=weights, untrained=untrained | keys, frozen=frozen
    )


def _is_key(array: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(array), jax.dtypes.prng_key)


def stack_runs(runs: Sequence[Tree], mesh: Mesh | None) -> Tree:
    return place_runs(agreed(jax.tree.map(lambda *arrays: np.stack(arrays), *runs)), mesh)


def one_run(stacked: Tree, run: int) -> Tree:
    """A copy on the host, which no later step overwrites."""
    return jax.tree.map(lambda array: np.array(np.asarray(array)[run]), stacked)


def for_each_run(work: Callable[..., Any], mesh: Mesh | None, *stacked: ArrayLike | Any) -> Any:
    """Under `jit`: maps `work` over the runs. Every device gets all of the results, but for an adapter's."""
    if len(jax.tree.leaves(stacked)[0]) == 1:  # So that a lone fit also takes a pooler that `vmap` cannot.
        results = jax.tree.map(lambda x: x[None], work(*jax.tree.map(lambda x: x[0], stacked)))
    else:
        results = jax.vmap(work, spmd_axis_name=None if mesh is None else "runs")(*constrain(stacked, mesh, "runs"))
    return constrain_runs(results, mesh)


# Step t enters the running average with weight (1 + this) / (t + this), so it spans about the last quarter of a run
# of any length (polynomial-decay averaging, Shamir and Zhang, 2013).
_AVERAGING_POWER = 3


class Program(NamedTuple):
    """All that the compiled step is specialised on, besides shapes."""

    structure: Structure
    task: Task
    optimizer: Optimizer
    texts_each: int
    mesh: Mesh | None
    watch: Watch | None = None


class TrainState(NamedTuple):
    """What a step changes. Like `RunConstants`, each array has a leading axis of runs."""

    weights: Arrays
    # Empty unless it is asked for.
    average: Arrays
    optimizer: Any
    steps: Int[Array, " runs"]


class RunConstants(NamedTuple):
    untrained: Arrays
    key: UInt32[Array, "runs words"]
    # Times the optimizer's updates.
    rate: Float[Array, " runs"]
    weight_decay: Float[Array, " runs"]


class Labels(NamedTuple):
    targets: Shaped[ArrayLike, "targets ..."]
    # A usual batch's weights sum to 1.
    weights: Float[ArrayLike, " examples"]
    # Where each example's targets start, if there is one for each token.
    token_starts: Int[ArrayLike, " examples"] | None = None


@partial(jax.jit, static_argnames=("optimizer", "mesh"))
def start_optimizer(optimizer: Optimizer, mesh: Mesh | None, weights: Arrays) -> Any:
    return for_each_run(optimizer.build(0.0).init, mesh, weights)


@partial(jax.jit, static_argnames=("program", "layout"), donate_argnames="state")
def train_steps(
    program: Program,
    layout: Layout,
    state: TrainState,
    constants: RunConstants,
    frozen: Arrays,
    table: StateTable,
    labels: Labels,
    indices: Int[Array, "steps runs 3 slots"],
) -> tuple[TrainState, Float[Array, "runs steps"]]:
    """The state after a plan's steps, which takes over the last one's memory, and each step's loss."""

    def one_run(state: TrainState, constants: RunConstants, steps: Array) -> tuple[TrainState, Array]:
        return jax.lax.scan(partial(_step, program, layout, constants, frozen, table, labels), state, steps)

    return for_each_run(one_run, program.mesh, state, constants, indices.swapaxes(0, 1))


def _step(
    program: Program,
    layout: Layout,
    constants: RunConstants,
    frozen: Arrays,
    table: StateTable,
    labels: Labels,
    state: TrainState,
    step: Int[Array, "3 slots"],
) -> tuple[TrainState, Float[Array, ""]]:
    examples = step[EXAMPLE, :: program.texts_each]

    def batch_loss(weights: Arrays) -> Array:
        model = program.structure.filled(gather_factors(weights, program.mesh) | constants.untrained | frozen)
        key = jax.random.fold_in(jax.random.wrap_key_data(constants.key), state.steps)
        batch = gather_batch(table, layout, step, program.mesh)
        example_weights = take_rows(labels.weights, examples)
        if program.watch is not None:
            targets = take_rows(labels.targets, examples)
            return jnp.sum(example_weights * program.watch.losses(model, batch, targets, key))
        return jnp.sum(example_weights * _losses(program.task, model(batch, key=key), batch, labels, examples))

    def learn() -> tuple[TrainState, Array]:
        loss, gradients = jax.value_and_grad(batch_loss)(state.weights)
        if not state.weights:
            return state, loss
        gradients = constrain_gradients(gradients, program.mesh)
        optimizer = program.optimizer.build(constants.weight_decay)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.weights)
        weights = optax.apply_updates(state.weights, jax.tree.map(lambda update: constants.rate * update, updates))
        if program.watch is not None:
            weights = program.watch.constrained(weights)
        steps = state.steps + 1
        newest_share = (1 + _AVERAGING_POWER) / (steps + _AVERAGING_POWER)
        average = optax.incremental_update(weights, state.average, newest_share) if state.average else {}
        stepped = TrainState(weights=weights, average=average, optimizer=optimizer_state, steps=steps)
        return jax.tree.map(lambda new, old: new.astype(old.dtype), stepped, state), loss

    # An empty step fills up a call, or belongs to a run that has stopped.
    return jax.lax.cond((examples >= 0).any(), learn, lambda: (state, jnp.zeros(())))


def _losses(
    task: Task, outputs: Array, batch: Batch, labels: Labels, examples: Int[Array, " examples"]
) -> Float[Array, " examples"]:
    if labels.token_starts is None:
        return task.losses(outputs, take_rows(labels.targets, examples))
    losses, first = jnp.zeros(len(examples)), 0
    for block in batch.blocks:
        segments = jnp.asarray(block.segments)
        sources = take_rows(labels.token_starts, examples)[segments] + positions_in_texts(segments)
        targets = take_rows(labels.targets, jnp.where(segments < 0, -1, sources))
        by_token = task.token_losses(outputs[first : first + segments.size].reshape(*segments.shape, -1), targets)
        losses += jax.ops.segment_sum(by_token.ravel(), segments.ravel(), len(examples))
        first += segments.size
    return losses
