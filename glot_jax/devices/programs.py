"""Keeps a long sweep on a CPU from compiling more programs than a process can hold."""

from pathlib import Path

import jax

# Each compiled CPU kernel holds three memory mappings. By default Linux allows 65,530, and past that XLA crashes.
_MOST_MAPPINGS = 45_000
_MAPPINGS = Path("/proc/self/maps")


def make_room_to_compile(most_mappings: int = _MOST_MAPPINGS) -> None:
    """Near the limit, drops all of JAX's compiled programs. Those still in use are then compiled again."""
    if _MAPPINGS.exists() and _MAPPINGS.read_bytes().count(b"\n") > most_mappings:
        jax.clear_caches()
