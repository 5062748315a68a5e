"""Keeps a user's own modules and graphs from making an answer depend on chance, or on the other texts in its batch."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Shaped

from glot_jax.errors import GlotError
from glot_jax.graphs.tokens import token_pairs
from glot_jax.poolers.parts import Segments, States, TokenSample

Module = TypeVar("Module", bound=nnx.Module)
Paths = tuple[tuple[Any, ...], ...]
# Flags, or weights in float32.
Matrices = Shaped[Array, "rows length length"]

_PROBE_TOKENS = 32
# A prime, so that blocks which are counted from the row's start do not line up with the next text.
_UNLIKE_TOKENS = 37
# Rounding may move a weight by this share of itself, and by this share of the largest.
_OF_ITSELF, _OF_LARGEST = 1e-3, 1e-5


def switch_off_dropout(module: nnx.Module) -> Paths:
    """Flax builds its dropout switched on. This returns the places of the parts that were."""
    paths = []
    for path, part in nnx.iter_modules(module):
        if getattr(part, "deterministic", None) is False:
            part.deterministic = True  # type: ignore[attr-defined]
            paths.append(path)
    return tuple(paths)


def with_dropout(module: Module, paths: Paths, key: Array) -> Module:
    """A copy for one training step, whose random streams start from that step's key."""
    copy = nnx.clone(module)
    for number, (path, part) in enumerate(nnx.iter_graph(copy)):
        if path in paths:
            part.deterministic = False
        if isinstance(part, nnx.RngStream):
            part.key.set_value(jax.random.fold_in(key, number))
    return copy


def refuse_batch_statistics(module: nnx.Module) -> None:
    for _, part in nnx.iter_modules(module):
        if isinstance(part, nnx.BatchNorm) and not part.use_running_average:
            raise GlotError("nnx.BatchNorm would make a text's prediction depend on its batch; use nnx.LayerNorm")


def own_graph(graph: Callable[..., Any], states: States, segments: Segments) -> Matrices:
    """Its edges within each text. A token that it gives no self loop gets one, of weight 1."""
    edges = _given_edges(graph, states, segments)
    is_self = jnp.eye(edges.shape[1], dtype=bool)[None]
    if edges.dtype == bool:
        return (edges & token_pairs(segments)) | is_self
    is_own_loop = is_self & (jnp.asarray(segments) >= 0)[..., None]
    weights = jnp.where(token_pairs(segments) | is_own_loop, jnp.maximum(edges, 0), 0)
    return jnp.where(is_self & (weights == 0), 1, weights)


def _given_edges(graph: Callable[..., Any], states: States, segments: Segments) -> Matrices:
    # As in GLOT's own graph, no gradient passes. That of a norm or a distance is NaN at padding.
    fixed = jax.lax.stop_gradient(jnp.asarray(states, jnp.float32))
    edges = jnp.asarray(graph(fixed, jnp.asarray(segments)))
    rows, length = jnp.shape(segments)
    if edges.shape != (rows, length, length) or jnp.iscomplexobj(edges):
        raise GlotError(
            f"graph must return booleans or weights of shape {(rows, length, length)}; got {edges.dtype} {edges.shape}"
        )
    return edges if edges.dtype == bool else edges.astype(jnp.float32)


def check_weights(weights: Shaped[np.ndarray, "nodes nodes"]) -> None:
    wrong = weights[~np.isfinite(weights) | (weights < 0)]
    if wrong.size:
        raise GlotError(f"graph gave an edge the weight {wrong[0]:g}; a weight must be finite, and 0 or more")


def check_graph_keeps_texts_apart(graph: Callable[..., Any], sample: TokenSample) -> None:
    """A text must get the same edges alone as it does in a longer row, between a text unlike it and a copy of it."""
    states, segments = map(np.asarray, sample[0])
    if segments.max() < 0:
        return
    longest = np.bincount(segments[segments >= 0]).argmax()
    text = states[segments == longest][:_PROBE_TOKENS].astype(np.float32)
    unlike = np.random.default_rng(0).normal(scale=text.std(), size=(_UNLIKE_TOKENS, text.shape[1]))

    alone = _edges_of_row(graph, [text], length=2 * _PROBE_TOKENS)
    shared = _edges_of_row(graph, [unlike, text, text], length=4 * _PROBE_TOKENS)
    first, second = slice(len(text)), slice(len(unlike), len(unlike) + len(text))
    alone, shared = alone[first, first], shared[second, second]
    check_weights(alone)
    if not np.allclose(shared, alone, rtol=_OF_ITSELF, atol=_OF_LARGEST * alone.max()):
        raise GlotError(
            "graph gives a text other edges when it shares its row, so its prediction would depend on its batch; take "
            "a token's neighbours, and any mean, sum or threshold, only from the tokens of its own segment, and count "
            "places and lengths within that segment"
        )


def _edges_of_row(
    graph: Callable[..., Any], texts: list[Float[np.ndarray, "_tokens width"]], length: int
) -> Float[np.ndarray, "length length"]:
    owners = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    padding = (0, length - len(owners))
    states = jnp.asarray(np.pad(np.concatenate(texts), (padding, (0, 0))), jnp.float32)
    segments = jnp.asarray(np.pad(owners, padding, constant_values=-1), jnp.int32)
    with jax.default_matmul_precision("highest"):  # An accelerator's rounding would flip edges near a threshold.
        edges = np.asarray(_given_edges(graph, states[None], segments[None]))[0]
    if edges.dtype == bool:  # Every token gets a self loop, whatever its flag.
        edges = edges | np.eye(length, dtype=bool)
    return edges.astype(np.float32)
