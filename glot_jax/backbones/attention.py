"""A decoder's attention, and the protocol through which a plug-in changes it.

A strategy may run further streams beside the tokens' own, which is stream 0. Every stream's queries read the token
stream's keys, and one extra key that the strategy supplies. So only the token stream is ever cached.
"""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.backbones.layers import PRECISION

# Bands skip nearly half of the products, but each adds to the compiled program.
_NARROWEST_BAND, _MOST_BANDS = 256, 16

Queries = Float[Array, "streams rows length heads size"]
Keys = Float[Array, "streams rows length groups size"]
# Laid out as the products want them, which is also how the cache keeps them.
ReadKeys = Float[Array, "rows groups keys size"]
Visible = Bool[Array, "rows length keys"]


class ExtraKey(NamedTuple):
    """One more key for each position, always visible, whose logit gets an offset."""

    key: Float[Array, "#rows #length groups size"]
    value: Float[Array, "#rows #length groups size"]
    offset: Float[ArrayLike, ""]


class AttentionStrategy(Protocol):
    """A pytree, so that its numbers change without a new compilation."""

    def streams(
        self, embeddings: Float[Array, "rows length width"], positions: Int[Array, "rows length"]
    ) -> tuple[Float[Array, "streams rows length width"], Int[Array, "streams rows length"]]:
        """Each stream's embeddings and positions, given the tokens' embeddings and their positions from 0."""

    def extra_key(self, block: Int[ArrayLike, ""], keys: Keys, values: Keys) -> ExtraKey | None: ...


class Plain(NamedTuple):
    """The model as it was trained."""

    def streams(self, embeddings: Array, positions: Array) -> tuple[Array, Array]:
        return embeddings[None], positions[None]

    def extra_key(self, block: ArrayLike, keys: Keys, values: Keys) -> None:
        return None


class Weights(NamedTuple):
    """A softmax before its division. Each group of keys is read by `heads / groups` query heads."""

    tokens: Float[Array, "rows groups streams readers length keys"]
    extra: Float[Array, "rows groups streams readers length 1"]
    total: Float[Array, "rows groups streams readers length 1"]


def visible_keys(distances: Int[Array, "rows length keys"], window: int | None) -> Visible:
    """`distances` counts how many tokens a key lies before its query."""
    return distances >= 0 if window is None else (distances >= 0) & (distances < window)


def attention_weights(
    query: Queries, keys: ReadKeys, visible: Visible, extra: ExtraKey | None, cap: float | None = None
) -> Weights:
    """In float32, from queries that are scaled already. The offset is added after the soft cap."""
    streams, rows, length, _, size = query.shape
    groups = keys.shape[1]
    grouped = query.reshape(streams, rows, length, groups, -1, size).transpose(1, 3, 0, 4, 2, 5)
    flat = grouped.reshape(rows, groups, -1, size)
    logits = jnp.einsum("rgqd,rgkd->rgqk", flat, keys, precision=PRECISION, preferred_element_type=jnp.float32)
    logits = soft_cap(logits.reshape(*grouped.shape[:-1], -1), cap)
    logits = jnp.where(visible[:, None, None, None], logits, jnp.finfo(jnp.float32).min)
    peak = logits.max(-1, keepdims=True)
    on_extra = jnp.zeros_like(peak)
    if extra is not None:
        logit = soft_cap((grouped * _for_each_reader(extra.key)).sum(-1, keepdims=True), cap) + extra.offset
        peak = jnp.maximum(peak, logit)
        on_extra = jnp.exp(logit - peak)
    on_tokens = jnp.exp(logits - peak)
    return Weights(on_tokens, on_extra, on_tokens.sum(-1, keepdims=True) + on_extra)


def attend(
    query: Queries, keys: ReadKeys, values: ReadKeys, visible: Visible, extra: ExtraKey | None, cap: float | None = None
) -> Queries:
    weights = attention_weights(query, keys, visible, extra, cap)
    flat = weights.tokens.reshape(*keys.shape[:2], -1, keys.shape[2]).astype(values.dtype)
    mixed = jnp.matmul(flat, values, precision=PRECISION, preferred_element_type=jnp.float32)
    mixed = mixed.reshape(*weights.tokens.shape[:-1], -1)
    if extra is not None:
        mixed += weights.extra * _for_each_reader(extra.value)
    return (mixed / weights.total).transpose(2, 0, 4, 1, 3, 5).reshape(query.shape).astype(query.dtype)


def attend_causally(
    query: Queries, keys: ReadKeys, values: ReadKeys, visible: Visible, extra: ExtraKey | None, cap: float | None = None
) -> Queries:
    """`attend` where no query sees a later key. Queries go in bands, each reading the keys up to its own end."""
    length, attended = query.shape[2], []
    band = max(_NARROWEST_BAND, -(-length // _MOST_BANDS))
    for start in range(0, length, band):
        here, seen, own_extra = slice(start, start + band), slice(start + band), extra
        if extra is not None and extra.key.shape[1] > 1:
            own_extra = extra._replace(key=extra.key[:, here], value=extra.value[:, here])
        attended.append(
            attend(query[:, :, here], keys[:, :, seen], values[:, :, seen], visible[:, here, seen], own_extra, cap)
        )
    return jnp.concatenate(attended, axis=2)


def soft_cap(logits: Array, cap: float | None) -> Array:
    return logits if cap is None else cap * jnp.tanh(logits / cap)


def _for_each_reader(x: Float[Array, "#rows #length groups size"]) -> Float[Array, "#rows groups 1 1 #length size"]:
    return x.swapaxes(1, 2)[:, :, None, None].astype(jnp.float32)
