"""A head that follows a decoder's states token by token, and so gives its outputs on every prefix of a text.

`Follower.advance` is the one update. Generation calls it once a step, and `scan_rows` runs it along packed rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.backbones.backbone import Backbone
from glot_jax.backbones.cutting import positions_in_texts
from glot_jax.errors import GlotError
from glot_jax.model import Head
from glot_jax.model_config import ModelConfig
from glot_jax.poolers.base import Batch, NextToken
from glot_jax.tasks.base import Task
from glot_jax.text.reader import prompted_frame


def check_can_follow(config: ModelConfig, backbone: Backbone, task: Task) -> None:
    """Refuses a classifier whose answer on a prefix cannot be had from the states of a longer text."""
    if task.takes_pairs:
        raise GlotError("a monitor reads one text, and this classifier reads pairs")
    if not backbone.config.causal:
        raise GlotError(f"a monitor needs the states of a causal decoder, and cannot read those of {backbone.name}")
    if not config.pooler.follows_tokens:
        raise GlotError(
            f"the pooler {config.pooler.name} cannot be updated token by token, as a monitor's must be; "
            'fit with one that can, such as pooler="rolling-max"'
        )
    if prompted_frame(backbone.plain_tokenizer, config.prompt).closing:
        raise GlotError(
            "a monitor reads texts that go on, and here the prompt or the tokenizer adds tokens after each text"
        )


class Memory(NamedTuple):
    """What is kept of each row's tokens so far. Its size does not grow with them."""

    lengths: Int[Array, " rows"]
    sums: Float[Array, "rows layers width"]
    of_pooler: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Follower:
    head: Head
    # Those whose states it must be given, rising; and the ones among them whose tokens the pooler reads.
    layers: tuple[int, ...] = field(metadata={"static": True})
    token_layers: tuple[int, ...] = field(metadata={"static": True})
    width: int = field(metadata={"static": True})

    def empty_memory(self, rows: int) -> Memory:
        return Memory(
            lengths=jnp.zeros(rows, jnp.int32),
            sums=jnp.zeros((rows, len(self.layers), self.width)),
            of_pooler=self.head.pooler.empty_memory(rows),
        )

    def advance(
        self, memory: Memory, layers: Sequence[Float[Array, "rows width"]]
    ) -> tuple[Memory, Float[Array, "rows outputs"]]:
        """Takes in one more token of each row, and gives the head's outputs on all of them so far."""
        states = jnp.stack(layers, axis=1).astype(jnp.float32)
        lengths = counts = memory.lengths + 1
        if self.head.skips_first_token:  # The first token stands for its text only until there is a second.
            memory = choose_rows(lengths == 2, self.empty_memory(len(states)), memory)
            counts = jnp.maximum(lengths - 1, 1)
        sums = memory.sums + states
        means = sums / counts[:, None, None]
        is_read = [layer in self.token_layers for layer in self.layers]
        token = NextToken(states=states[:, np.array(is_read)].reshape(len(states), -1), layer_means=means)
        of_pooler, features = self.head.pooler.advance(memory.of_pooler, token)
        if self.head.floor is not None:
            floor_vectors = self.head.floor.mean_vectors(Batch(blocks=(), layer_means=means, slots=len(means)))
            features = jnp.concatenate([features, floor_vectors], axis=1)
        return Memory(lengths=lengths, sums=sums, of_pooler=of_pooler), self.head(features)

    def scan_rows(
        self, layers: Sequence[Float[ArrayLike, "rows length width"]], segments: Int[ArrayLike, "rows length"]
    ) -> tuple[Memory, Float[Array, "rows length outputs"]]:
        """The memory and the outputs after each token of packed rows. Under `jit`, what is not used is not kept."""
        is_first = positions_in_texts(jnp.asarray(segments)) == 0
        empty = self.empty_memory(len(is_first))

        def step(memory: Memory, column: tuple[Array, list[Array]]) -> tuple[Memory, tuple[Memory, Array]]:
            starts_text, states = column
            memory, outputs = self.advance(choose_rows(starts_text, empty, memory), states)
            return memory, (memory, outputs)

        _, by_column = jax.lax.scan(step, empty, _swap_first_axes((is_first, list(layers))))
        return _swap_first_axes(by_column)


def choose_rows(takes_first: Bool[Array, " rows"], first: Memory, second: Memory) -> Memory:
    return jax.tree.map(lambda one, other: jax.vmap(jnp.where)(takes_first, one, other), first, second)


def _swap_first_axes(arrays: Any) -> Any:
    return jax.tree.map(lambda array: jnp.swapaxes(array, 0, 1), arrays)
