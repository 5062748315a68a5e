"""Measuring time on a machine whose speed drifts."""

import time
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def take_turns(works: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Each work's seconds in each round, after one untimed round in which it compiles. The order alternates."""
    orders = (list(works)[:: (-1) ** number] for number in range(rounds + 1))
    times = [{name: seconds(works[name]) for name in order} for order in orders]
    return {name: [found[name] for found in times[1:]] for name in works}


def matrix_products(
    count: int, side: int = 2048, dtype: DTypeLike = "float32", precision: str | None = "highest"
) -> tuple[Callable[[], object], int]:
    """Work at one device's best rate, and its number of operations."""
    matrix = jax.random.normal(jax.random.key(0), (side, side), dtype)
    multiply = jax.jit(lambda x: jnp.matmul(x, x, precision=precision, preferred_element_type=jnp.float32))
    return lambda: [multiply(matrix) for _ in range(count)], count * 2 * side**3
