"""A tagger's heads, which pool nothing: they give a vector for each token."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.backbones.cutting import cut_into_windows
from glot_jax.errors import check_integer, check_number, layer_number
from glot_jax.graphs.tokens import DENSE_LIMIT, tau_for_density, token_mask
from glot_jax.graphs.weights import constant
from glot_jax.poolers.base import BackboneFacts, Batch, Pooler, PoolerConfig
from glot_jax.poolers.parts import (
    Calibrated,
    Dense,
    Segments,
    Standardiser,
    States,
    check_dropout,
    checked_layers,
    dropout,
    flatten_rows,
    membership,
    quarter_layers,
    split_key,
)
from glot_jax.text.windows import Windows

Hidden = Float[Array, "rows length hidden"]

# The tokens that each of the two convolutions reads, from its own. Together they reach five to either side.
_NEAR, _FAR = (-2, -1, 0, 1, 2), (-3, 0, 3)
_RUNS = Windows(DENSE_LIMIT)


@dataclass(frozen=True, kw_only=True)
class TokenStatesConfig(PoolerConfig):
    """The settings of a tagger's head "tokens": one layer's states as they are, so that the tags are a linear map.

    Args:
        layer: The one to read. 0 is the embedding output, and negative numbers count from the end.
    """

    layer: int = -1

    name: ClassVar[str] = "tokens"
    keeps_tokens: ClassVar[bool] = True

    def reads(self, depth: int) -> tuple[int, ...]:
        return (layer_number(self.layer, depth),)

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> Pooler:
        return _TokenStates(source.width)


class _TokenStates(Pooler):
    keeps_tokens = True

    def __init__(self, width: int) -> None:
        self.output_width = width

    def pool(self, batch: Batch, key: Array | None = None) -> Float[Array, "places width"]:
        return jnp.concatenate([flatten_rows(block.states) for block in batch.blocks])


@dataclass(frozen=True, kw_only=True)
class ContextConfig(PoolerConfig):
    """The settings of a tagger's head "context", which mixes a few layers and looks at each token's neighbours.

    Args:
        layers: The layers whose token states are mixed; by default the one at each quarter of the depth.
        hidden_width: The width of each token's vector.
        density: The fraction of token pairs that GLOT's token graph joins, as further neighbours. 0 builds no graph.
        dropout: The fraction of the values that training drops.
    """

    layers: tuple[int, ...] | None = None
    hidden_width: int = 192
    density: float = 0.0
    dropout: float = 0.4

    name: ClassVar[str] = "context"
    keeps_tokens: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", checked_layers(self.layers))
        check_integer("hidden_width", self.hidden_width, 2)
        check_number("density", self.density, 0, 1)
        check_dropout(self.dropout)

    def reads(self, depth: int) -> tuple[int, ...]:
        return quarter_layers(self.layers, depth)

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> Pooler:
        return Context(source.width, len(self.reads(source.depth)), self, rngs=rngs)


class Context(Pooler):
    """Gives each token a vector that knows of both its sides, even where a decoder's states know only of the left.

        h⁰ = W x,  for the standardised layers x, joined end to end
        h¹ = h⁰ + conv(GELU(h⁰)) + U mean over the text (GELU(h⁰)) + V mean over the graph's neighbours (GELU(h⁰))
        h² = h¹ + dilated conv(GELU(h¹))

    Args:
        width: The width of the backbone's states.
        layers: The number of layers that it reads.
        config: Its settings; by default `ContextConfig()`.
        rngs: For the first weights.
    """

    keeps_tokens = True

    def __init__(self, width: int, layers: int, config: ContextConfig | None = None, *, rngs: nnx.Rngs) -> None:
        self.config = config = config or ContextConfig()
        self.width, self.output_width = width, config.hidden_width
        hidden = config.hidden_width
        self.standardiser = Standardiser(layers * width)
        self.mix = Dense(layers * width, hidden, 0.0, rngs=rngs)
        self.near = Dense(len(_NEAR) * hidden, hidden, 0.0, rngs=rngs)
        self.far = Dense(len(_FAR) * hidden, hidden, 0.0, rngs=rngs)
        self.whole_text = Dense(hidden, hidden, 0.0, rngs=rngs)
        if config.density:
            self.similar = Dense(hidden, hidden, 0.0, rngs=rngs)
            self.tau = Calibrated(constant(1))

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Hidden:
        """Computes each token's vector.

        Args:
            states: [rows, length, layers × width]. A row may hold several texts.
            segments: [rows, length]. Each token's text, from 0 to `slots` − 1, and −1 for padding.
            slots: A bound on the number of texts. It must be static under `jit`.
            key: A fresh random key during training, for dropout, and None otherwise.

        Returns:
            The vectors, [rows, length, output_width].
        """
        segments, rate, keys = jnp.asarray(segments), self.config.dropout, split_key(key, 3)
        hidden = self.mix.linear(dropout(self.standardiser(states), rate, keys[0]))

        active = dropout(jax.nn.gelu(hidden), rate, keys[1])
        hidden += self.near.linear(_side_by_side(active, segments, _NEAR))
        hidden += self._of_whole_text(active, segments, slots)
        if self.config.density:
            hidden += self.similar.linear(self._mean_of_similar(active, states, segments, slots))

        active = dropout(jax.nn.gelu(hidden), rate, keys[2])
        return hidden + self.far.linear(_side_by_side(active, segments, _FAR))

    def pool(self, batch: Batch, key: Array | None = None) -> Float[Array, "places width"]:
        by_block = [self(block.states, block.segments, batch.slots, key=key) for block in batch.blocks]
        return jnp.concatenate(list(map(flatten_rows, by_block)))

    def calibrate_parts(self, sample: Batch) -> None:
        tokens = [(block.states, block.segments) for block in sample.blocks]
        self.standardiser.calibrate_on_tokens(tokens)
        if self.config.density:
            last_layers = [(self._last_layer(states), segments) for states, segments in tokens]
            self.tau.set_value(constant(tau_for_density(last_layers, self.config.density)))

    def report_figures(self, sample: Callable[[], Batch]) -> dict[str, float | int]:
        return {"tau": float(self.tau.get_value())} if self.config.density else {}

    def _of_whole_text(self, hidden: Hidden, segments: Array, slots: int) -> Hidden:
        members = membership(segments, slots).astype(hidden.dtype)
        means = members @ flatten_rows(hidden) / jnp.maximum(members.sum(1, keepdims=True), 1)
        return (members.T @ self.whole_text.linear(means)).reshape(hidden.shape)

    def _mean_of_similar(self, hidden: Hidden, states: States, segments: Array, slots: int) -> Hidden:
        """As in GLOT, a text of more than 512 tokens has a graph for each run of 512."""

        def mean(hidden: Array, states: Array, segments: Array) -> Array:
            edges = token_mask(states, self.tau[...], segments).astype(hidden.dtype)
            return edges @ hidden / edges.sum(-1, keepdims=True)

        if segments.shape[1] <= DENSE_LIMIT:
            return mean(hidden, self._last_layer(states), segments)
        runs = cut_into_windows(segments, _RUNS, _RUNS.most(segments.size, slots))
        return runs.join(mean(runs.split(hidden), runs.split(self._last_layer(states)), runs.segments))

    def _last_layer(self, states: States) -> Float[Array, "rows length layer_width"]:
        return jnp.asarray(states)[..., -self.width :]


def _side_by_side(hidden: Hidden, segments: Array, offsets: tuple[int, ...]) -> Float[Array, "rows length joined"]:
    """The vectors of the tokens at these offsets from each one, with zeros past its text's ends."""
    reach, length = max(map(abs, offsets)), segments.shape[1]
    padded = jnp.pad(hidden, ((0, 0), (reach, reach), (0, 0)))
    owners = jnp.pad(segments, ((0, 0), (reach, reach)), constant_values=-1)
    neighbours = []
    for offset in offsets:
        places = slice(reach + offset, reach + offset + length)
        neighbours.append(padded[:, places] * (owners[:, places] == segments)[..., None])
    return jnp.concatenate(neighbours, axis=-1)
