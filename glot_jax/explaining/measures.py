"""Takes an explanation's numbers from a head."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import logsumexp

from glot_jax.features.batches import Batcher, Block, Features
from glot_jax.poolers.base import Pooler
from glot_jax.training.heads import Head, run_head


def token_weights(pooler: Pooler, batcher: Batcher, texts: Sequence[Features]) -> list[Float[np.ndarray, " tokens"]]:
    """For each of a batch's texts; or for none, if the pooler has no such weights."""
    blocks = batcher(texts).blocks
    found = [_weigh(pooler, block, batcher.slots) for block in blocks]
    if not found or found[0] is None:
        return []
    weights = np.concatenate([np.ravel(block) for block in found])
    segments = np.concatenate([np.ravel(block.segments) for block in blocks])
    return [weights[segments == slot] for slot in range(len(texts))]


def token_edges(pooler: Pooler, texts: Sequence[Features]) -> Int[np.ndarray, "edges 2"] | None:
    """With the texts' tokens numbered end to end."""
    found, start = [], 0
    for states in (text.tokens for text in texts):
        if states is None or (edges := pooler.token_edges(states)) is None:
            return None
        found.append(start + np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]]), axis=0))
        start += len(states)
    return np.concatenate(found)


def outputs_without_each_layer(
    head: Head, batcher: Batcher, texts: Sequence[Features]
) -> Float[np.ndarray, "layers outputs"]:
    """`texts` are one example's."""

    def without(text: Features, layer: int) -> Features:
        means = np.array(text.layer_means)
        means[layer] = 0 if usual is None else usual[layer]
        return text._replace(layer_means=means)

    usual, layers = head.pooler.usual_layer_means(), len(np.asarray(texts[0].layer_means))
    return run_head(head, batcher, (without(text, layer) for layer in range(layers) for text in texts)).values


def log_odds_lost(
    logits: Float[np.ndarray, " classes"], changed: Float[np.ndarray, "layers classes"]
) -> Float[np.ndarray, " layers"]:
    every, best = np.vstack([logits, changed]).astype(np.float64), logits.argmax()
    odds = every[:, best] - logsumexp(np.delete(every, best, axis=1), axis=1)
    return odds[0] - odds[1:]


def cosine_lost(
    vector: Float[np.ndarray, " width"], changed: Float[np.ndarray, "layers width"]
) -> Float[np.ndarray, " layers"]:
    return 1 - changed @ vector / np.maximum(np.linalg.norm(changed, axis=1) * np.linalg.norm(vector), 1e-12)


@partial(jax.jit, static_argnames="slots")
def _weigh(pooler: Pooler, block: Block, slots: int) -> Float[Array, "rows length"] | None:
    return pooler.token_weights(*block, slots)
