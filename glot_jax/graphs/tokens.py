"""GLOT's token graph: tokens i and j of one text are joined where cos(x_i, x_j) > τ, and each has one self loop."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.graphs.edges import GraphsTuple

# Up to this many tokens a text's graph is a dense mask; a longer text gets an edge list with capped neighbourhoods.
DENSE_LIMIT = 512
_BLOCK = 256
_ROUNDING = 1e-6


def cosines(states: Float[ArrayLike, "*rows tokens width"]) -> Float[Array, "*rows tokens tokens"]:
    """At full precision, since an accelerator's rounding would flip edges near τ. A zero vector has cosine 0."""
    x = jax.lax.stop_gradient(jnp.asarray(states, jnp.float32))
    products = jnp.einsum("...id,...jd->...ij", x, x, precision=jax.lax.Precision.HIGHEST)
    scales = jax.lax.rsqrt(jnp.maximum(jnp.diagonal(products, axis1=-2, axis2=-1), 1e-24))
    return jnp.clip(products * (scales[..., :, None] * scales[..., None, :]), -1, 1)


def token_pairs(segments: Int[ArrayLike, "*rows tokens"]) -> Bool[Array, "*rows tokens tokens"]:
    """The pairs that an edge could join: two different tokens of one text."""
    receiver, sender = jnp.asarray(segments)[..., :, None], jnp.asarray(segments)[..., None, :]
    same_text = (receiver == sender) & (receiver >= 0)
    return same_text & ~_self_loops(same_text)


def token_mask(
    states: Float[ArrayLike, "*rows tokens width"],
    tau: Float[ArrayLike, ""] | int,
    segments: Int[ArrayLike, "*rows tokens"] | None = None,
) -> Bool[Array, "*rows tokens tokens"]:
    """Builds GLOT's token graph as a dense mask: i and j are joined where cos(x_i, x_j) > τ, and each has a self loop.

    Args:
        states: [*rows, tokens, width].
        tau: The threshold τ.
        segments: [*rows, tokens]. Each token's text, and −1 for padding. By default a row is one text.

    Returns:
        A symmetric boolean array [*rows, tokens, tokens].

    Examples:
        >>> token_mask(jnp.array([[1.0, 0.0], [1.0, 0.1], [0.0, 1.0]]), tau=0.6).astype(int).tolist()
        [[1, 1, 0], [1, 1, 0], [0, 0, 1]]
    """
    joined = cosines(states) > tau
    if segments is not None:
        chex.assert_shape(segments, jnp.shape(states)[:-1])
        joined &= token_pairs(segments)
    return joined | _self_loops(joined)


def token_graph(
    states: Float[ArrayLike, "tokens width"],
    tau: Float[ArrayLike, ""] | int,
    segments: Int[ArrayLike, " tokens"] | None = None,
    *,
    max_neighbours: int | None = None,
) -> GraphsTuple:
    """Builds the same graph as `token_mask`, as an edge list of fixed size, so that it works under `jit`.

    Args:
        states: [tokens, width].
        tau: The threshold τ.
        segments: [tokens]. Each token's text, and −1 for padding. By default they are one text.
        max_neighbours: A token receives from at most this many tokens: itself, and those most like it.

    Returns:
        A jraph `GraphsTuple`, padded as `jraph.pad_with_graphs` would: a second graph holds one last node of zeros,
        and all the unused edges.

    Examples:
        >>> graph = token_graph(jnp.array([[1.0, 0.0], [1.0, 0.1], [0.0, 1.0]]), tau=0.6)
        >>> import jraph
        >>> jraph.unpad_with_graphs(graph).senders.tolist()
        [0, 1, 1, 0, 2]
    """
    states = jnp.asarray(states)
    chex.assert_rank(states, 2)
    tokens = len(states)
    if segments is not None:
        chex.assert_shape(segments, (tokens,))
    neighbours = tokens if max_neighbours is None else min(max_neighbours, tokens)

    def closest(receivers: Array, to_others: Array) -> Sequence[Array]:
        closeness = jnp.where(to_others > tau, to_others, -jnp.inf)
        return jax.lax.top_k(closeness.at[jnp.arange(len(receivers)), receivers].set(jnp.inf), neighbours)

    closeness, senders = _by_blocks(closest, states, jnp.zeros(tokens, int) if segments is None else segments)
    used = closeness.ravel() > -jnp.inf
    used_first = jnp.argsort(~used, stable=True)
    import jraph

    return jraph.GraphsTuple(
        nodes=jnp.pad(states, ((0, 1), (0, 0))),
        edges=None,
        senders=jnp.where(used, senders.ravel(), tokens)[used_first],
        receivers=jnp.where(used, jnp.repeat(jnp.arange(tokens), neighbours), tokens)[used_first],
        globals=None,
        n_node=jnp.array([tokens, 1]),
        n_edge=jnp.stack([used.sum(), (~used).sum()]),
    )


