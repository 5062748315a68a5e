"""Tokens and layers together: GLOT on a learned mix of a few layers, beside the Cayley encoder of all of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.errors import GlotError, check_number, layer_number
from glot_jax.poolers.base import BackboneFacts, LayerMeans, Pooler, PoolerConfig, Sample, Vectors
from glot_jax.poolers.dense import check_dropout, dropout, split_key
from glot_jax.poolers.glot import Glot, GlotConfig
from glot_jax.poolers.ilse import Cayley, CayleyConfig
from glot_jax.poolers.standardiser import Standardiser
from glot_jax.poolers.tokens import Segments, States, TokenPooler, check_rows, join_blocks

_DEFAULT_DEPTHS = (0.25, 0.5, 0.75, 1.0)
# Adam moves every weight at one pace, at which a few scalars would barely leave their start in a short run.
_MIX_PACE = 10.0


@dataclass(frozen=True, kw_only=True)
class FusionConfig(PoolerConfig):
    """The settings of the pooler "fusion", which reads both tokens and layers.

    Args:
        layers: The layers whose token states are mixed; by default the one at each quarter of the depth.
        density: The share of token pairs that the graph joins.
        dropout: The share of the mixed token states' values that training drops.
        standardise: Standardises each dimension of each layer by the training texts.
    """

    layers: tuple[int, ...] | None = None
    density: float = 0.1
    dropout: float = 0.2
    standardise: bool = True

    name: ClassVar[str] = "fusion"
    reads_layer_means: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.layers is not None:
            if not isinstance(self.layers, tuple | list) or not self.layers:
                raise GlotError(f"layers must be a tuple of one or more layers; got {self.layers!r}")
            object.__setattr__(self, "layers", tuple(self.layers))
        check_number("density", self.density, 0, 1)
        check_dropout(self.dropout)

    def reads(self, depth: int) -> tuple[int, ...]:
        layers = self.layers or [int(share * depth) for share in _DEFAULT_DEPTHS]
        return tuple(sorted({layer_number(layer, depth) for layer in layers}))

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> Pooler:
        return Fusion(source.width, source.depth + 1, self, rngs=rngs)


class MixedGlot(TokenPooler):
    """GLOT on a learned softmax mix of standardised layers, which come joined along the width.

    The graph is built on their plain mean, so that it stays at the density for which τ was calibrated.
    """

    def __init__(self, width: int, layers: int, config: FusionConfig, *, rngs: nnx.Rngs) -> None:
        self.rate, self.standardise = config.dropout, config.standardise
        self.standardiser = Standardiser(layers, width)
        self.logits = nnx.Param(jnp.zeros(layers))
        self.glot = Glot(width, GlotConfig(density=config.density, standardise=False), rngs=rngs)
        self.output_width = self.glot.output_width

    @property
    def shares(self) -> Float[Array, " mixed"]:
        return jax.nn.softmax(_MIX_PACE * self.logits[...])

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        return self._pool(states, segments, slots, key, None)

    @property
    def has_frozen_graph(self) -> bool:
        return type(self) is MixedGlot and self.glot.has_frozen_graph

    def frozen_graph(self, states: States, segments: Segments) -> Bool[Array, "rows length length"]:
        return self.glot.frozen_graph(self._standardised(states).mean(2), segments)

    def pool_on_graph(
        self, blocks: Sample, layer_means: object, slots: int, key: Array | None, graph: Array
    ) -> Vectors:
        by_block = [
            self._pool(states, segments, slots, key, own_graph)
            for (states, segments), own_graph in zip_longest(blocks, [graph])
        ]
        return join_blocks(by_block, blocks, slots, self.output_width)

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        layers = self._standardised(states)
        return self.glot.weigh_features(self._mix(layers), layers.mean(2), segments, slots)

    def token_edges(self, states: Float[ArrayLike, "tokens width"]) -> Int[np.ndarray, "edges 2"]:
        return self.glot.token_edges(self._standardised(jnp.asarray(states)[None])[0].mean(1))

    def calibrate(self, sample: Sample) -> None:
        if self.standardise:
            self.standardiser.calibrate_on_tokens(sample)
        self.glot.calibrate([(self._standardised(states).mean(2), segments) for states, segments in sample])

    def tally(self, states: States, segments: Segments) -> dict[str, Array]:
        return self.glot.tally(self._standardised(states).mean(2), segments)

    def report(self, totals: Mapping[str, float]) -> dict[str, float | int]:
        return self.glot.report(totals)

    def _pool(self, states: States, segments: Segments, slots: int, key: Array | None, graph: Array | None) -> Vectors:
        check_rows(states, segments, self.standardiser.mean.size)
        layers = self._standardised(states)
        mixed = dropout(self._mix(layers), self.rate, key)
        return self.glot.pool_features(mixed, layers.mean(2), segments, slots, graph)

    def _mix(self, layers: Float[Array, "rows length mixed layer_width"]) -> Float[Array, "rows length layer_width"]:
        return sum((share * layers[:, :, layer] for layer, share in enumerate(self.shares)), jnp.zeros(()))

    def _standardised(self, states: States) -> Float[Array, "rows length mixed layer_width"]:
        return self.standardiser(jnp.reshape(states, (*jnp.shape(states)[:2], *self.standardiser.mean.shape)))


class Fusion(Pooler):
    """Joins the vector of `Glot`, on a learned mix of a few layers, to that of `Cayley`, on all of them.

    Args:
        width: The width of the backbone's states.
        layers: The number of layers, the embedding output included.
        config: Its settings; by default `FusionConfig()`.
        rngs: For the first weights.
    """

    def __init__(self, width: int, layers: int, config: FusionConfig | None = None, *, rngs: nnx.Rngs) -> None:
        config = config or FusionConfig()
        self.mixed_layers = config.reads(layers - 1)
        self.tokens = MixedGlot(width, len(self.mixed_layers), config, rngs=rngs)
        self.layers = Cayley(width, layers, CayleyConfig(standardise=config.standardise), rngs=rngs)
        self.output_width = self.tokens.output_width + self.layers.output_width

    def __call__(
        self, states: States, segments: Segments, layer_means: LayerMeans, *, key: Array | None = None
    ) -> Vectors:
        """Pools each text's tokens and layers.

        Args:
            states: [rows, length, mixed layers × width]. The layers that the config reads, end to end.
            segments: [rows, length]. Each token's text, and −1 for padding.
            layer_means: [texts, layers, width].
            key: A fresh random key during training, for dropout, and None otherwise.

        Returns:
            The vectors, [texts, output_width].
        """
        return self.pool_batch([(states, segments)], layer_means, jnp.shape(layer_means)[0], key)

    def pool_batch(self, blocks: Sample, layer_means: LayerMeans, slots: int, key: Array | None) -> Vectors:
        halves = zip((self.tokens, self.layers), split_key(key, 2), strict=True)
        return jnp.concatenate([half.pool_batch(blocks, layer_means, slots, own_key) for half, own_key in halves], 1)

    @property
    def has_frozen_graph(self) -> bool:
        return type(self) is Fusion and self.tokens.has_frozen_graph

    def frozen_graph(self, states: States, segments: Segments) -> Bool[Array, "rows length length"]:
        return self.tokens.frozen_graph(states, segments)

    def pool_on_graph(
        self, blocks: Sample, layer_means: LayerMeans, slots: int, key: Array | None, graph: Array
    ) -> Vectors:
        token_key, layer_key = split_key(key, 2)
        of_tokens = self.tokens.pool_on_graph(blocks, layer_means, slots, token_key, graph)
        return jnp.concatenate([of_tokens, self.layers(layer_means, key=layer_key)], 1)

    def keep_time_linear(self) -> None:
        self.tokens.glot.keep_time_linear()

    def calibrate_batch(self, blocks: Sample, layer_means: LayerMeans) -> None:
        self.tokens.calibrate(blocks)
        self.layers.calibrate(layer_means)

    def tally(self, states: States, segments: Segments) -> dict[str, Array]:
        return self.tokens.tally(states, segments)

    def report(self, totals: Mapping[str, float]) -> dict[str, float | int]:
        shares = zip(self.mixed_layers, self.tokens.shares.tolist(), strict=True)
        return self.tokens.report(totals) | {f"share_of_layer_{layer}": share for layer, share in shares}

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        return self.tokens.token_weights(states, segments, slots)

    def token_edges(self, states: Float[ArrayLike, "tokens width"]) -> Int[np.ndarray, "edges 2"]:
        return self.tokens.token_edges(states)

    def usual_layer_means(self) -> Float[np.ndarray, "layers width"]:
        return self.layers.usual_layer_means()
