"""Ratios of times, the time spent compiling, and memory."""

import math
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import jax

from experiments.processes import in_child


def ratio(times: list[float], beside: list[float]) -> dict[str, float]:
    """Taken round by round, so that drift cancels."""
    ratios = [ours / theirs for ours, theirs in zip(times, beside, strict=True)]
    return {"median": median(ratios), "lowest": min(ratios), "highest": max(ratios)}


def one_by_one(call: Callable[[list[str]], object], texts: list[str]) -> None:
    for text in texts:
        call([text])


class CompileClock:
    """The seconds that JAX spends tracing, lowering and compiling."""

    def __init__(self) -> None:
        self._spans: list[tuple[float, float]] = []

    def __call__(self, event: str, start_time: float, end_time: float, **details: Any) -> None:
        if event.startswith("/jax/core/compile/"):  # A span that ends later replaces those within it.
            self._spans = [*(span for span in self._spans if span[0] < start_time), (start_time, end_time)]

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in self._spans)


@contextmanager
def compile_clock() -> Iterator[CompileClock]:
    jax.monitoring.register_event_time_span_listener(clock := CompileClock())
    try:
        yield clock
    finally:
        jax.monitoring.unregister_event_time_span_listener(clock)


@contextmanager
def empty_store() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, GLOT_CACHE=folder):
        yield


def can_share_devices() -> bool:
    """With a child process. A TPU belongs to one process, and so does a place among a job's hosts."""
    return jax.process_count() == 1 and jax.default_backend() != "tpu"


def in_own_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """So that its peak memory is its own. Where a child could not have the devices, it runs in this process."""
    return in_child(work, *arguments) if can_share_devices() else work(*arguments)


def resident_gigabytes(field: str = "VmHWM", process: int | str = "self") -> float:
    """From Linux's /proc; by default the peak."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 / 1e9 if found else 0.0


def jax_peak_gigabytes() -> float:
    """An accelerator's own; on a CPU, the whole process's. NaN where work cannot have a process of its own."""
    if not can_share_devices():
        return math.nan
    used = jax.local_devices()[0].memory_stats()
    return used["peak_bytes_in_use"] / 1e9 if used else resident_gigabytes()
