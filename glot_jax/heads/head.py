"""A head is all that is trained: a pooler, a task's output layer, and any floor under them."""

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.backbones.network import Network
from glot_jax.features.batches import Batch
from glot_jax.heads.floor import Floor
from glot_jax.poolers.base import BackboneFacts, Pooler, PoolerConfig
from glot_jax.poolers.standardiser import Standardiser
from glot_jax.tasks.base import Task
from glot_jax.tasks.output_layers import OutputLayer


class Head(nnx.Module):
    def __init__(self, pooler: Pooler, output: OutputLayer) -> None:
        self.pooler = pooler
        self.standardiser = Standardiser(pooler.output_width)
        self.output = output
        self.floor: Floor | None = nnx.data(None)

    def pool(self, batch: Batch, slots: int, key: Array | None = None) -> Float[Array, "slots width"]:
        """The pooler's vectors; and after them, where there is a floor, the mean vectors that it reads."""
        batch = self.read(batch, slots, key)
        if batch.graph is None:
            vectors = self.pooler.pool_batch(batch.blocks, batch.layer_means, slots, key)
        else:
            vectors = self.pooler.pool_on_graph(batch.blocks, batch.layer_means, slots, key, batch.graph)
        return vectors if self.floor is None else jnp.concatenate([vectors, self.floor.mean_vectors(batch, slots)], 1)

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "rows outputs"]:
        """A row for each slot; or, from a classifier that reads a pair's texts apart, for each two."""
        hint = "a head with a floor also reads the mean vectors; call the whole model instead"
        chex.assert_shape(vectors, (None, self.vector_width), custom_message=hint)
        pooled, means = jnp.split(vectors, [self.pooler.output_width], axis=1)
        outputs = self.output(self.standardiser(pooled))
        return outputs if self.floor is None else self.floor(means, outputs)

    def with_floor(self, floor: Floor | None) -> "Head":
        head = nnx.clone(self)
        head.floor = nnx.data(floor)
        return head

    def with_temperature(self, temperature: float) -> "Head":
        """A classifier whose logits are this one's, divided by the temperature."""
        if temperature == 1:
            return self
        head = nnx.clone(self)
        for layer in [head.output] if head.floor is None else [head.output, head.floor.baseline]:
            nnx.update(layer, jax.tree.map(lambda weight: weight / temperature, nnx.state(layer)))
        return head

    @property
    def vector_width(self) -> int:
        """Of what `pool` gives."""
        return self.pooler.output_width + (0 if self.floor is None else self.floor.width)

    @property
    def output_width(self) -> int:
        return max(self.output.output_width, 0 if self.floor is None else self.floor.baseline.output_width)

    @property
    def pooler_has_weights(self) -> bool:
        return bool(jax.tree.leaves(nnx.state(self.pooler, nnx.Param)))

    # A head that also trains a part of the backbone overrides these.

    def read(self, batch: Batch, slots: int, key: Array | None = None) -> Batch:
        """What the pooler reads, from what a source feeds."""
        return batch

    def for_prediction(self, frozen: Network) -> tuple[Network, "Head"]:
        """The network to run, and the head to put on it."""
        return frozen, self


def build_head(source: BackboneFacts, pooler: PoolerConfig, task: Task, seed: int) -> Head:
    rngs = nnx.Rngs(seed)
    module = pooler.build_for(source, rngs)
    return Head(module, task.output_layer(module.output_width, rngs))
