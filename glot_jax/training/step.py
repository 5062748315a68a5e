"""The pure training step: a scan over steps, within a map over runs."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Shaped, UInt32

from glot_jax.features.plans import EXAMPLE, Layout
from glot_jax.features.tables import StateTable, gather_batch, take_rows
from glot_jax.tasks.base import Task
from glot_jax.training.optimizers import Optimizer
from glot_jax.training.stacking import Arrays, Structure, for_each_run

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
    targets: Shaped[Array, "examples ..."]
    # A usual batch's weights sum to 1.
    weights: Float[Array, " examples"]


@partial(jax.jit, static_argnames=("optimizer", "mesh"))
def start_optimizer(optimizer: Optimizer, mesh: Mesh | None, weights: Arrays) -> Any:
    return for_each_run(optimizer.build(0.0).init, mesh, weights)


@partial(jax.jit, static_argnames=("program", "layout"), donate_argnames="state")
def train_steps(
    program: Program,
    layout: Layout,
    state: TrainState,
    constants: RunConstants,
    table: StateTable,
    labels: Labels,
    indices: Int[Array, "steps runs 3 slots"],
) -> tuple[TrainState, Float[Array, "runs steps"]]:
    """The state after a plan's steps, which takes over the last one's memory, and each step's loss."""

    def one_run(state: TrainState, constants: RunConstants, steps: Array) -> tuple[TrainState, Array]:
        return jax.lax.scan(partial(_step, program, layout, constants, table, labels), state, steps)

    return for_each_run(one_run, program.mesh, state, constants, indices.swapaxes(0, 1))


def _step(
    program: Program,
    layout: Layout,
    constants: RunConstants,
    table: StateTable,
    labels: Labels,
    state: TrainState,
    step: Int[Array, "3 slots"],
) -> tuple[TrainState, Float[Array, ""]]:
    examples = step[EXAMPLE, :: program.texts_each]
    targets, example_weights = (take_rows(column, examples) for column in labels)
    batch = gather_batch(table, layout, step, program.mesh)
    key = jax.random.fold_in(jax.random.wrap_key_data(constants.key), state.steps)

    def batch_loss(weights: Arrays) -> Array:
        head = program.structure.filled(weights, constants.untrained)
        outputs = head(head.pool(batch, step.shape[1], key))
        return jnp.sum(example_weights * program.task.losses(outputs, targets))

    loss, gradients = jax.value_and_grad(batch_loss)(state.weights)
    if not state.weights:
        return state, loss
    optimizer = program.optimizer.build(constants.weight_decay)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.weights)
    weights = optax.apply_updates(state.weights, jax.tree.map(lambda update: constants.rate * update, updates))
    steps = state.steps + 1
    newest_share = (1 + _AVERAGING_POWER) / (steps + _AVERAGING_POWER)
    average = optax.incremental_update(weights, state.average, newest_share) if state.average else {}
    stepped = TrainState(weights, average, optimizer_state, steps)
    # An empty step fills up a call, or belongs to a run that has stopped.
    is_real = (examples >= 0).any()
    return jax.tree.map(lambda new, old: jnp.where(is_real, new.astype(old.dtype), old), stepped, state), loss
