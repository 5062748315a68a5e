"""Tokens and layers together: GLOT on a learned mix of a few layers, beside the Cayley encoder of all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.errors import check_number
from glot_jax.graphs.weights import constant
from glot_jax.poolers.base import AveragingConfig, BackboneFacts, Batch, Block, LayerMeans, Pooler
from glot_jax.poolers.glot import Glot, GlotConfig, GraphPooler, TokenGraph, has_edges
from glot_jax.poolers.ilse import Cayley, CayleyConfig
from glot_jax.poolers.parts import (
    Segments,
    Standardiser,
    States,
    TokenSample,
    Vectors,
    check_dropout,
    check_rows,
    checked_layers,
    dropout,
    quarter_layers,
    split_key,
)

# Adam moves every weight at one pace, at which a few scalars would barely leave their start in a short run.
_MIX_PACE = 10.0


@dataclass(frozen=True, kw_only=True)
class FusionConfig(AveragingConfig):
    """The settings of the pooler "fusion", which reads both tokens and layers.

    Args:
        layers: The layers whose token states are mixed; by default the one at each quarter of the depth.
        density: The fraction of token pairs that the graph joins.
        dropout: The fraction of the mixed token states' values that training drops.
        standardise: Standardises each dimension of each layer by the training texts.
        skip_first_token: Leaves each text's first token out of the layers' means, and out of GLOT's weighted sum.
    """

    layers: tuple[int, ...] | None = None
    density: float = 0.1
    dropout: float = 0.2
    standardise: bool = True

    name: ClassVar[str] = "fusion"
    reads_layer_means: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", checked_layers(self.layers))
        check_number("density", self.density, 0, 1)
        check_dropout(self.dropout)

    def reads(self, depth: int) -> tuple[int, ...]:
        return quarter_layers(self.layers, depth)

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> Pooler:
        return Fusion(source.width, source.depth + 1, self, rngs=rngs)


class MixedGlot(GraphPooler):
    """GLOT on a learned softmax mix of standardised layers, which come joined along the width.

    The graph is built on their plain mean, so that it stays at the density for which τ was calibrated.
    """

    def __init__(self, width: int, layers: int, config: FusionConfig, *, rngs: nnx.Rngs) -> None:
        self.rate, self.standardise = config.dropout, config.standardise
        self.standardiser = Standardiser(layers, width)
        self.logits = nnx.Param(constant(0, (layers,)))
        self.config = GlotConfig(density=config.density, standardise=False, skip_first_token=config.skips_first_token)
        self.glot = Glot(width, self.config, rngs=rngs)
        self.output_width = self.glot.output_width

    @property
    def shares(self) -> Float[Array, " mixed"]:
        return jax.nn.softmax(_MIX_PACE * self.logits[...])

    def __call__(
        self, states: States, segments: Segments, slots: int, *, key: Array | None = None, mask: Array | None = None
    ) -> Vectors:
        check_rows(states, segments, self.standardiser.mean.size)
        mixed = dropout(self._mix(self._standardised(states)), self.rate, key)
        parts = self.glot.refine(mixed, self.token_graph(states, segments, slots), mask)
        return self.glot.readout(parts, segments, slots)

    def token_graph(self, states: States, segments: Segments, slots: int) -> TokenGraph:
        return self.glot.token_graph(self._plain_mean(states), segments, slots)

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        parts = self.glot.refine(self._mix(self._standardised(states)), self.token_graph(states, segments, slots))
        return self.glot.readout.token_weights(parts, segments, slots)

    def calibrate(self, sample: TokenSample) -> None:
        if self.standardise:
            self.standardiser.calibrate_on_tokens(sample)
        self.glot.calibrate([(self._plain_mean(states), segments) for states, segments in sample])

    def report_figures(self, sample: Callable[[], Batch]) -> dict[str, float | int]:
        return {"tau": float(self.glot.tau.get_value())} | super().report_figures(sample)

    @jax.jit
    def _plain_mean(self, states: States) -> Float[Array, "rows length layer_width"]:
        return self._standardised(states).mean(2)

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
        return self.pool(
            Batch(blocks=(Block(states, segments),), layer_means=layer_means, slots=jnp.shape(layer_means)[0]), key
        )

    def pool(self, batch: Batch, key: Array | None = None) -> Vectors:
        token_key, layer_key = split_key(key, 2)
        return jnp.concatenate([self.tokens.pool(batch, token_key), self.layers.pool(batch, layer_key)], axis=1)

    def report_figures(self, sample: Callable[[], Batch]) -> dict[str, float | int]:
        shares = zip(self.mixed_layers, self.tokens.shares.tolist(), strict=True)
        return super().report_figures(sample) | {f"share_of_layer_{layer}": share for layer, share in shares}

    def part_with_fixed_graph(self) -> GraphPooler | None:
        # A subclass may pool in a way of its own.
        return self.tokens if type(self) is Fusion and has_edges(self.tokens.config) else None
