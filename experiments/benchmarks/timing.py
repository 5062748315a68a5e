"""What the benchmarks share: their inputs, and timing on a machine whose speed drifts."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest.mock import patch

import jax


class Inputs(NamedTuple):
    encoder: str
    decoder: str
    # The backbone for layer poolers.
    layered: str
    data_dir: Path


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


@contextmanager
def empty_store() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, GLOT_CACHE=folder):
        yield
