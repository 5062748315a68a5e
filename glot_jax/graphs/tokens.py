"""GLOT's token graph: tokens i and j of one text are joined where cos(x_i, x_j) > τ, and each has one self loop."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import jraph
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

# Up to this many tokens a text's graph is a dense mask; a longer text gets an edge list with capped neighbourhoods.
DENSE_LIMIT = 512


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
    """The token graph as a dense mask. `segments` gives each token's text, and −1 for padding; the default is one text.

    >>> token_mask(jnp.array([[1.0, 0.0], [1.0, 0.1], [0.0, 1.0]]), tau=0.6).astype(int).tolist()
    [[1, 1, 0], [1, 1, 0], [0, 0, 1]]
    """
    joined = cosines(states) > tau
    if segments is not None:
        joined &= token_pairs(segments)
    return joined | _self_loops(joined)


def token_graph(
    states: Float[ArrayLike, "tokens width"],
    tau: Float[ArrayLike, ""] | int,
    segments: Int[ArrayLike, " tokens"] | None = None,
    *,
    max_neighbours: int | None = None,
) -> jraph.GraphsTuple:
    """The token graph as an edge list of fixed size, so that it can be built under `jit`.

    A token receives from at most `max_neighbours` tokens: itself, and those most like it. The result is padded as
    `jraph.pad_with_graphs` would: a second graph holds one last node of zeros, and all the unused edges.

    >>> graph = token_graph(jnp.array([[1.0, 0.0], [1.0, 0.1], [0.0, 1.0]]), tau=0.6)
    >>> jraph.unpad_with_graphs(graph).senders.tolist()
    [0, 1, 1, 0, 2]
    """
    states = jnp.asarray(states)
    tokens = len(states)
    neighbours = tokens if max_neighbours is None else min(max_neighbours, tokens)
    closeness = jnp.where(token_mask(states, tau, segments), cosines(states), -jnp.inf)
    closeness, senders = jax.lax.top_k(jnp.where(_self_loops(closeness), jnp.inf, closeness), neighbours)
    used = closeness.ravel() > -jnp.inf
    used_first = jnp.argsort(~used, stable=True)
    return jraph.GraphsTuple(
        nodes=jnp.pad(states, ((0, 1), (0, 0))),
        edges=None,
        senders=jnp.where(used, senders.ravel(), tokens)[used_first],
        receivers=jnp.where(used, jnp.repeat(jnp.arange(tokens), neighbours), tokens)[used_first],
        globals=None,
        n_node=jnp.array([tokens, 1]),
        n_edge=jnp.stack([used.sum(), (~used).sum()]),
    )


def tau_for_density(batches: Iterable[tuple[ArrayLike, ArrayLike]], density: float) -> float:
    """The τ that joins this share of the token pairs in these (states, segments) batches."""
    found = [np.asarray(_pair_cosines(states, segments)).ravel() for states, segments in batches]
    values = np.concatenate([pairs[~np.isnan(pairs)] for pairs in found])
    if density == 0 or not len(values):
        return 1.0
    return -1.0 if density == 1 else float(np.quantile(values, 1 - density))


@jax.jit
def _pair_cosines(states: ArrayLike, segments: ArrayLike) -> Array:
    return jnp.where(token_pairs(segments), cosines(states), jnp.nan)


def _self_loops(like: Array) -> Array:
    return jnp.broadcast_to(jnp.eye(like.shape[-1], dtype=bool), like.shape)
