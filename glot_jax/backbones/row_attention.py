"""Attention within packed rows, where a token sees its own text only. The rows' length and device pick the form."""

import math
import os
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from glot_jax.backbones.attention import (
    Attended,
    ExtraKey,
    Keys,
    Queries,
    ReadKeys,
    Sums,
    Visible,
    attention_sums,
    visible_keys,
)

# Longer rows go block by block, so that no array is tokens × tokens.
_LONGEST_WHOLE, _BLOCK = 2048, 512
# Causal bands skip nearly half of the products, but each adds to the compiled program.
_BAND = 256


class Sight(NamedTuple):
    """What a query may see."""

    segments: Int[ArrayLike, "rows length"]
    causal: bool
    window: int | None = None

    def visible(self, queries: Int[Array, " queries"], keys: Int[Array, " keys"]) -> Visible:
        """Between these places of each row."""
        segments = jnp.asarray(self.segments)
        same_text = segments[:, queries, None] == segments[:, None, keys]
        if not self.causal:
            return same_text
        return same_text & visible_keys(queries[None, :, None] - keys[None, None, :], self.window)


def attend_in_rows(
    query: Queries, keys: Keys, values: Array, sight: Sight, extra: ExtraKey | None = None, cap: float | None = None
) -> Attended:
    """From scaled queries, to the token stream's keys and values. The result has the values' dtype."""
    length = query.shape[2]
    if extra is None and cap is None and length <= _LONGEST_WHOLE and (kernel := _fused_kernel(query, values)):
        mask = sight.visible(jnp.arange(length), jnp.arange(length))[:, None]
        fused = partial(jax.nn.dot_product_attention, mask=mask, scale=1.0, implementation=kernel)
        return fused(query[0], keys[0], values[0])[None]
    part = partial(_part, query, keys[0].swapaxes(1, 2), values[0].swapaxes(1, 2), sight, cap)
    if length > _LONGEST_WHOLE:
        return _by_blocks(part, sight, extra, length).astype(values.dtype)
    band = _BAND if sight.causal else length
    ends = ((start, min(start + band, length)) for start in range(0, length, band))
    bands = [part((start, end - start), (0, end), extra).mean for start, end in ends]
    return jnp.concatenate(bands, axis=2).astype(values.dtype)


def _part(
    query: Queries,
    keys: ReadKeys,
    values: ReadKeys,
    sight: Sight,
    cap: float | None,
    reading: tuple[ArrayLike, int],
    read: tuple[ArrayLike, int],
    extra: ExtraKey | None,
) -> Sums:
    """For a span of the queries and a span of the keys, each given as its start and size."""

    def cut(x: Array, span: tuple[ArrayLike, int], axis: int = 2) -> Array:
        return jax.lax.dynamic_slice_in_dim(x, *span, axis)

    if extra is not None and extra.key.shape[1] > 1:
        extra = extra._replace(key=cut(extra.key, reading, 1))
    if extra is not None and extra.value.shape[1] > 1:
        extra = extra._replace(value=cut(extra.value, reading, 1))
    visible = sight.visible(jnp.arange(reading[1]) + reading[0], jnp.arange(read[1]) + read[0])
    return attention_sums(cut(query, reading), cut(keys, read), cut(values, read), visible, extra, cap)


def _by_blocks(part: partial[Sums], sight: Sight, extra: ExtraKey | None, length: int) -> Attended:
    """An online softmax (Milakov and Gimelshein, 2018). Blocks that are in the future or past the window never run."""
    size = math.gcd(length, _BLOCK)

    def attend_from(own: Array) -> Attended:
        def add(number: Array, sums: Sums) -> Sums:
            other = number + (number >= own)
            return sums.merged(part((own * size, size), (other * size, size), None))

        first = 0 if sight.window is None else jnp.maximum(0, own - math.ceil((sight.window - 1) / size))
        last = own if sight.causal else length // size - 1
        return jax.lax.fori_loop(first, last, add, part((own * size, size), (own * size, size), extra)).mean

    blocks = jnp.moveaxis(jax.lax.map(attend_from, jnp.arange(length // size)), 0, 2)
    return blocks.reshape(*blocks.shape[:2], length, *blocks.shape[4:])


def _fused_kernel(query: Queries, values: Array) -> str | None:
    """cuDNN's takes 16-bit floats, on Ampere or later."""
    if jax.default_backend() != "gpu" or os.environ.get("GLOT_CUDNN") == "0":
        return None
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    size = query.shape[-1]
    suits = query.dtype == values.dtype == jnp.bfloat16 and size % 8 == 0 and size <= 128 and query.shape[2] % 2 == 0
    return "cudnn" if suits and major.isdecimal() and int(major) >= 8 else None
