"""Where a decoder's attention goes, block by block."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from glot_jax.arach.mass import AttentionMass, StreamMass
from glot_jax.backbones.attention import AttentionStrategy
from glot_jax.backbones.decoder import Decoder, Layer
from glot_jax.backbones.decoder_block import DecoderBlock
from glot_jax.backbones.network import TokenRows
from glot_jax.backbones.row_attention import AttentionMask, attend_in_rows


def attention_mass(decoder: Decoder, strategy: AttentionStrategy, calls: Iterable[TokenRows]) -> AttentionMass:
    sums, tokens = [], 0
    for rows in calls:
        inputs = zip(decoder.blocks, decoder.layers(rows, strategy), strict=False)
        masses = [_sum_mass(block, number, layer, rows, strategy) for number, (block, layer) in enumerate(inputs)]
        sums.append(np.stack(masses, axis=-1, dtype=np.float64))
        tokens += int(np.count_nonzero(np.asarray(rows.segments) >= 0))
    return AttentionMass(*(StreamMass(*stream) for stream in np.sum(sums, axis=0) / tokens))


@jax.jit
def _sum_mass(
    block: DecoderBlock, number: ArrayLike, layer: Layer, rows: TokenRows, strategy: AttentionStrategy
) -> Float[Array, "streams 3"]:
    """Summed over positions, in the order of `StreamMass`'s fields."""
    query, keys, values = block.project(layer.streams, layer.positions)
    # Attending to values that mark each key's kind gives each kind's share.
    kinds = jax.nn.one_hot(jnp.where(jnp.asarray(rows.positions) == 0, 0, 2), 3)
    marks = jnp.broadcast_to(kinds[None, :, :, None], (1, *keys.shape[1:-1], 3))
    if (extra := strategy.extra_key(number, keys, values)) is not None:
        extra = extra._replace(value=jax.nn.one_hot(jnp.ones((1, 1, keys.shape[3]), int), 3))
    mask = AttentionMask(rows.segments, causal=True, window=block.window)
    shares = attend_in_rows(query, keys, marks, mask, extra, block.config.attention_cap).mean(3)
    return shares.sum((1, 2), where=(jnp.asarray(rows.segments) >= 0)[None, :, :, None])
