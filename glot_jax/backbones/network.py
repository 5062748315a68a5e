"""What every backbone network takes and offers, and how a family of checkpoints translates to one."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, overload

import chex
import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int

from glot_jax.backbones.attention import AttentionStrategy
from glot_jax.devices import mesh_of
from glot_jax.errors import GlotError, layer_number
from glot_jax.forks import refuse_forked_child

LayerStates = Float[Array, "rows length width"]
# The tokens' own states first, and then those of any streams that a plug-in adds.
Streams = Float[Array, "streams rows length width"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TokenRows:
    """Tokenized texts, packed several to a row. It is a pytree, so it passes through `jit` and `vmap`.

    Attributes:
        ids: The token ids, [rows, length].
        positions: Each token's place in its own text, from 0.
        segments: Each token's text, from 0 to `slots` − 1, and −1 for padding. A text is one run within one row.
        types: 1 in the second text of a pair that is read as one input. None stands for 0 throughout.
        slots: The number of texts that there is room for. It is static under `jit`.
    """

    ids: Int[ArrayLike, "rows length"]
    positions: Int[ArrayLike, "rows length"]
    segments: Int[ArrayLike, "rows length"]
    types: Int[ArrayLike, "rows length"] | None = None
    slots: int = field(default=1, metadata={"static": True})

    def check_shapes(self) -> None:
        chex.assert_rank(self.ids, 2)
        chex.assert_equal_shape(jax.tree.leaves(self))


class NetworkConfig(Protocol):
    @property
    def width(self) -> int: ...

    @property
    def depth(self) -> int:
        """The number of blocks."""

    @property
    def vocabulary(self) -> int: ...

    @property
    def max_length(self) -> int:
        """The most tokens that one text may have."""

    @property
    def causal(self) -> bool: ...


class Network(nnx.Module):
    """A backbone as a Flax NNX module, from token rows to states. `Backbone.network` gives one."""

    embeddings: Any
    blocks: nnx.List

    @overload
    def __call__(self, rows: TokenRows, *, strategy: AttentionStrategy | None = None) -> LayerStates: ...
    @overload
    def __call__(
        self, rows: TokenRows, layers: Sequence[int], *, strategy: AttentionStrategy | None = None
    ) -> tuple[LayerStates, ...]: ...
    def __call__(
        self, rows: TokenRows, layers: Sequence[int] | None = None, *, strategy: AttentionStrategy | None = None
    ) -> LayerStates | tuple[LayerStates, ...]:
        """Runs the blocks up to the last layer that is asked for.

        Args:
            rows: From `Backbone.tokenize`.
            layers: Numbered as in transformers: 0 is the embedding output, and negative numbers count from the end.
            strategy: For a decoder, what a plug-in's `strategy(network)` gave. The states are then the token stream's.
                A plug-in takes up one position, so where positions are learned, a text as long as the backbone's limit
                is refused.

        Returns:
            The last layer's states, [rows, length, width]; or, with `layers`, a tuple of one such array for each.
        """
        refuse_forked_child()
        rows.check_shapes()
        depth = len(self.blocks)
        states = self.states if strategy is None else self.states_under(strategy)
        rows = _within_limit(rows, self.embeddings.learned_positions, has_plugin=strategy is not None)
        if layers is None:
            return states(rows, [depth])[0]
        numbers = [layer_number(layer, depth) for layer in layers]
        return tuple(states(rows, numbers)) if numbers else ()

    @property
    def mesh(self) -> Mesh | None:
        """Where its weights lie; None for a single device."""
        return mesh_of(self.embeddings.tokens.embedding.get_value())

    def states(self, rows: TokenRows, layers: Sequence[int]) -> list[LayerStates]:
        raise NotImplementedError

    def states_under(self, strategy: AttentionStrategy) -> Callable[[TokenRows, Sequence[int]], list[LayerStates]]:
        raise GlotError("a plug-in changes a decoder's attention, and this network is an encoder")

    # The same in three parts, for training that starts at some block.

    def embed(self, rows: TokenRows, strategy: AttentionStrategy) -> Streams:
        raise NotImplementedError

    @staticmethod
    def run_block(block: Any, number: int, streams: Streams, rows: TokenRows, strategy: AttentionStrategy) -> Streams:
        raise NotImplementedError

    def finish(self, states: LayerStates) -> LayerStates:
        """The last layer's states, from the last block's output."""
        return states


def _within_limit(rows: TokenRows, learned_positions: int | None, has_plugin: bool) -> TokenRows:
    """Refuses a text that runs past the table of positions, whose states would be NaN."""
    if learned_positions is None:
        return rows
    limit = learned_positions - has_plugin

    def checked(positions: Any) -> Any:
        if (longest := int(np.asarray(positions).max(initial=0)) + 1) > limit:
            reader = "this backbone under a plug-in" if has_plugin else "this backbone"
            raise GlotError(f"{reader} reads {limit} tokens, not {longest}; tokenize with max_length={limit}")
        return positions

    if not isinstance(rows.positions, jax.core.Tracer):
        checked(rows.positions)
    elif has_plugin and rows.positions.shape[1] > limit:
        # Only now can `tokenize` have given too long a text, and only the running program can tell.
        like = jax.ShapeDtypeStruct(rows.positions.shape, rows.positions.dtype)
        return replace(rows, positions=jax.pure_callback(checked, like, rows.positions, vmap_method="expand_dims"))
    return rows


@dataclass(frozen=True)
class Family:
    # Called with our config, a dtype and `nnx.Rngs`.
    network: Callable[..., Any]
    translate: Callable[[Any], NetworkConfig]
    # Our module's path → the checkpoint's, with {} for a block's number.
    modules: Mapping[str, str]
    # What a checkpoint saved with a task head puts before those names.
    prefix: str
    # PyTorch's linear layers keep [outputs, inputs]; GPT-2's do not.
    kernels_outputs_first: bool = True
    # Goes between a pair's texts, where the family's tokenizers put nothing there.
    pair_separator: str = ""


def require_setting(config: Any, name: str, supported: Collection[object]) -> None:
    """Refuses a transformers config that asks for something that our network does not compute."""
    value = getattr(config, name, None)
    if value is not None and value not in supported:
        known = ", ".join(map(repr, supported)) or "none"
        raise GlotError(f"unsupported setting {name}={value!r} in config.json (supported: {known})")
