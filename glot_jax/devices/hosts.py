"""Several processes that run the same program, joined by `jax.distributed`."""

import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from glot_jax.errors import GlotError, check_integer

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
