"""Checks of a destination, in a job of several hosts."""

from collections.abc import Callable
from typing import Any

from glot_jax.errors import GlotError
from glot_jax.hosts import is_first_host, join_hosts, json_from_first_host


def check_on_first_host(check: Callable[..., object], *arguments: Any) -> None:
    """It alone writes, and has the receipts for what it wrote before. Its refusal is raised on every host."""
    join_hosts()
    if not is_first_host():
        if refusal := json_from_first_host(""):
            raise GlotError(refusal)
        return
    try:
        check(*arguments)
    except GlotError as error:
        json_from_first_host(str(error))
        raise
    json_from_first_host("")
