"""The base of poolers that read token states, on packed rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import chex
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.errors import layer_number
from glot_jax.poolers.base import BackboneFacts, Pooler, PoolerConfig, Sample, Vectors

States = Float[ArrayLike, "rows length width"]
# Each token's text, from 0 to slots − 1, and −1 for padding. A text lies within one row.
Segments = Int[ArrayLike, "rows length"]


class TokenPooler(Pooler):
    """Turns packed rows into one vector of `output_width` for each slot. An empty slot's vector must be finite."""

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        """Pools each text's token states.

        Args:
            states: [rows, length, width]. A row may hold several texts.
            segments: [rows, length]. Each token's text, from 0 to `slots` − 1, and −1 for padding.
            slots: The number of vectors to give. It must be static under `jit`.
            key: A fresh random key during training, for dropout, and None otherwise.

        Returns:
            The vectors, [slots, output_width].
        """
        raise NotImplementedError

    def calibrate(self, sample: Sample) -> None:
        """Sets what is found on the training texts and never trained, such as τ and the standardiser.

        Args:
            sample: Batches of training texts, each as (states, segments).
        """

    def pool_batch(self, blocks: Sample, layer_means: object, slots: int, key: Array | None) -> Vectors:
        return join_blocks([self(*block, slots, key=key) for block in blocks], blocks, slots, self.output_width)

    def calibrate_batch(self, blocks: Sample, layer_means: object) -> None:
        self.calibrate(blocks)


@dataclass(frozen=True, kw_only=True)
class TokenPoolerConfig(PoolerConfig):
    """The base of a token pooler's settings.

    Args:
        layer: The one to read. 0 is the embedding output, and negative numbers count from the end.
    """

    layer: int = -1

    def reads(self, depth: int) -> tuple[int, ...]:
        return (layer_number(self.layer, depth),)

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> TokenPooler:
        """Builds the pooler that these settings describe.

        Args:
            width: The width of the backbone's states.
            causal: Whether they come from a decoder.
            rngs: For the first weights.

        Returns:
            An untrained pooler.
        """
        raise NotImplementedError

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> TokenPooler:
        return self.build(source.width * len(self.reads(source.depth)), causal=source.causal, rngs=rngs)


def check_rows(states: States, segments: Segments, width: int) -> None:
    chex.assert_shape(states, (None, None, width))
    chex.assert_shape(segments, jnp.shape(states)[:2])


def join_blocks(by_block: Sequence[Vectors], blocks: Sample, slots: int, width: int) -> Vectors:
    """Each slot's vector from the block that holds its text; zeros if it is empty."""
    joined = jnp.zeros((slots, width))
    for vectors, (_, segments) in zip(by_block, blocks, strict=True):
        joined += jnp.where(membership(segments, slots).any(1, keepdims=True), vectors, 0)
    return joined


def membership(segments: Segments, slots: int) -> Bool[Array, "slots tokens"]:
    """Which of the tokens, with the rows laid end to end, belong to each slot."""
    return jnp.arange(slots)[:, None] == jnp.ravel(segments)[None, :]


def flatten_rows(states: ArrayLike) -> Float[Array, "tokens width"]:
    return jnp.asarray(states, jnp.float32).reshape(-1, jnp.shape(states)[-1])
