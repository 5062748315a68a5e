"""Attention, and the protocol through which a plug-in changes a decoder's."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.backbones.layers import matmul_precision

Queries = Float[Array, "streams rows length heads size"]
Keys = Float[Array, "streams rows length groups size"]
Values = Float[Array, "streams rows length groups out"]
Attended = Float[Array, "streams rows length heads out"]
# Laid out as the products want them, which is also how the cache keeps them.
ReadKeys = Float[Array, "rows groups keys size"]
Visible = Bool[Array, "rows length keys"]


class ExtraKey(NamedTuple):
    """One more key for each position, which every stream's query there sees.

    Attributes:
        key: [rows, length, groups, size]. The first two axes may have size 1, to serve all positions.
        value: Of the same shape.
        offset: A number that is added to the key's logit.
    """

    key: Float[Array, "#rows #length groups size"]
    value: Float[Array, "#rows #length groups size"]
    offset: Float[ArrayLike, ""]


class AttentionStrategy(Protocol):
    """How a decoder attends. It is a pytree, such as a `NamedTuple`, so its numbers change with no new compilation.

    It may run further streams through the blocks beside the tokens' own, which is stream 0. Every stream's queries read
    the token stream's keys, and one extra key. Both methods run under `jit`, and in generation see one position at a
    time, so neither may mix positions.
    """

    def streams(
        self, embeddings: Float[Array, "rows length width"], positions: Int[Array, "rows length"]
    ) -> tuple[Float[Array, "streams rows length width"], Int[Array, "streams rows length"]]:
        """Lays out what enters the first block.

        Args:
            embeddings: The tokens', [rows, length, width].
            positions: The tokens', [rows, length], from 0.

        Returns:
            Each stream's embeddings and positions, with the streams along a new first axis.
        """

    def extra_key(self, block: Int[ArrayLike, ""], keys: Keys, values: Keys) -> ExtraKey | None:
        """Gives the one key that each position sees beside the tokens'.

        Args:
            block: The block's number, from 0.
            keys: That block's, [streams, rows, length, groups, size].
            values: Of the same shape.

        Returns:
            The key with its value and offset, or None for no such key.
        """


class Plain(NamedTuple):
    """The model as it was trained."""

    def streams(self, embeddings: Array, positions: Array) -> tuple[Array, Array]:
        return embeddings[None], positions[None]

    def extra_key(self, block: ArrayLike, keys: Keys, values: Keys) -> None:
        return None


class Sums(NamedTuple):
    """Attention to some of the keys, before the softmax's division. Weights are exp(logit − peak), in float32."""

    values: Float[Array, "rows groups streams readers length out"]
    weights: Float[Array, "rows groups streams readers length 1"]
    peak: Float[Array, "rows groups streams readers length 1"]

    def merged(self, other: "Sums") -> "Sums":
        peak = jnp.maximum(self.peak, other.peak)
        ours, theirs = jnp.exp(self.peak - peak), jnp.exp(other.peak - peak)
        return Sums(ours * self.values + theirs * other.values, ours * self.weights + theirs * other.weights, peak)

    @property
    def mean(self) -> Attended:
        rows, groups, streams, readers, length, _ = self.values.shape
        by_head = (self.values / self.weights).transpose(2, 0, 4, 1, 3, 5)
        return by_head.reshape(streams, rows, length, groups * readers, -1)


def visible_keys(distances: Int[Array, "rows length keys"], window: int | None) -> Visible:
    """`distances` counts how many tokens a key lies before its query."""
    return distances >= 0 if window is None else (distances >= 0) & (distances < window)


def attention_sums(
    query: Queries,
    keys: ReadKeys,
    values: Array,
    visible: Visible,
    extra: ExtraKey | None,
    cap: float | None,
    bias: Float[Array, "heads length keys"] | None = None,
) -> Sums:
    """From scaled queries, of which `heads / groups` read each group of keys. The offset comes after the soft cap."""
    streams, rows, length, _, size = query.shape
    groups = keys.shape[1]
    precision = matmul_precision()
    grouped = query.reshape(streams, rows, length, groups, -1, size).transpose(1, 3, 0, 4, 2, 5)
    flat = grouped.reshape(rows, groups, -1, size)
    logits = jnp.einsum("rgqd,rgkd->rgqk", flat, keys, precision=precision, preferred_element_type=jnp.float32)
    logits = soft_cap(logits.reshape(*grouped.shape[:-1], -1), cap)
    if bias is not None:
        logits += bias.reshape(1, groups, 1, *logits.shape[3:])
    logits = jnp.where(visible[:, None, None, None], logits, jnp.finfo(jnp.float32).min)
    peak = logits.max(-1, keepdims=True)
    if extra is not None:
        logit = soft_cap((grouped * _for_each_reader(extra.key)).sum(-1, keepdims=True), cap) + extra.offset
        peak = jnp.maximum(peak, logit)
    weights = jnp.exp(logits - peak)
    flat = weights.reshape(rows, groups, -1, keys.shape[2]).astype(values.dtype)
    mixed = jnp.matmul(flat, values, precision=precision, preferred_element_type=jnp.float32)
    mixed, total = mixed.reshape(*weights.shape[:-1], -1), weights.sum(-1, keepdims=True)
    if extra is None:
        return Sums(mixed, total, peak)
    on_extra = jnp.exp(logit - peak)
    return Sums(mixed + on_extra * _for_each_reader(extra.value), total + on_extra, peak)


def attend(
    query: Queries, keys: ReadKeys, values: ReadKeys, visible: Visible, extra: ExtraKey | None, cap: float | None = None
) -> Queries:
    return attention_sums(query, keys, values, visible, extra, cap).mean.astype(query.dtype)


def soft_cap(logits: Array, cap: float | None) -> Array:
    return logits if cap is None else cap * jnp.tanh(logits / cap)


def _for_each_reader(x: Float[Array, "#rows #length groups size"]) -> Float[Array, "#rows groups 1 1 #length size"]:
    return x.swapaxes(1, 2)[:, :, None, None].astype(jnp.float32)
