"""Rotary positions (Su et al., 2021), pairing dimension i with i + half, as transformers does."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from glot_jax.errors import check_choice


@dataclass(frozen=True)
class Rotation:
    # Radians per position, for each pair of dimensions. Empty where positions are learned.
    frequencies: tuple[float, ...] = ()
    # Multiplies the rotated dimensions of both queries and keys.
    gain: float = 1.0

    @classmethod
    def of(cls, settings: Mapping[str, Any], size: int, max_length: int) -> "Rotation":
        """Of `size` dimensions, from a config's `rope_parameters`."""
        kind = settings.get("rope_type", "default")
        check_choice("rope_type", kind, ("default", "linear", "llama3", "yarn"))
        frequencies = 1 / np.float32(float(settings["rope_theta"]) ** (np.arange(0, size, 2) / size))
        if kind == "default":
            return cls(tuple(np.asarray(frequencies).tolist()))
        factor = settings["factor"] or max_length / settings["original_max_position_embeddings"]
        # Pairs that turn often within the first training length keep their pace; those that turn seldom are slowed.
        kept: Any = 0
        if kind == "llama3":
            turns = settings["original_max_position_embeddings"] * frequencies / (2 * np.pi)
            kept = np.interp(turns, [settings["low_freq_factor"], settings["high_freq_factor"]], [0, 1])
        if kind == "yarn":
            kept = _yarn_kept(settings, size)
        scaled = frequencies * (kept + (1 - kept) / factor)
        return cls(tuple(scaled.tolist()), _yarn_gain(settings, factor) if kind == "yarn" else 1.0)

    def __call__(
        self, x: Float[Array, "*tokens heads size"], positions: Int[Array, "*tokens"]
    ) -> Float[Array, "*tokens heads size"]:
        """Turns the first 2 × len(frequencies) dimensions of each head, and leaves any others."""
        pairs = len(self.frequencies)
        if not pairs:
            return x
        angles = jnp.outer(positions.ravel(), jnp.array(self.frequencies, jnp.float32)).reshape(*positions.shape, 1, -1)
        cos, sin = self.gain * jnp.cos(angles), self.gain * jnp.sin(angles)
        first, second, rest = jnp.split(x, [pairs, 2 * pairs], axis=-1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], -1).astype(x.dtype)


def _yarn_kept(settings: Mapping[str, Any], size: int) -> Float[np.ndarray, " pairs"]:
    """YaRN (Peng et al., arXiv 2309.00071) ramps over the pairs' numbers, where Llama 3 ramps over their turns."""

    def pair_that_makes(turns: float) -> float:
        radians_per_position = 2 * math.pi * turns / settings["original_max_position_embeddings"]
        return -size / 2 * math.log(radians_per_position, settings["rope_theta"])

    fast = pair_that_makes(settings.get("beta_fast") or 32)
    slow = pair_that_makes(settings.get("beta_slow") or 1)
    if settings.get("truncate", True):
        fast, slow = math.floor(fast), math.ceil(slow)
    fast, slow = max(fast, 0), min(slow, size - 1)
    return 1 - np.clip((np.arange(size // 2) - fast) / (slow - fast or 1e-3), 0, 1)


def _yarn_gain(settings: Mapping[str, Any], factor: float) -> float:
    if settings.get("attention_factor") is not None:
        return float(settings["attention_factor"])
    slope = 0.1 * math.log(max(factor, 1))
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        return (1 + slope * settings["mscale"]) / (1 + slope * settings["mscale_all_dim"])
    return 1 + slope
