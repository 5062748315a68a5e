"""Attention in packed rows as ordinary array code, which serves every case on every device."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from glot_jax.backbones.attention import Attended, ExtraKey, Keys, Queries, Sums, Values, attention_sums
from glot_jax.backbones.attention_mask import AttentionMask, pad_to_multiple

# Longer rows go block by block, so that no array is tokens × tokens.
LONGEST_WHOLE = 2048
_BLOCK = 512
# Causal bands skip nearly half of the products, but each adds to the compiled program.
_BAND = 256
# With a form's name, it marks that form's operations in a program and in a profile.
FORM_SCOPE = "attention_as_"

Blocks = Float[Array, "blocks rows groups block size"]


def attend_plainly(
    query: Queries, keys: Keys, values: Values, mask: AttentionMask, extra: ExtraKey | None, cap: float | None
) -> Attended:
    attend = attend_by_blocks if query.shape[2] > LONGEST_WHOLE else _attend_by_bands
    return attend(query, keys, values, mask, extra, cap)


@jax.named_scope(FORM_SCOPE + "plain")
def _attend_by_bands(
    query: Queries, keys: Keys, values: Values, mask: AttentionMask, extra: ExtraKey | None, cap: float | None
) -> Attended:
    length = query.shape[2]
    read_keys = keys[0].swapaxes(1, 2)
    read_values = values[0].swapaxes(1, 2)
    band = _BAND if mask.causal else length
    bands = []
    for start in range(0, length, band):
        end = min(start + band, length)
        places = jnp.arange(start, end), jnp.arange(end)
        band_extra = _slice_extra(extra, start, end - start)
        band_query = query[:, :, start:end]
        read = read_keys[:, :, :end], read_values[:, :, :end]
        sums = attention_sums(band_query, *read, mask.visible(*places), band_extra, cap, mask.logit_bias(*places))
        bands.append(sums.mean)
    return jnp.concatenate(bands, axis=2).astype(values.dtype)


@jax.named_scope(FORM_SCOPE + "blockwise")
def attend_by_blocks(
    query: Queries, keys: Keys, values: Values, mask: AttentionMask, extra: ExtraKey | None, cap: float | None
) -> Attended:
    """An online softmax (Milakov and Gimelshein, 2018). Blocks that are in the future or past the window never run.

    The backward pass computes each block's weights again, so its memory too grows only with the length.
    """
    streams, rows, length, heads, _ = query.shape
    size = min(_BLOCK, length)
    key_blocks = _in_blocks(keys[0], size)
    value_blocks = _in_blocks(values[0], size)
    query_blocks = pad_to_multiple(query, 2, size).reshape(streams, rows, len(key_blocks), size, heads, -1)
    if extra is not None:
        extra = ExtraKey(_pad_positions(extra.key, size), _pad_positions(extra.value, size), extra.offset)
    attend = jax.checkpoint(partial(_attend_from_block, cap=cap), prevent_cse=False)
    shared = (key_blocks, value_blocks, mask.padded(size), extra)
    numbered = (jnp.arange(len(key_blocks)), jnp.moveaxis(query_blocks, 2, 0))
    blocks = jax.lax.map(lambda block: attend(*block, *shared), numbered)
    attended = jnp.moveaxis(blocks, 0, 2).reshape(streams, rows, -1, heads, values.shape[-1])
    return attended[:, :, :length].astype(values.dtype)


def _attend_from_block(
    own: Int[Array, ""],
    query: Queries,
    keys: Blocks,
    values: Blocks,
    mask: AttentionMask,
    extra: ExtraKey | None,
    cap: float | None,
) -> Attended:
    """From the queries of block number `own`."""
    count, _, _, size, _ = keys.shape
    places = jnp.arange(size)

    def sums_of(number: Array, block_keys: Array, block_values: Array, extra: ExtraKey | None = None) -> Sums:
        between = own * size + places, number * size + places
        visible = mask.visible(*between)
        return attention_sums(query, block_keys, block_values, visible, extra, cap, mask.logit_bias(*between))

    # Reverse mode needs a loop of fixed length, so a step that has nothing to add is skipped by a condition.
    @partial(jax.checkpoint, prevent_cse=False)
    def add(sums: Sums, block: tuple[Array, Array, Array]) -> tuple[Sums, None]:
        number = block[0]
        is_needed = number < own if mask.causal else number != own
        return jax.lax.cond(is_needed, lambda: sums.merged(sums_of(*block)), lambda: sums), None

    others = (jnp.arange(count), keys, values)
    if mask.window is not None:
        reach = math.ceil((mask.window - 1) / size)
        span = min(reach if mask.causal else 2 * reach + 1, count)
        first = jnp.clip(own - reach, 0, count - span)
        others = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, span), others)
    diagonal = sums_of(own, keys[own], values[own], _slice_extra(extra, own * size, size))
    sums, _ = jax.lax.scan(add, diagonal, others)
    return sums.mean


def _in_blocks(x: Float[Array, "rows length groups size"], block: int) -> Blocks:
    rows, _, groups, size = x.shape
    return pad_to_multiple(x, 1, block).reshape(rows, -1, block, groups, size).transpose(1, 0, 3, 2, 4)


def _pad_positions(x: Float[Array, "#rows #length groups size"], block: int) -> Array:
    return x if x.shape[1] == 1 else pad_to_multiple(x, 1, block)


def _slice_extra(extra: ExtraKey | None, start: ArrayLike, size: int) -> ExtraKey | None:
    """For a span of the queries. A key or value that all positions share stays whole."""

    def cut(x: Float[Array, "#rows #length groups size"]) -> Array:
        return x if x.shape[1] == 1 else jax.lax.dynamic_slice_in_dim(x, start, size, axis=1)

    return None if extra is None else ExtraKey(cut(extra.key), cut(extra.value), extra.offset)
