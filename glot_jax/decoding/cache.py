"""The key-value cache. It holds the token stream alone, so its size is the same under every strategy."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from glot_jax.backbones.attention import attend, visible_keys
from glot_jax.backbones.network import TokenRows
from glot_jax.decoding.causal_lm import CausalLM
from glot_jax.features.calls import packed_calls
from glot_jax.features.tokenizing import TokenIds


class BlockCache(NamedTuple):
    """Row r, place p holds token p of sequence r."""

    keys: Float[Array, "rows groups capacity size"]
    values: Float[Array, "rows groups capacity size"]


Cache = list[BlockCache]


def prefill(model: CausalLM, sequences: Sequence[TokenIds], capacity: int) -> Cache:
    """A cache that has read these sequences, which are packed for that as for scoring."""
    config = model.decoder.config
    dtype = model.decoder.embeddings.tokens.embedding.dtype
    shape = (len(sequences), config.groups, capacity, config.head_size)
    cache = [BlockCache(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype)) for _ in range(config.depth)]
    for rows, places in packed_calls(sequences, mesh=model.decoder.mesh):
        sequence_of_slot = np.zeros(rows.slots, np.int32)
        sequence_of_slot[: len(places)] = list(places)
        blocks = zip(cache, islice(model.decoder.layers(rows, model.strategy), 1, None), strict=True)
        cache = [_write(kept, rows, sequence_of_slot, block.keys, block.values) for kept, block in blocks]
    return cache


def read_token(
    model: CausalLM, cache: Cache, ids: Int[Array, " rows"], places: Int[Array, " rows"]
) -> tuple[Float[Array, "rows vocabulary"], Cache]:
    """Reads one more token of each sequence, and gives the logits of the next."""
    decoder, _, strategy = model
    rows = TokenRows(ids[:, None], places[:, None], jnp.arange(len(ids))[:, None], slots=len(ids))
    distances = places[:, None, None] - jnp.arange(cache[0].keys.shape[2])[None, None, :]
    streams, positions = decoder.embeddings(rows, strategy)
    updated = []
    for number, (block, kept) in enumerate(zip(decoder.blocks, cache, strict=True)):
        query, keys, values = block.project(streams, positions)
        kept = _write(kept, rows, jnp.arange(len(ids)), keys[0], values[0])
        updated.append(kept)
        mask = visible_keys(distances, block.window)
        extra = strategy.extra_key(number, keys, values)
        attended = attend(query, kept.keys, kept.values, mask, extra, decoder.config.attention_cap)
        streams = block.finish(streams, attended)
    return model.head(decoder.final_norm(streams[0, :, 0])), updated


@partial(jax.jit, donate_argnames="cache")
def _write(
    cache: BlockCache, rows: TokenRows, sequence_of_slot: Int[Array, " slots"], keys: ArrayLike, values: ArrayLike
) -> BlockCache:
    sequences = jnp.where(jnp.asarray(rows.segments) < 0, -1, sequence_of_slot[rows.segments])

    def put(kept: Array, new: ArrayLike) -> Array:
        # Padding has segment −1, and is dropped.
        return kept.at[sequences, :, rows.positions].set(new, mode="drop", wrap_negative_indices=False)

    return BlockCache(put(cache.keys, keys), put(cache.values, values))
