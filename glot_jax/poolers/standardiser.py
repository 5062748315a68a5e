"""Gives each dimension mean 0 and variance 1, by statistics fixed before training."""

import chex
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from glot_jax.poolers.base import Calibrated, Sample

# A dimension that barely varies in the sample is not blown up past this share of the typical spread.
_SPREAD_FLOOR = 0.05


class Standardiser(nnx.Module):
    """For vectors of one width, or for several layers of them. The identity until it is calibrated."""

    def __init__(self, *shape: int) -> None:
        self.mean = Calibrated(jnp.zeros(shape))
        self.scale = Calibrated(jnp.ones(shape))

    def __call__(self, x: Float[ArrayLike, "*items width"]) -> Float[Array, "*items width"]:
        chex.assert_shape(x, (..., *self.mean.shape))
        mean, scale = (jnp.broadcast_to(variable[...], jnp.shape(x)) for variable in (self.mean, self.scale))
        return (jnp.asarray(x, jnp.float32) - mean) * scale

    def calibrate(self, values: Float[ArrayLike, "items ..."]) -> None:
        values = np.asarray(values, np.float32)
        if not len(values):
            return
        values = values.reshape(-1, *self.mean.shape)
        mean, spread = values.mean(0, dtype=np.float64), values.std(0)
        typical = np.median(spread, axis=-1, keepdims=True)
        # Values that differ by rounding alone have no spread worth scaling up.
        varies = typical > 1e-5 * np.abs(mean).mean(-1, keepdims=True)
        self.mean[...] = jnp.asarray(mean, jnp.float32)
        self.scale[...] = jnp.asarray(1 / np.where(varies, np.maximum(spread, _SPREAD_FLOOR * typical), 1), jnp.float32)

    def calibrate_on_tokens(self, sample: Sample) -> None:
        tokens = [np.asarray(states, np.float32)[np.asarray(segments) >= 0] for states, segments in sample]
        self.calibrate(np.concatenate(tokens))
