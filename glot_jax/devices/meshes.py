"""Where arrays lie. Rows are divided along a mesh's `data` axis, and a large backbone's weights along `model`.

The runs of a sweep are divided along `runs`.
"""

from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from rich.filesize import decimal

from glot_jax.devices.forks import refuse_forked_child
from glot_jax.devices.hardware import device_memory
from glot_jax.devices.hosts import whole_number_in
from glot_jax.errors import GlotError

# The rest of a device's memory is for activations and the key-value cache.
_WEIGHTS_SHARE = 0.7
# Of the memory that is free. A CPU states no limit, and loses little by streaming.
_FREE_SHARE, _RESIDENT_ON_A_CPU, _ACTIVATIONS_ON_A_CPU = 0.5, 1e9, 3e9

Tree = TypeVar("Tree")


def backbone_mesh(weight_bytes: int) -> Mesh | None:
    """This host's devices, holding as many copies of the weights as fit. None stands for a single device."""
    refuse_forked_child()
    count, limit = jax.local_device_count(), device_memory()
    choices = [shards for shards in range(1, count + 1) if count % shards == 0]
    if (shards := whole_number_in("GLOT_SHARDS")) is not None:
        if shards not in choices:
            raise GlotError(f"GLOT_SHARDS must divide this host's {count} devices; got {shards}")
    elif weight_bytes > count * limit:
        raise GlotError(
            f"the weights take {decimal(weight_bytes)}, and this host's devices have {decimal(int(count * limit))}; "
            "use bfloat16, a smaller model or a larger host"
        )
    else:
        shards = next((shards for shards in choices if weight_bytes <= shards * limit * _WEIGHTS_SHARE), count)
    return _mesh(jax.local_devices(), shards)


def global_mesh(runs: int = 1) -> Mesh | None:
    """Every host's devices. They go to separate runs first, and any that are left divide each run's batch."""
    refuse_forked_child()
    count = jax.device_count()
    if count == 1:
        return None
    groups = next((groups for groups in range(runs, count) if count % groups == 0), count)
    return Mesh(np.reshape(jax.devices(), (groups, -1)), ("runs", "data"))


def room_for_calls() -> float:
    """The bytes that a backbone's weights leave on each device. It reads no free memory, so a run's shapes repeat."""
    return (1 - _WEIGHTS_SHARE) * device_memory()


def room_for_states() -> float:
    """The bytes of stored states that a device may hold throughout training."""
    megabytes = whole_number_in("GLOT_RESIDENT_MB")
    if megabytes is not None:
        return megabytes * 1e6
    return _share_of_free_memory(_RESIDENT_ON_A_CPU)


def room_for_activations() -> float:
    """The bytes that a step may keep for its backward pass."""
    if jax.process_count() > 1:  # All hosts must compile the same step, whatever each has free.
        return _ACTIVATIONS_ON_A_CPU if device_memory() == np.inf else _FREE_SHARE**2 * device_memory()
    return _share_of_free_memory(_ACTIVATIONS_ON_A_CPU)


def mesh_of(array: Any) -> Mesh | None:
    return getattr(array.sharding, "mesh", None)


def copies(mesh: Mesh | None) -> int:
    """How many rows the mesh works on at once."""
    return 1 if mesh is None else mesh.shape["data"]


def divide_rows(arrays: Tree, mesh: Mesh | None) -> Tree:
    """Each array along its first axis; one that does not divide evenly is copied whole."""
    if mesh is None:
        return arrays
    return jax.tree.map(lambda x: _put(x, mesh, None if len(x) % copies(mesh) else "data"), arrays)


def replicate(arrays: Any, mesh: Mesh | None) -> Any:
    """A whole copy on each of the mesh's devices, or on the only one."""
    refuse_forked_child()
    return jax.device_put(arrays) if mesh is None else jax.tree.map(lambda x: _put(x, mesh), arrays)


def constrain(arrays: Tree, mesh: Mesh | None, *axes: str) -> Tree:
    """Under `jit`: divides the arrays' first axes along these of the mesh; with none, keeps them whole everywhere."""
    if mesh is None:
        return arrays
    return jax.lax.with_sharding_constraint(arrays, NamedSharding(mesh, PartitionSpec(*axes)))


def _put(array: Any, mesh: Mesh, *axes: str | None) -> jax.Array:
    whole = np.asarray(array)
    return jax.make_array_from_callback(whole.shape, NamedSharding(mesh, PartitionSpec(*axes)), whole.__getitem__)


def _mesh(devices: list[Any], shards: int) -> Mesh | None:
    return Mesh(np.reshape(devices, (-1, shards)), ("data", "model")) if len(devices) > 1 else None


def _share_of_free_memory(on_a_cpu: float) -> float:
    memory = jax.local_devices()[0].memory_stats() or {}
    return _FREE_SHARE * (memory["bytes_limit"] - memory["bytes_in_use"]) if "bytes_limit" in memory else on_a_cpu
