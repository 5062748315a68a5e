"""Spreads work over a host's devices, and over hosts that `jax.distributed` has joined.

Rows are divided along a mesh's `data` axis, a large backbone's weights along `model`, and a sweep's runs along `runs`.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from rich.filesize import decimal

from glot_jax.errors import GlotError, check_integer
from glot_jax.forks import refuse_forked_child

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


Tree = TypeVar("Tree")


def join_hosts() -> None:
    """As GLOT_COORDINATOR asks, unless the program has called `jax.distributed.initialize` itself."""
    if not (address := os.environ.get("GLOT_COORDINATOR")) or jax.distributed.is_initialized():
        return
    settings: dict[str, Any] = {}
    if address != "auto":
        hosts, host = whole_number_in("GLOT_HOSTS"), whole_number_in("GLOT_HOST")
        if hosts is None or host is None or not address.rpartition(":")[2].isdecimal():
            raise GlotError("GLOT_COORDINATOR must be auto; or ADDRESS:PORT, with GLOT_HOSTS and GLOT_HOST set too")
        check_integer("GLOT_HOST", host, 0, hosts - 1)
        # Left to itself, JAX listens on every interface.
        bound = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address)
        settings = {"coordinator_address": address, "coordinator_bind_address": bound}
        settings |= {"num_processes": hosts, "process_id": host, "cluster_detection_method": "deactivate"}
    try:
        jax.distributed.initialize(**settings)
    except (RuntimeError, ValueError) as error:
        raise GlotError(f"cannot join the other hosts (GLOT_COORDINATOR={address}): {error}") from error


def whole_number_in(variable: str) -> int | None:
    if (value := os.environ.get(variable, "").strip()) and not value.isdecimal():
        raise GlotError(f"{variable} must be a whole number; got {value!r}")
    return int(value) if value else None


def is_first_host() -> bool:
    return not _has_company() or jax.process_index() == 0


def is_ours(numbers: np.ndarray) -> np.ndarray:
    """Which of these numbered items are this host's share."""
    return numbers % jax.process_count() == jax.process_index()


def wait_for_hosts() -> None:
    if _has_company():
        multihost_utils.sync_global_devices("glot_jax")


def on_first_host(work: Callable[..., object], *arguments: Any, **options: Any) -> None:
    """For writing and deleting: no host is still reading when it starts, and none goes on before it ends."""
    wait_for_hosts()
    if is_first_host():
        work(*arguments, **options)
    wait_for_hosts()


def from_first_host(arrays: Tree) -> Tree:
    """The first host's values. Hosts that decide by their own, which may differ by rounding, would fall out of step."""
    return multihost_utils.broadcast_one_to_all(arrays) if _has_company() else arrays


def json_from_first_host(value: Tree) -> Tree:
    if not _has_company():
        return value
    own = np.frombuffer(json.dumps(value).encode(), np.uint8)
    return json.loads(
        from_first_host(np.resize(own, int(from_first_host(np.int32(len(own)))))).astype(np.uint8).tobytes()
    )


def sum_over_hosts(values: np.ndarray) -> np.ndarray:
    return multihost_utils.process_allgather(values).sum(0) if _has_company() else values


def _has_company() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1


# The rest of a device's memory is for activations and the key-value cache.
_WEIGHTS_SHARE = 0.7
# Of the memory that is free. A CPU states no limit, and loses little by streaming.
_FREE_SHARE, _RESIDENT_ON_A_CPU, _ACTIVATIONS_ON_A_CPU = 0.5, 1e9, 3e9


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
