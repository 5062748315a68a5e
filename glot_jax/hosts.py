"""Joins the processes of one job through `jax.distributed`, and keeps them in step."""

import hashlib
import json
import os
import re
import sys
import threading
from collections.abc import Callable
from pprint import pformat
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Bool, Int, Shaped

from glot_jax.errors import GlotError, check_integer

Tree = TypeVar("Tree")

# Time for hosts that all meet the same error to report it, and to leave together.
_SECONDS_TO_LEAVE = 10


def join_hosts() -> None:
    """As GLOT_COORDINATOR asks, unless the program has called `jax.distributed.initialize` itself."""
    address = os.environ.get("GLOT_COORDINATOR")
    if not address or jax.distributed.is_initialized():
        return
    settings = _scheduler_settings() if address == "auto" else _coordinator_settings(address)
    # The service would catch SIGTERM, and a preempted job would run on until it is killed.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**settings)
    except (RuntimeError, ValueError) as error:
        raise GlotError(f"cannot join the other hosts (GLOT_COORDINATOR={address}): {error}") from error
    _leave_after_uncaught_errors()
    # CPUs connect in their first collective, which waits only 30 s for the others. Just now, all are here.
    wait_for_hosts()


def leave_after_error() -> None:
    """Ends the process soon. At exit JAX waits five minutes for the others, which may be waiting for this host."""
    if not jax.distributed.is_initialized():
        return
    sys.stdout.flush()
    deadline = threading.Timer(_SECONDS_TO_LEAVE, os._exit, [1])
    deadline.daemon = True
    deadline.start()


def _leave_after_uncaught_errors() -> None:
    report = sys.excepthook

    def report_and_leave(*error: Any) -> None:
        report(*error)
        is_interactive = hasattr(sys, "ps1") or sys.flags.inspect
        if not is_interactive:
            leave_after_error()

    sys.excepthook = report_and_leave


def _coordinator_settings(address: str) -> dict[str, Any]:
    hosts, host = whole_number_in("GLOT_HOSTS"), whole_number_in("GLOT_HOST")
    if hosts is None or host is None or not address.rpartition(":")[2].isdecimal():
        raise GlotError("GLOT_COORDINATOR must be auto; or ADDRESS:PORT, with GLOT_HOSTS and GLOT_HOST set too")
    check_integer("GLOT_HOST", host, 0, hosts - 1)
    return {
        "coordinator_address": address,
        # Left to itself, JAX listens on every interface.
        "coordinator_bind_address": os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address),
        "num_processes": hosts,
        "process_id": host,
        "cluster_detection_method": "deactivate",
    }


def _scheduler_settings() -> dict[str, Any]:
    """Under Slurm, JAX would give each process one GPU. Here a node's processes share out all of its GPUs."""
    on_node, task = whole_number_in("SLURM_GPUS_ON_NODE"), whole_number_in("SLURM_LOCALID")
    if not on_node or task is None or os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return {}
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = len(listed.split(",")) if listed else on_node
    if visible < on_node:  # Slurm has shared them out already, as it does under --gpus-per-task.
        return {"local_device_ids": list(range(visible))}

    tasks = (whole_number_in("SLURM_NTASKS") or 1) // (whole_number_in("SLURM_STEP_NUM_NODES") or 1)
    each = visible // max(tasks, task + 1)
    if not each:
        raise GlotError(f"this node runs more tasks than its {visible} GPUs; start one task on each node")
    return {"local_device_ids": list(range(task * each, (task + 1) * each))}


def whole_number_in(variable: str) -> int | None:
    if (value := os.environ.get(variable, "").strip()) and not value.isdecimal():
        raise GlotError(f"{variable} must be a whole number; got {value!r}")
    return int(value) if value else None


def is_first_host() -> bool:
    return not _has_company() or jax.process_index() == 0


def owners(numbers: Int[np.ndarray, " items"]) -> Int[np.ndarray, " items"]:
    """The host whose share each of these numbered items is."""
    return numbers % jax.process_count()


def is_ours(numbers: Int[np.ndarray, " items"]) -> Bool[np.ndarray, " items"]:
    return owners(numbers) == jax.process_index()


def wait_for_hosts() -> None:
    if _has_company():
        multihost_utils.sync_global_devices("glot_jax")


def check_hosts_agree(what: str, describe: Callable[[], object]) -> None:
    """Each host works on a share, so hosts that were given different things would silently mix them."""
    if not _has_company():
        return
    # Processes differ in their functions' addresses and their sets' order. At this width, `pformat` sorts every set.
    description = re.sub(" at 0x[0-9a-f]+", "", pformat(describe(), width=1))
    digests = from_every_host(np.frombuffer(hashlib.sha256(description.encode()).digest(), np.uint8))
    (differing,) = np.nonzero((digests != digests[0]).any(axis=1))
    if len(differing):
        raise GlotError(f"hosts 0 and {differing[0]} differ in their {what}; give every host the same")


def on_first_host(work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """For work on files: no host is still reading when it starts, and none goes on before it ends.

    The other hosts get None for its result. If it fails they raise an error too, or they would wait for the first.
    """
    wait_for_hosts()
    if not is_first_host():
        if refusal := json_from_first_host(""):
            raise GlotError(refusal)
        return None
    try:
        result = work(*arguments, **options)
    except Exception as error:
        json_from_first_host(str(error) if isinstance(error, GlotError) else f"the first host failed: {error!r}")
        raise
    json_from_first_host("")
    return result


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


def from_every_host(values: Shaped[np.ndarray, "*shape"]) -> Shaped[np.ndarray, "hosts *shape"]:
    if not _has_company() or not values.size:
        return values[None]
    return multihost_utils.process_allgather(values)


def sum_over_hosts(values: np.ndarray) -> np.ndarray:
    return from_every_host(values).sum(0) if _has_company() else values


def on_any_host(flags: Bool[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
    return np.asarray(from_every_host(flags).any(0))


def to_host(arrays: Tree) -> Tree:
    """As NumPy's arrays, each whole. Where one is divided among hosts, all of them must ask for it."""

    def gathered(array: Any) -> Any:
        if isinstance(array, jax.Array) and not (array.is_fully_addressable or array.is_fully_replicated):
            return multihost_utils.process_allgather(array, tiled=True)
        return array

    return jax.device_get(jax.tree.map(gathered, arrays))


def _has_company() -> bool:
    return jax.distributed.is_initialized() and jax.process_count() > 1
