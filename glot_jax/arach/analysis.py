"""Where a decoder's attention goes, block by block."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from glot_jax.arach.mass import AttentionMass, StreamMass
from glot_jax.backbones.attention import AttentionStrategy, attention_weights
from glot_jax.backbones.decoder import Decoder, Layer, visible_in_rows
from glot_jax.backbones.decoder_block import DecoderBlock
from glot_jax.backbones.network import TokenRows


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
    visible, extra = visible_in_rows(rows, block.window), strategy.extra_key(number, keys, values)
    weights = attention_weights(query, keys[0].swapaxes(1, 2), visible, extra, block.config.attention_cap)
    is_first = (jnp.asarray(rows.positions) == 0)[:, None, None, None, None, :]
    first, rest = (weights.tokens.sum(-1, keepdims=True, where=chosen) for chosen in (is_first, ~is_first))
    shares = (jnp.concatenate([first, weights.extra, rest], -1) / weights.total).mean((1, 3))
    return shares.sum((0, 2), where=(jnp.asarray(rows.segments) >= 0)[:, None, :, None])
