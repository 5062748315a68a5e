"""A pooler that a long text cannot dilute: each learned feature's highest mean over a few neighbouring tokens."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from glot_jax.errors import check_integer, layer_number
from glot_jax.poolers.base import NextToken, TokenPooler, TokenPoolerConfig
from glot_jax.poolers.parts import (
    Dense,
    Segments,
    Standardiser,
    States,
    TokenSample,
    Vectors,
    check_dropout,
    check_rows,
    dropout,
)
from glot_jax.poolers.token_baselines import Max, token_shares

# Each token of a window is one more operation to compile.
_LONGEST_WINDOW = 128


@dataclass(frozen=True, kw_only=True)
class RollingMaxConfig(TokenPoolerConfig):
    """The settings of the pooler "rolling-max", which keeps the strongest evidence of any short passage.

    Args:
        layer: The one to read, by default the middle one. 0 is the embedding output.
        window: The number of neighbouring tokens that are averaged.
        hidden_width: Of the hidden layer that each token passes.
        features: The number of features, and so the width of the pooled vector.
        dropout: The fraction of the states' values that training drops.
        standardise: Standardises each dimension by the training texts.
    """

    layer: int | None = None  # type: ignore[assignment]
    window: int = 4
    hidden_width: int = 64
    features: int = 16
    dropout: float = 0.5
    standardise: bool = True

    name: ClassVar[str] = "rolling-max"
    follows_tokens: ClassVar[bool] = True
    keeps_peaks: ClassVar[bool] = True
    learning_rate: ClassVar[float] = 3e-3

    def __post_init__(self) -> None:
        check_integer("window", self.window, 1, _LONGEST_WINDOW)
        check_integer("hidden_width", self.hidden_width, 1)
        check_integer("features", self.features, 1)
        check_dropout(self.dropout)

    def reads(self, depth: int) -> tuple[int, ...]:
        if self.layer is None:
            return ((depth + 1) // 2,)
        return (layer_number(self.layer, depth),)

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> "RollingMax":
        return RollingMax(width, self, rngs=rngs)


class _Window(NamedTuple):
    # The last tokens' features, oldest first.
    recent: Float[Array, "rows window features"]
    highest: Float[Array, "rows features"]


class RollingMax(TokenPooler):
    """Takes each feature's highest rolling mean. More text can raise a feature, and never lowers one.

        h_i = ReLU(x_i W + b) U + c,  z = max_i (h_i + h_{i−1} + … + h_{i−w+1}) / w

    Before a text's first token, h is 0.

    Args:
        width: The width of the backbone's states.
        config: Its settings; by default `RollingMaxConfig()`.
        rngs: For the first weights.
    """

    def __init__(self, width: int, config: RollingMaxConfig | None = None, *, rngs: nnx.Rngs) -> None:
        self.config = config or RollingMaxConfig()
        self.output_width = self.config.features
        self.standardiser = Standardiser(width)
        self.hidden = Dense(width, self.config.hidden_width, dropout=0.0, rngs=rngs)
        self.projection = Dense(self.config.hidden_width, self.output_width, dropout=0.0, rngs=rngs)

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        check_rows(states, segments, self.standardiser.mean.size)
        return self._highest_sums(self._features(states, key), segments, slots) / self.config.window

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        """By the number of features whose highest window holds the token."""
        is_held = jax.grad(lambda features: self._highest_sums(features, segments, slots).sum())(self._features(states))
        return token_shares(is_held.sum(-1).ravel(), segments, slots)

    def calibrate(self, sample: TokenSample) -> None:
        if self.config.standardise:
            self.standardiser.calibrate_on_tokens(sample)

    def empty_memory(self, rows: int) -> _Window:
        recent = jnp.zeros((rows, self.config.window, self.output_width))
        return _Window(recent=recent, highest=jnp.full((rows, self.output_width), -jnp.inf, jnp.float32))

    def advance(self, memory: _Window, token: NextToken) -> tuple[_Window, Vectors]:
        newest = self._features(token.states)
        recent = jnp.concatenate([memory.recent[:, 1:], newest[:, None]], axis=1)
        highest = jnp.maximum(memory.highest, recent.mean(1))
        return _Window(recent=recent, highest=highest), highest

    def _highest_sums(self, features: Float[Array, "rows length features"], segments: Segments, slots: int) -> Vectors:
        sums, segments = features, jnp.asarray(segments)
        for distance in range(1, self.config.window):
            is_same_text = _delayed(segments, distance) == segments
            sums += jnp.where(is_same_text[..., None], _delayed(features, distance), 0)
        return Max(self.output_width)(sums, segments, slots)

    def _features(
        self, states: Float[ArrayLike, "*tokens width"], key: Array | None = None
    ) -> Float[Array, "*tokens features"]:
        kept = dropout(self.standardiser(states), self.config.dropout, key)
        return self.projection.linear(self.hidden(kept, key=None))


def _delayed(rows: Array, distance: int) -> Array:
    """Each place gets what stood this many places before it in its row, or else zeros."""
    padding = [(0, 0)] * rows.ndim
    padding[1] = (distance, 0)
    return jnp.pad(rows, padding)[:, : rows.shape[1]]
