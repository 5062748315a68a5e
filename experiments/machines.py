"""The machine that a paper's command is to run on: this one, or one that the user describes."""

import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import jax

from glot_jax.cache import cache_root
from glot_jax.checking.speed import product_rate
from glot_jax.devices import device_memory
from glot_jax.errors import GlotError
from glot_jax.hosts import whole_number_in

# What `--machine` may say, with the defaults. Sizes are in GB, and `read` is in GB a second.
_DESCRIBED = {"devices": 1, "hosts": 1, "host_memory": math.inf, "disk": math.inf, "read": 1, "tflops": 100}
# Of the rate of one large product, the share that real work is taken to reach.
_EFFICIENCY = 0.5
_BYTES_TO_READ = 64_000_000
_CONTAINERS_LIMIT = Path("/sys/fs/cgroup/memory.max")


class Speeds(NamedTuple):
    # A second, of all the hosts' devices together.
    operations: float
    # A second, from one host's store.
    read_bytes: float


class Machine(NamedTuple):
    kind: str
    hosts: int
    # On each host.
    devices: int
    # In bytes, like the next two. On a CPU it is infinite, and the host's memory is the limit.
    device_memory: float
    host_memory: float
    # That which is free for a host's store.
    disk: float
    # None for this machine, whose speeds are measured when they are needed.
    speeds: Speeds | None = None

    @classmethod
    def here(cls) -> "Machine":
        return cls(
            kind=jax.local_devices()[0].device_kind,
            hosts=jax.process_count(),
            devices=jax.local_device_count(),
            device_memory=device_memory(),
            host_memory=_host_memory(),
            disk=shutil.disk_usage(_store_folder()).free,
        )

    @classmethod
    def described(cls, description: str) -> "Machine":
        """From a text such as devices=8,memory=16."""
        given = _DESCRIBED | dict(map(_name_and_number, description.split(",")))
        if "memory" not in given:
            raise GlotError("--machine needs each device's memory in GB, as in devices=8,memory=16")
        hosts, devices = int(given["hosts"]), int(given["devices"])
        operations = _EFFICIENCY * hosts * devices * given["tflops"] * 1e12
        return cls(
            kind=f"{given['tflops']:g} TFLOPS",
            hosts=hosts,
            devices=devices,
            device_memory=given["memory"] * 1e9,
            host_memory=given["host_memory"] * 1e9,
            disk=given["disk"] * 1e9,
            speeds=Speeds(operations=operations, read_bytes=given["read"] * 1e9),
        )

    @property
    def is_cpu(self) -> bool:
        return self.device_memory == math.inf

    @contextmanager
    def standing_in(self, bytes_in_use: float) -> Iterator[None]:
        """Within it, the library's own rules for sharing out memory answer for this machine. Compute nothing there."""
        memory = None if self.is_cpu else {"bytes_limit": self.device_memory, "bytes_in_use": bytes_in_use}
        with patch.multiple(
            jax,
            local_devices=lambda: [SimpleNamespace(memory_stats=lambda: memory)] * self.devices,
            process_count=lambda: self.hosts,
            default_backend=lambda: "cpu" if self.is_cpu else "gpu",
        ):
            yield


def measure_speeds(dtype: str) -> Speeds:
    """This machine's."""
    side = 1024 if jax.default_backend() == "cpu" else 8192
    rate = product_rate(dtype, "highest" if dtype == "float32" else None, side)
    return Speeds(operations=_EFFICIENCY * jax.process_count() * rate, read_bytes=_read_rate())


def _read_rate() -> float:
    try:
        with tempfile.TemporaryFile(dir=_store_folder()) as file:
            file.write(os.urandom(_BYTES_TO_READ))
            file.seek(0)
            os.fsync(file.fileno())
            if hasattr(os, "posix_fadvise"):  # Or it would be read from memory.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            started = time.perf_counter()
            return len(file.read()) / (time.perf_counter() - started)
    except OSError:  # The disk is full, or only for reading.
        return _DESCRIBED["read"] * 1e9


def _name_and_number(setting: str) -> tuple[str, float]:
    name, _, value = map(str.strip, setting.partition("="))
    if name not in ("memory", *_DESCRIBED):
        raise GlotError(f"--machine takes memory, {', '.join(_DESCRIBED)}, as in devices=8,memory=16; got {setting!r}")
    is_count = name in ("devices", "hosts")
    with suppress(ValueError):
        number = int(value) if is_count else float(value)
        if 0 < number < math.inf:
            return name, number
    raise GlotError(f"--machine needs a {'whole ' if is_count else ''}number above 0 for {name}; got {value!r}")


def _store_folder() -> Path:
    """Or, before it is made, the nearest folder above it."""
    return next(filter(Path.exists, (cache_root(), *cache_root().parents)))


def _host_memory() -> float:
    """No more than a container or a Slurm job is allowed."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):
        limits.append(int(_CONTAINERS_LIMIT.read_text()))
    if mebibytes := whole_number_in("SLURM_MEM_PER_NODE"):
        limits.append(mebibytes * 2**20)
    return min(limits)
