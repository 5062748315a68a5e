"""Measuring time on a machine whose speed drifts, and memory."""

import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import jax

if TYPE_CHECKING:
    from glot_jax.training.loop import Run

_SIDE = 2048


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def take_turns(works: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Each work's seconds in each round, after one untimed round in which it compiles. The order alternates."""
    orders = (list(works)[:: (-1) ** number] for number in range(rounds + 1))
    times = [{name: seconds(works[name]) for name in order} for order in orders]
    return {name: [found[name] for found in times[1:]] for name in works}


def ratio(times: list[float], beside: list[float]) -> dict[str, float]:
    """Taken round by round, so that drift cancels."""
    ratios = [ours / theirs for ours, theirs in zip(times, beside, strict=True)]
    return {"median": median(ratios), "lowest": min(ratios), "highest": max(ratios)}


def matrix_products(count: int) -> tuple[Callable[[], None], int]:
    """Work at the device's best rate in float32, and its number of operations."""
    matrix = jax.random.normal(jax.random.key(0), (_SIDE, _SIDE))
    multiply = jax.jit(lambda x: jax.numpy.matmul(x, x, precision="highest"))

    def products() -> None:
        for _ in range(count):
            multiply(matrix).block_until_ready()

    return products, count * 2 * _SIDE**3


def epochs_of(run: "Run") -> Callable[[], None]:
    """Each call trains for one more epoch, on stored states."""
    run.corpus.store()
    stepper = run.stepper()
    state = stepper.start()

    def epoch() -> None:
        nonlocal state
        state, _ = run.epoch(stepper, state, 1)

    return epoch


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


def in_own_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """So that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def resident_gigabytes(field: str = "VmHWM", process: int | str = "self") -> float:
    """From Linux's /proc; by default the peak."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 / 1e9 if found else 0.0


def jax_peak_gigabytes() -> float:
    """An accelerator's own; on a CPU, the whole process's."""
    used = jax.local_devices()[0].memory_stats()
    return used["peak_bytes_in_use"] / 1e9 if used else resident_gigabytes()
