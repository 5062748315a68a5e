"""A head is all that is trained: a pooler, and what a task puts on top of its vectors."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.devices.meshes import host_mesh, replicate
from glot_jax.devices.overlap import one_ahead
from glot_jax.features.batches import Batch, Batcher, Features
from glot_jax.features.corpus import Reader
from glot_jax.poolers.base import Pooler, PoolerConfig, Source
from glot_jax.poolers.standardiser import Standardiser
from glot_jax.training.tops import Top

MakeTop = Callable[[int, nnx.Rngs], Top]


class Head(nnx.Module):
    def __init__(self, pooler: Pooler, top: Top) -> None:
        self.pooler, self.standardiser, self.top = pooler, Standardiser(pooler.output_width), top

    def pool(self, batch: Batch, slots: int, key: Array | None = None) -> Float[Array, "slots width"]:
        return self.pooler.pool_batch(batch.blocks, batch.layer_means, slots, key)

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "rows outputs"]:
        """A row for each slot; or, from a classifier of pairs, for each two."""
        return self.top(self.standardiser(vectors))

    @property
    def pooler_has_weights(self) -> bool:
        return bool(jax.tree.leaves(nnx.state(self.pooler, nnx.Param)))


def build_head(reader: Reader, pooler: PoolerConfig, make_top: MakeTop, seed: int) -> Head:
    backbone, rngs = reader.backbone, nnx.Rngs(seed)
    module = pooler.build_for(Source(backbone.width, backbone.depth, backbone.config.causal), rngs)
    return Head(module, make_top(module.output_width, rngs))


class Readings(NamedTuple):
    # The pooled vectors or the head's outputs, whichever was asked for.
    values: Float[np.ndarray, "rows width"]
    # What the pooler reports of these texts.
    report: dict[str, float]


def run_head(head: Head, batcher: Batcher, states: Iterable[Features], *, vectors: bool = False) -> Readings:
    """Runs the head, without training it, over texts' states."""
    found = [np.zeros((0, (head.pooler if vectors else head.top).output_width), np.float32)]
    totals: defaultdict[str, float] = defaultdict(float)
    placed = replicate(head, mesh := host_mesh())
    launches = (
        (len(texts), _forward(placed, batcher(texts).on(mesh), batcher.slots)) for texts in batcher.split(states)
    )
    for filled, results in one_ahead(launches):
        pooled, outputs, tallies = jax.device_get(results)
        values = pooled if vectors else outputs
        found.append(values[: len(values) * filled // batcher.slots].copy())
        for tally in tallies:
            for name, count in tally.items():
                totals[name] += float(count)
    return Readings(np.concatenate(found), head.pooler.report(totals))


@partial(jax.jit, static_argnames="slots")
def _forward(head: Head, batch: Batch, slots: int) -> tuple[Array, Array, list[dict[str, Array]]]:
    vectors = head.pool(batch, slots)
    return vectors, head(vectors), [head.pooler.tally(*block) for block in batch.blocks]
