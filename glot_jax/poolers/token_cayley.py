"""ILSE's Cayley graph over all the (token, layer) pairs of a text, as its authors' package `ilge` has it."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from glot_jax.backbones.cutting import averaged_tokens
from glot_jax.errors import check_integer, layer_number
from glot_jax.graphs.layers import cayley_tables
from glot_jax.poolers.base import AveragingConfig, BackboneFacts, TokenPooler
from glot_jax.poolers.parts import (
    Dense,
    Segments,
    Standardiser,
    States,
    TokenSample,
    Vectors,
    check_dropout,
    check_rows,
    checked_layers,
    dropout,
    membership,
    split_key,
)

# A longer text has a graph for each run of this many tokens, so that a fixed set of graphs serves every length.
_RUN = 512


@dataclass(frozen=True, kw_only=True)
class TokenCayleyConfig(AveragingConfig):
    """The settings of the pooler "token-cayley", which runs a GNN over every token's state in every layer.

    Args:
        layers: The layers to read; by default all. Each costs as much disk as `glot` does.
        hidden_width: Of the hidden layers, and of the pooled vector.
        dropout: The fraction of hidden values that training drops.
        standardise: Standardises each dimension of each layer by the training texts. False is the authors' form.
        skip_first_token: Leaves each text's first token out of the average. It still passes messages.
    """

    layers: tuple[int, ...] | None = None
    hidden_width: int = 256
    dropout: float = 0.1
    standardise: bool = True

    name: ClassVar[str] = "token-cayley"

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", checked_layers(self.layers))
        check_integer("hidden_width", self.hidden_width, 2)
        check_dropout(self.dropout)

    def reads(self, depth: int) -> tuple[int, ...]:
        return tuple(sorted({layer_number(layer, depth) for layer in self.layers or range(depth + 1)}))

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> "TokenCayley":
        return TokenCayley(source.width, len(self.reads(source.depth)), self, rngs=rngs)


class TokenCayley(TokenPooler):
    """Passes messages once among a text's (token, layer) pairs, on the smallest Cayley graph of SL(2, Z_n) that fits.

        h_i = ReLU(x_i W + b),  h'_i = LayerNorm(ReLU((h_i + Σ_j h_j) V + c)),  z = the mean of h'

    Of L layers, token t's layer l is node t·L + l. The graph's spare nodes have x = 0, and only send. Each text has
    the graph for its own length; one of more than 512 tokens has one for each run of 512. A text's tokens must lie
    side by side, with their layers joined along the width.

    Args:
        width: The width of the backbone's states.
        layers: The number of layers that are read.
        config: Its settings; by default `TokenCayleyConfig()`.
        rngs: For the first weights.

    Examples:
        >>> pooler = TokenCayley(16, layers=7, rngs=nnx.Rngs(0))
        >>> pooler(jnp.ones((1, 5, 7 * 16)), jnp.array([[0, 0, 1, 1, 1]]), 2).shape
        (2, 256)
    """

    def __init__(self, width: int, layers: int, config: TokenCayleyConfig | None = None, *, rngs: nnx.Rngs) -> None:
        self.config = config = config or TokenCayleyConfig()
        self.output_width = hidden = config.hidden_width
        self.standardiser = Standardiser(layers, width)
        self.projection = Dense(width, hidden, config.dropout, rngs=rngs)
        self.update = Dense(hidden, hidden, 0.0, rngs=rngs)
        self.norm = nnx.LayerNorm(hidden, epsilon=1e-5, use_fast_variance=False, rngs=rngs)

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        layers, width = self.standardiser.mean.shape
        check_rows(states, segments, layers * width)
        first_key, second_key = split_key(key, 2)
        pairs = self.standardiser(jnp.reshape(states, (-1, layers, width)))
        nodes = self.projection(pairs.reshape(-1, width), first_key)
        spare = jax.nn.relu(self.projection.bias[...])[None]

        summed = nodes
        for sender, is_real, is_spare in zip(*_senders(segments, slots, layers), strict=True):
            summed += jnp.where(is_real[:, None], nodes.take(sender, 0, mode="clip"), is_spare[:, None] * spare)
        updated = dropout(self.norm(self.update(summed, None)), self.config.dropout, second_key)
        return self._shares(segments, slots) @ updated.reshape(-1, layers, self.output_width).mean(1)

    def calibrate(self, sample: TokenSample) -> None:
        if self.config.standardise:
            self.standardiser.calibrate_on_tokens(sample)

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        return self._shares(segments, slots).sum(0).reshape(jnp.shape(segments))

    def _shares(self, segments: Segments, slots: int) -> Float[Array, "slots tokens"]:
        members = membership(averaged_tokens(segments, self.config.skips_first_token), slots)
        return members / jnp.maximum(members.sum(1, keepdims=True), 1)


def _senders(
    segments: Segments, slots: int, layers: int
) -> tuple[Int[Array, "4 nodes"], Bool[Array, "4 nodes"], Bool[Array, "4 nodes"]]:
    """Each node's neighbours, with the rows' nodes laid end to end; which of them are real; and which are spare."""
    members = membership(segments, slots)
    owner, token = jnp.maximum(jnp.ravel(segments), 0), jnp.arange(members.shape[1])
    first, length = (of_text.take(owner, mode="clip") for of_text in (members.argmax(1), members.sum(1)))
    position = jnp.maximum(token - first, 0)
    in_run = jax.lax.rem(position, _RUN)
    real_nodes = layers * jnp.minimum(length - (position - in_run), _RUN)

    sizes, table = cayley_tables(_RUN * layers)
    graph_start = (np.array(sizes)[None] * (real_nodes[:, None] > np.array(sizes)[None])).sum(1)
    own = (graph_start + in_run * layers)[:, None] + jnp.arange(layers)[None]
    neighbours = jnp.take(table, own, 0, mode="clip").transpose(2, 0, 1)
    is_spare = neighbours >= real_nodes[None, :, None]
    senders = neighbours + ((token - in_run) * layers)[None, :, None]
    return senders.reshape(4, -1), ((neighbours >= 0) & ~is_spare).reshape(4, -1), is_spare.reshape(4, -1)
