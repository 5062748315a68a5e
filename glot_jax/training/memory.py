"""What a training step or a pass takes of each device's memory, by the compiler's count. Nothing is allocated."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from glot_jax.backbones.network import Network, TokenRows
from glot_jax.backbones.packing import Shape
from glot_jax.backbones.weights import weight_axes
from glot_jax.model import Model
from glot_jax.states.dataset import StateTable
from glot_jax.states.plans import STEPS_PER_CALL, Layout
from glot_jax.tasks.base import Task
from glot_jax.training.config import Adapting, Optimizer
from glot_jax.training.placement import Arrays, run_shardings
from glot_jax.training.step import (
    Labels,
    Program,
    RunConstants,
    TrainState,
    split_model,
    start_optimizer,
    train_steps,
)

# Left to itself, the CPU's compiler undoes `jax.checkpoint`, by merging each block's second computation with its first.
_AS_ON_AN_ACCELERATOR: dict[str, str | bool] = {
    "xla_disable_hlo_passes": "cse",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


def compile_step(
    model: Model, task: Task, table: StateTable, layout: Layout, batch_size: int, mesh: Mesh | None
) -> jax.stages.Compiled:
    """For one run, on single texts with one label each. The model's and the table's arrays may be abstract."""
    structure, weights, untrained, frozen = split_model(model)
    adapting = None if model.adapter is None else Adapting(steps=STEPS_PER_CALL, head_pace=1.0)
    optimizer = Optimizer(coupled_decay=False, adapting=adapting)
    program = Program(structure=structure, task=task, optimizer=optimizer, texts_each=1, mesh=mesh)

    weights, untrained = jax.tree.map(lambda array: _shaped((1, *array.shape), array.dtype), (weights, untrained))
    state = TrainState(
        weights=weights,
        average={} if adapting else weights,
        optimizer=jax.eval_shape(partial(start_optimizer, optimizer, None), weights),
        steps=_shaped((1,), jnp.int32),
    )
    constants = RunConstants(
        untrained=untrained, key=_shaped((1, 2), jnp.uint32), rate=_shaped((1,)), weight_decay=_shaped((1,))
    )
    labels = Labels(targets=_shaped(table.lengths.shape, jnp.int32), weights=_shaped(table.lengths.shape))
    indices = _shaped((STEPS_PER_CALL, 1, 3, batch_size), jnp.int32)
    if mesh is not None:
        state = jax.tree.map(_placed, state, run_shardings(state, mesh))
        frozen = _in_shards(frozen, mesh)
    lowered = train_steps.lower(program, layout, state, constants, frozen, table, labels, indices)
    return lowered.compile(_AS_ON_AN_ACCELERATOR if jax.default_backend() == "cpu" else None)


def compile_pass(network: Network, shape: Shape, mesh: Mesh | None) -> jax.stages.Compiled:
    """Of the last layer's states, for one call's rows. The network's arrays may be abstract."""
    structure, state = nnx.split(network)
    weights = nnx.to_flat_state(nnx.as_pure(state))
    paths, arrays = [path for path, _ in weights], [array for _, array in weights]
    ids = _shaped(shape, jnp.int32)
    if mesh is not None:
        arrays = [_in_shards_of(path, array, mesh) for path, array in weights]
        ids = _placed(ids, NamedSharding(mesh, PartitionSpec("data")))

    def last_layer(arrays: list[Any], rows: TokenRows) -> Any:
        filled = nnx.merge(structure, nnx.from_flat_state(zip(paths, arrays, strict=True)))
        return filled.states(rows, [len(filled.blocks)])

    return jax.jit(last_layer).lower(arrays, TokenRows(ids=ids, positions=ids, segments=ids)).compile()


def working_bytes(program: jax.stages.Compiled) -> int:
    """On one device: its scratch memory and its results, which for a step take the place of the run's state."""
    memory: Any = program.memory_analysis()
    return memory.temp_size_in_bytes + memory.output_size_in_bytes


def _in_shards(frozen: Arrays, mesh: Mesh) -> Arrays:
    return {name: _in_shards_of(tuple(name.split(".")), array, mesh) for name, array in frozen.items()}


def _in_shards_of(path: tuple[Any, ...], weight: Any, mesh: Mesh) -> Any:
    axes = weight_axes(path, weight.shape, mesh.shape["model"])
    return _placed(weight, NamedSharding(mesh, PartitionSpec(*axes)))


def _shaped(shape: tuple[int, ...], dtype: Any = jnp.float32) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype)


def _placed(array: Any, sharding: NamedSharding) -> Any:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)
