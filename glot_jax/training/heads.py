"""A head is all that is trained: a pooler, and what a task puts on top of its vectors."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.features.batches import Batch, Batcher
from glot_jax.features.corpus import Reader
from glot_jax.features.extraction import States
from glot_jax.poolers.base import Pooler, PoolerConfig, membership
from glot_jax.poolers.standardiser import Standardiser


class Head(nnx.Module):
    """A pooler and a linear map of its vectors."""

    def __init__(self, pooler: Pooler, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.pooler = pooler
        self.standardiser = Standardiser(pooler.output_width)
        self.linear = nnx.Linear(pooler.output_width, outputs, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def pool(self, batch: Batch, slots: int, key: Array | None = None) -> Float[Array, "slots width"]:
        """An empty slot gets zeros."""
        vectors = jnp.zeros((slots, self.pooler.output_width))
        for states, segments in batch:
            occupied = membership(segments, slots).any(1, keepdims=True)
            vectors += jnp.where(occupied, self.pooler(states, segments, slots, key=key), 0)
        return vectors

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "slots outputs"]:
        return self.linear(self.standardiser(vectors))


def build_head(reader: Reader, pooler: PoolerConfig, outputs: int, seed: int) -> Head:
    rngs = nnx.Rngs(seed)
    return Head(pooler.build(reader.width, causal=reader.backbone._config.causal, rngs=rngs), outputs, rngs=rngs)


class Readings(NamedTuple):
    # For each text, its pooled vector or the head's outputs, whichever was asked for.
    values: Float[np.ndarray, "texts width"]
    # What the pooler reports of these texts.
    report: dict[str, float]


def run_head(head: Head, batcher: Batcher, states: Iterable[States], *, vectors: bool = False) -> Readings:
    """Runs the head, without training it, over texts' states."""
    found = [np.zeros((0, head.pooler.output_width if vectors else head.linear.out_features), np.float32)]
    totals: defaultdict[str, float] = defaultdict(float)
    for texts in batcher.split(states):
        pooled, outputs, tallies = jax.device_get(_forward(head, batcher(texts), batcher.slots))
        found.append((pooled if vectors else outputs)[: len(texts)].copy())
        for tally in tallies:
            for name, count in tally.items():
                totals[name] += float(count)
    return Readings(np.concatenate(found), head.pooler.report(totals))


@partial(jax.jit, static_argnames="slots")
def _forward(head: Head, batch: Batch, slots: int) -> tuple[Array, Array, list[dict[str, Array]]]:
    vectors = head.pool(batch, slots)
    return vectors, head(vectors), [head.pooler.tally(*block) for block in batch]
