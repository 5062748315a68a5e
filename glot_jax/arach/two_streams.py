"""ARACH's attention as pure array code (arXiv 2603.11067). Sequences are laid out as in the paper: [hubs; tokens]."""

import chex
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from glot_jax.backbones.attention import ExtraKey
from glot_jax.backbones.row_attention import AttentionMask, attend_in_rows


def two_stream_mask(tokens: int) -> Bool[Array, "2*{tokens} 2*{tokens}"]:
    """Builds ARACH's attention mask, under which hub c_i and token x_i each see c_i and x_1 to x_i.

    Args:
        tokens: T, the number of tokens.

    Returns:
        A boolean array [2T, 2T], over T hubs followed by T tokens. Entry [i, j] says that i attends to j.

    Examples:
        >>> two_stream_mask(2).astype(int).tolist()
        [[1, 0, 1, 0], [0, 1, 1, 1], [1, 0, 1, 0], [0, 1, 1, 1]]
    """
    return jnp.tile(jnp.hstack([jnp.eye(tokens, dtype=bool), jnp.tri(tokens, dtype=bool)]), (2, 1))


def two_stream_attention(
    query: Float[ArrayLike, "*rows both heads size"],
    key: Float[ArrayLike, "*rows both groups size"],
    value: Float[ArrayLike, "*rows both groups size"],
    offset: Float[ArrayLike, ""] | int = -0.5,
) -> Float[Array, "*rows both heads size"]:
    """Computes softmax(q·k / √size + offset·[k is a hub]) v under `two_stream_mask`, without building that matrix.

    Args:
        query: [*rows, 2T, heads, size], over T hubs followed by T tokens.
        key: [*rows, 2T, groups, size]. `groups` divides `heads`, as in grouped-query attention.
        value: Of the same shape as `key`.
        offset: Added to the logits that point at a hub.

    Returns:
        An array of the query's shape.

    Examples:
        >>> x = jnp.ones((6, 2, 4))
        >>> two_stream_attention(x, x, x, offset=-0.5).shape
        (6, 2, 4)
    """
    *_, both, _, size = shape = jnp.shape(query)
    chex.assert_is_divisible(both, 2)
    tokens = both // 2
    queries, keys, values = (
        jnp.reshape(x, (-1, 2, tokens, *jnp.shape(x)[-2:])).swapaxes(0, 1) for x in (query, key, value)
    )
    scaled = queries * size**-0.5
    mask = AttentionMask(jnp.zeros(queries.shape[1:3], jnp.int32), causal=True)
    hubs = ExtraKey(keys[0], values[0], offset)
    attended = attend_in_rows(scaled, keys[1:], values[1:], mask, hubs)
    return attended.swapaxes(0, 1).reshape(shape).astype(scaled.dtype)
