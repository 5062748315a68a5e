"""What a trained pooler attends to."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from glot_jax.features.batches import Batcher, Block
from glot_jax.features.corpus import Corpus


def token_weights(pooler: Any, corpus: Corpus, batcher: Batcher) -> Iterator[Float[np.ndarray, " tokens"]]:
    """For each text, the weight that the pooler's readout gives each of its tokens."""
    for texts in batcher.split(corpus.stream()):
        blocks = batcher(texts).blocks
        weights = np.concatenate([np.ravel(_weigh(pooler, block, batcher.slots)) for block in blocks])
        segments = np.concatenate([np.ravel(block.segments) for block in blocks])
        yield from (weights[segments == slot] for slot in range(len(texts)))


@partial(jax.jit, static_argnames="slots")
def _weigh(pooler: Any, block: Block, slots: int) -> Float[Array, "rows length"]:
    return pooler.token_weights(*block, slots)
