"""A head is all that is trained: a pooler, and a task's output layer."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.features.backbone import Backbone
from glot_jax.features.batches import Batch
from glot_jax.poolers.base import BackboneFacts, Pooler, PoolerConfig
from glot_jax.poolers.standardiser import Standardiser
from glot_jax.tasks.base import Task
from glot_jax.tasks.output_layers import OutputLayer


class Head(nnx.Module):
    def __init__(self, pooler: Pooler, output: OutputLayer) -> None:
        self.pooler = pooler
        self.standardiser = Standardiser(pooler.output_width)
        self.output = output

    def pool(self, batch: Batch, slots: int, key: Array | None = None) -> Float[Array, "slots width"]:
        if batch.graph is None:
            return self.pooler.pool_batch(batch.blocks, batch.layer_means, slots, key)
        return self.pooler.pool_on_graph(batch.blocks, batch.layer_means, slots, key, batch.graph)

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "rows outputs"]:
        """A row for each slot; or, from a classifier that reads a pair's texts apart, for each two."""
        return self.output(self.standardiser(vectors))

    @property
    def pooler_has_weights(self) -> bool:
        return bool(jax.tree.leaves(nnx.state(self.pooler, nnx.Param)))


def build_head(backbone: Backbone, pooler: PoolerConfig, task: Task, seed: int) -> Head:
    rngs = nnx.Rngs(seed)
    module = pooler.build_for(BackboneFacts(backbone.width, backbone.depth, backbone.config.causal), rngs)
    return Head(module, task.output_layer(module.output_width, rngs))
