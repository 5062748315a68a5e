"""First weights. `jax.random` and `jnp.zeros` compile a program for each shape, which a small job would wait for."""

import math

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

_FEWEST_DRAWS = 1 << 20


def uniform(rngs: nnx.Rngs, shape: tuple[int, ...], bound: float) -> Float[Array, "..."]:
    """Between ±`bound`. They are the start of a longer draw, whose one program serves nearly every shape."""
    size = math.prod(shape)
    draws = jax.random.uniform(rngs.params(), (max(size, _FEWEST_DRAWS),), minval=-1)
    values = draws if isinstance(draws, jax.core.Tracer) else np.asarray(draws)
    return jax.device_put(values[:size].reshape(shape) * np.float32(bound))


def glorot(rngs: nnx.Rngs, inputs: int, outputs: int) -> Float[Array, "inputs outputs"]:
    return uniform(rngs, (inputs, outputs), math.sqrt(6 / (inputs + outputs)))


def constant(value: ArrayLike, shape: tuple[int, ...] | None = None) -> Float[Array, "..."]:
    return jax.device_put(np.full(np.shape(value) if shape is None else shape, value, np.float32))
