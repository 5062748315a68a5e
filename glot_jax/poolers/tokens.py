"""The base of poolers that read token states, on packed rows."""

from dataclasses import dataclass

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.errors import layer_number
from glot_jax.poolers.base import Pooler, PoolerConfig, Sample, Source, Vectors

States = Float[ArrayLike, "rows length width"]
# Each token's text, from 0 to slots − 1, and −1 for padding. A text lies within one row.
Segments = Int[ArrayLike, "rows length"]


class TokenPooler(Pooler):
    """Turns packed rows into one vector of `output_width` for each slot. An empty slot's vector must be finite."""

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        """`key` is a fresh random key during training, for dropout, and None otherwise."""
        raise NotImplementedError

    def calibrate(self, sample: Sample) -> None:
        """Sets untrained variables from (states, segments) batches of training texts."""

    def pool_batch(self, blocks: Sample, layer_means: object, slots: int, key: Array | None) -> Vectors:
        vectors = jnp.zeros((slots, self.output_width))
        for states, segments in blocks:
            occupied = membership(segments, slots).any(1, keepdims=True)
            vectors += jnp.where(occupied, self(states, segments, slots, key=key), 0)
        return vectors

    def calibrate_batch(self, blocks: Sample, layer_means: object) -> None:
        self.calibrate(blocks)


@dataclass(frozen=True, kw_only=True)
class TokenPoolerConfig(PoolerConfig):
    # 0 is the embedding output, and negative numbers count from the end.
    layer: int = -1

    def reads(self, depth: int) -> tuple[int, ...]:
        return (layer_number(self.layer, depth),)

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> TokenPooler:
        """A fresh pooler for states of this width. `causal` says that they come from a decoder."""
        raise NotImplementedError

    def build_for(self, source: Source, rngs: nnx.Rngs) -> TokenPooler:
        return self.build(source.width * len(self.reads(source.depth)), causal=source.causal, rngs=rngs)


def membership(segments: Segments, slots: int) -> Bool[Array, "slots tokens"]:
    """Which of the tokens, with the rows laid end to end, belong to each slot."""
    return jnp.arange(slots)[:, None] == jnp.ravel(segments)[None, :]


def flatten_rows(states: ArrayLike) -> Float[Array, "tokens width"]:
    return jnp.asarray(states, jnp.float32).reshape(-1, jnp.shape(states)[-1])
