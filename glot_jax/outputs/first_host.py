"""Checks of a destination, in a job of several hosts."""

from collections.abc import Callable
from typing import Any

from glot_jax.hosts import join_hosts, on_first_host


def check_on_first_host(check: Callable[..., object], *arguments: Any) -> None:
    """It alone writes, and has the receipts for what it wrote before. Its refusal is raised on every host."""
    join_hosts()
    on_first_host(check, *arguments)
