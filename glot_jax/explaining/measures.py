"""Takes an explanation's numbers from a head."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from glot_jax.features.batches import RowStates
from glot_jax.heads.head import Head
from glot_jax.poolers.base import Pooler


def token_weights(head: Head, states: RowStates, slots: int) -> list[Float[np.ndarray, " tokens"]]:
    """For each slot; or for none, if the pooler has no such weights. A floor's share falls on all tokens alike."""
    by_block = jax.device_get(_weigh(head.pooler, states, slots))
    if not by_block or by_block[0][0] is None:
        return []
    weights, segments = (np.concatenate(column, axis=None) for column in zip(*by_block, strict=True))
    share = 1.0 if head.floor is None else float(head.floor.share[...])
    by_slot = (weights[segments == slot] for slot in range(slots))
    return [share * own + (1 - share) / max(len(own), 1) for own in by_slot]


def token_edges(pooler: Pooler, states: RowStates, slots: int) -> Int[np.ndarray, "edges 2"] | None:
    """With the slots' tokens numbered end to end."""
    if not states.layers:
        return None
    joined = np.concatenate(states.layers, axis=-1)
    found, start = [], 0
    for slot in range(slots):
        tokens = joined[np.asarray(states.segments) == slot]
        edges = pooler.token_edges(tokens)
        if edges is None:
            return None
        between_two = edges[edges[:, 0] != edges[:, 1]]
        found.append(start + np.unique(np.sort(between_two), axis=0))
        start += len(tokens)
    return np.concatenate(found)


def outputs_without_each_layer(head: Head, states: RowStates, slots: int) -> Float[np.ndarray, "layers outputs"]:
    """`states` are one example's. A layer's mean gives way to its training average."""
    usual = head.pooler.usual_layer_means()
    usual = np.zeros(np.asarray(states.layer_means).shape[1:]) if usual is None else usual
    return np.asarray(_without_each_layer(head, states, slots, usual))


@partial(jax.jit, static_argnames="slots")
def _weigh(pooler: Pooler, states: RowStates, slots: int) -> list[tuple[Array | None, Array]]:
    blocks = states.as_batch(slots).blocks
    return [(pooler.token_weights(*block, slots), jnp.asarray(block.segments)) for block in blocks]


@partial(jax.jit, static_argnames="slots")
def _without_each_layer(head: Head, states: RowStates, slots: int, usual: Array) -> Array:
    batch = states.as_batch(slots)

    def without(layer: Array) -> Array:
        means = jnp.asarray(batch.layer_means, jnp.float32).at[:, layer].set(usual[layer][None])
        return head(head.pool(batch._replace(layer_means=means), slots))[0]

    return jax.lax.map(without, jnp.arange(len(usual)))
