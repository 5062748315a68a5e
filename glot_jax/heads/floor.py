"""The floor under a head: a baseline on the backbone's mean vectors, and the share that the head has earned."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from glot_jax.features.batches import Batch
from glot_jax.poolers.base import Calibrated
from glot_jax.poolers.fixed import Mean
from glot_jax.tasks.base import Task


class Floor(nnx.Module):
    """outputs = (1 − share) · baseline(mean − centre) + share · scale · the head's outputs.

    For labels the baseline is a linear probe. For a sentence encoder it is the mean vector itself; `scale` then gives
    the head's vectors the same usual length, and the narrower of the two is padded with zeros.
    """

    def __init__(self, task: Task, width: int) -> None:
        self.width = width
        self.baseline = task.baseline_layer(width)
        self.centre = Calibrated(jnp.zeros(width))
        self.share = Calibrated(jnp.zeros(()))
        self.scale = Calibrated(jnp.ones(()))

    def mean_vectors(self, batch: Batch, slots: int) -> Float[Array, "slots width"]:
        """Of the last layer that the pooler reads."""
        if batch.layer_means is not None:
            return jnp.asarray(batch.layer_means, jnp.float32)[:, -1]
        last_layer = [(jnp.asarray(states)[..., -self.width :], segments) for states, segments in batch.blocks]
        return Mean(self.width).pool_batch(last_layer, None, slots, None)

    def alone(self, means: Float[ArrayLike, "slots width"]) -> Float[Array, "rows outputs"]:
        return self.baseline(jnp.asarray(means) - self.centre[...][None])

    def __call__(
        self, means: Float[ArrayLike, "slots width"], outputs: Float[ArrayLike, "rows outputs"]
    ) -> Float[Array, "rows blended"]:
        baseline = self.alone(means)
        width = max(baseline.shape[1], jnp.shape(outputs)[1])
        baseline, outputs = (jnp.pad(part, ((0, 0), (0, width - jnp.shape(part)[1]))) for part in (baseline, outputs))
        return (1 - self.share[...]) * baseline + self.share[...] * self.scale[...] * outputs
