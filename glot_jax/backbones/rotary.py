"""Rotary positions (Su et al., 2021), pairing dimension i with i + half, as transformers does."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from glot_jax.errors import check_choice


def rotary_frequencies(settings: Mapping[str, Any], size: int) -> tuple[float, ...]:
    """Radians per position for each pair of `size` dimensions, from a config's `rope_parameters`."""
    kind = settings.get("rope_type", "default")
    check_choice("rope_type", kind, ("default", "linear", "llama3"))
    frequencies = 1 / np.float32(float(settings["rope_theta"]) ** (np.arange(0, size, 2) / size))
    if kind == "linear":
        frequencies = frequencies / settings["factor"]
    if kind == "llama3":
        # Pairs that turn often within the first training length keep their pace; those that turn seldom are slowed.
        turns = settings["original_max_position_embeddings"] * frequencies / (2 * np.pi)
        kept = np.interp(turns, [settings["low_freq_factor"], settings["high_freq_factor"]], [0, 1])
        frequencies = frequencies * (kept + (1 - kept) / settings["factor"])
    return tuple(np.asarray(frequencies).tolist())


def rotate(
    x: Float[Array, "*tokens heads size"], positions: Int[Array, "*tokens"], frequencies: tuple[float, ...]
) -> Float[Array, "*tokens heads size"]:
    """Turns the first 2 × len(frequencies) dimensions of each head, and leaves any others."""
    if not frequencies:
        return x
    angles = jnp.outer(positions.ravel(), jnp.array(frequencies, jnp.float32)).reshape(*positions.shape, 1, -1)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second, rest = jnp.split(x, [len(frequencies), 2 * len(frequencies)], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], -1).astype(x.dtype)
