"""Keeps the device busy while the host works."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Result = TypeVar("Result")


def one_ahead(launches: Iterable[Result]) -> Iterator[Result]:
    """Yields each result only after the next is launched. JAX returns from a launch at once, and waits on a read."""
    waiting: list[Result] = []
    for result in launches:
        yield from waiting
        waiting = [result]
    yield from waiting
