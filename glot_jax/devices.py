"""What the devices are, and how work is spread over them.

Rows are divided along a mesh's `data` axis, a large backbone's weights along `model`, and a sweep's runs along `runs`.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from rich.filesize import decimal

from glot_jax.errors import GlotError
from glot_jax.forks import refuse_forked_child
from glot_jax.hosts import Tree, whole_number_in

# The first NVIDIA generation to multiply bfloat16.
AMPERE = 8


def default_device() -> Any:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.local_devices(backend=device)[0] if device is None or isinstance(device, str) else device


def nvidia_generation() -> int:
    """The default device's major compute capability; 0 if it is no NVIDIA GPU."""
    # An AMD GPU gives a name here, such as gfx942.
    major = str(getattr(default_device(), "compute_capability", "")).partition(".")[0]
    return int(major) if major.isdecimal() else 0


def default_dtype() -> str:
    """bfloat16 on an accelerator that is built for it, unless the user has set a precision for float32 products."""
    is_built_for_it = default_device().platform == "tpu" or nvidia_generation() >= AMPERE
    is_precision_set = jax.config.jax_default_matmul_precision is not None  # type: ignore[attr-defined]
    return "bfloat16" if is_built_for_it and not is_precision_set else "float32"


def device_memory() -> float:
    """In bytes. A CPU states no limit."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", np.inf)


# The rest of a device's memory is for activations and the key-value cache.
_WEIGHTS_SHARE = 0.7
# Of the memory that is free. A CPU states no limit, and loses little by streaming.
_FREE_SHARE, _RESIDENT_ON_A_CPU, _ACTIVATIONS_ON_A_CPU = 0.5, 1e9, 3e9


def backbone_mesh(weight_bytes: int) -> Mesh | None:
    """This host's devices, holding as many copies of the weights as fit. None stands for a single device."""
    refuse_forked_child()
    count, shards = jax.local_device_count(), whole_number_in("GLOT_SHARDS")
    if shards is None:
        shards = fewest_shards(weight_bytes, count, device_memory())
    elif not shards or count % shards:
        raise GlotError(f"GLOT_SHARDS must divide this host's {count} devices; got {shards}")
    return _mesh(jax.local_devices(), shards)


def fewest_shards(weight_bytes: int, devices: int, memory: float) -> int:
    """Of a backbone on a host whose devices each have this many bytes."""
    if weight_bytes > devices * memory:
        raise GlotError(
            f"the weights take {decimal(weight_bytes)}, and this host's devices have {decimal(int(devices * memory))}; "
            "use bfloat16, a smaller model or a larger host"
        )
    choices = (shards for shards in range(1, devices + 1) if devices % shards == 0)
    return next((shards for shards in choices if weight_bytes <= shards * memory * _WEIGHTS_SHARE), devices)


def global_mesh(runs: int = 1, shards: int = 1) -> Mesh | None:
    """Every host's devices, in copies of a backbone of so many shards.

    The copies go to separate runs first, and any that are left divide each run's batch.
    """
    refuse_forked_child()
    if jax.device_count() == 1:
        return None
    # Host by host, so that each device has the same place along `model` as in its host's `backbone_mesh`.
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    count = len(devices) // shards
    groups = next((groups for groups in range(runs, count) if count % groups == 0), count)
    return Mesh(np.reshape(devices, (groups, -1, shards)), ("runs", "data", "model"))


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


def put(array: Any, sharding: NamedSharding) -> jax.Array:
    """Of an array that every host has whole. Each device gets only its own part."""
    whole = np.asarray(array)
    return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)


def _put(array: Any, mesh: Mesh, *axes: str | None) -> jax.Array:
    return put(array, NamedSharding(mesh, PartitionSpec(*axes)))


def _mesh(devices: list[Any], shards: int) -> Mesh | None:
    return Mesh(np.reshape(devices, (-1, shards)), ("data", "model")) if len(devices) > 1 else None


def _share_of_free_memory(on_a_cpu: float) -> float:
    memory = jax.local_devices()[0].memory_stats() or {}
    return _FREE_SHARE * (memory["bytes_limit"] - memory["bytes_in_use"]) if "bytes_limit" in memory else on_a_cpu


Result = TypeVar("Result")


def one_ahead(launches: Iterable[Result]) -> Iterator[Result]:
    """Yields each result only after the next is launched. JAX returns from a launch at once, and waits on a read."""
    waiting: list[Result] = []
    for result in launches:
        yield from waiting
        waiting = [result]
    yield from waiting


# Each compiled CPU kernel holds three memory mappings. By default Linux allows 65,530, and past that XLA crashes.
_MOST_MAPPINGS = 45_000
_MAPPINGS = Path("/proc/self/maps")


def make_room_to_compile(most_mappings: int = _MOST_MAPPINGS) -> None:
    """Near the limit, drops all of JAX's compiled programs. Those still in use are then compiled again."""
    if _MAPPINGS.exists() and _MAPPINGS.read_bytes().count(b"\n") > most_mappings:
        jax.clear_caches()