def capped_mask(
    states: Float[ArrayLike, "rows tokens width"], mask: Bool[Array, "rows tokens tokens"], max_neighbours: int
) -> Bool[Array, "rows tokens tokens"]:
    """Of the edges in `token_mask`, those that `token_graph` keeps under this cap."""
    closeness = jnp.where(_self_loops(mask), jnp.inf, jnp.where(mask, cosines(states), -jnp.inf))
    _, senders = jax.lax.top_k(closeness, jax.core.min_dim(max_neighbours, mask.shape[-1]))
    mark = jax.vmap(jax.vmap(lambda row, chosen: jnp.zeros_like(row).at[chosen].set(True)))
    return mask & mark(mask, senders)


def count_neighbours(
    states: Float[ArrayLike, "tokens width"], tau: Float[ArrayLike, ""], segments: Int[ArrayLike, " tokens"]
) -> tuple[Int[Array, " tokens"], Int[Array, " tokens"]]:
    """For each token, how many others are above τ, and how many others its text has."""
    return _by_blocks(lambda _, to_others: ((to_others > tau).sum(1), (to_others > -jnp.inf).sum(1)), states, segments)


def tau_for_density(batches: Sequence[tuple[ArrayLike, ArrayLike]], density: float) -> float:
    """The τ that joins this share of the token pairs in these (states, segments) batches.

    Where rows are long, the pairs of every nth token stand for all.
    """
    if density == 0:
        return 1.0
    stride = math.ceil(max(jnp.shape(segments)[1] for _, segments in batches) / DENSE_LIMIT)
    found = (np.asarray(_sampled_cosines(states, segments, stride)) for states, segments in batches)
    values = np.concatenate([pairs[pairs > -np.inf] for pairs in found])
    if not len(values):
        return 1.0
    if density == 1:
        return -1.0
    # Halfway to the next cosine, since rounding would decide the edge of a pair that lay at τ itself.
    cut = np.quantile(values, 1 - density) + _ROUNDING
    return float(values[values <= cut].max() + values.min(initial=1, where=values > cut)) / 2


@partial(jax.jit, static_argnames="stride")
def _sampled_cosines(states: Array, segments: Array, stride: int) -> Float[Array, "rows sampled tokens"]:
    receivers = jnp.arange(stride // 2, segments.shape[1], stride)
    return jax.vmap(partial(_to_others, receivers))(_units(states), segments)


def _by_blocks(reduce: Callable[[Array, Array], Any], states: ArrayLike, segments: ArrayLike) -> Any:
    """Applies `reduce` to a block of receivers and their cosines at a time, so that no array is tokens × tokens."""
    units, tokens = _units(states), jnp.shape(segments)[0]
    size = min(tokens, _BLOCK)
    blocks = jnp.minimum(jnp.arange(tokens + -tokens % size), tokens - 1).reshape(-1, size)
    found = jax.lax.map(lambda block: reduce(block, _to_others(block, units, jnp.asarray(segments))), blocks)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:tokens], found)


def _to_others(receivers: Array, units: Array, segments: Array) -> Float[Array, "receivers tokens"]:
    """Cosines with the other tokens of the same text, and −∞ elsewhere."""
    products = jnp.einsum("id,jd->ij", units[receivers], units, precision=jax.lax.Precision.HIGHEST)
    own = segments[receivers, None]
    is_pair = (own == segments[None]) & (own >= 0) & (receivers[:, None] != jnp.arange(len(segments))[None])
    return jnp.where(is_pair, jnp.clip(products, -1, 1), -jnp.inf)


def _units(states: ArrayLike) -> Array:
    x = jax.lax.stop_gradient(jnp.asarray(states, jnp.float32))
    return x * jax.lax.rsqrt(jnp.maximum(jnp.sum(x**2, -1, keepdims=True), 1e-24))


def _self_loops(like: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(like.shape[-1], dtype=bool), like.shape)
