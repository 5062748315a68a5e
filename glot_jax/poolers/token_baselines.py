"""GLOT's baselines: the mean, the maximum and one token, which have no weights; and AdaPool, which has no graph."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.backbones.cutting import averaged_tokens
from glot_jax.errors import check_integer
from glot_jax.poolers.base import (
    AveragingConfig,
    NextToken,
    TokenPooler,
    TokenPoolerConfig,
)
from glot_jax.poolers.parts import (
    Readout,
    Segments,
    Standardiser,
    States,
    TokenSample,
    Vectors,
    check_rows,
    flatten_rows,
    membership,
)


class Mean(TokenPooler):
    """Takes the mean of a text's token states, special tokens included.

    Args:
        width: The width of the backbone's states.
        skip_first_token: Leaves out each text's first token, unless that is its only one.
    """

    def __init__(self, width: int, *, skip_first_token: bool = False) -> None:
        self.output_width = width
        self.skip_first_token = skip_first_token

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        check_rows(states, segments, self.output_width)
        members = membership(averaged_tokens(segments, self.skip_first_token), slots).astype(jnp.float32)
        sums = jnp.matmul(members, flatten_rows(states), precision=jax.lax.Precision.HIGHEST)
        return sums / jnp.maximum(members.sum(1, keepdims=True), 1)

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        return token_shares(jnp.ones(jnp.size(segments)), averaged_tokens(segments, self.skip_first_token), slots)

    def advance(self, memory: Any, token: NextToken) -> tuple[Any, Vectors]:
        return memory, token.layer_means.reshape(token.states.shape)


class Max(TokenPooler):
    """Takes each dimension's maximum over a text's tokens.

    Args:
        width: The width of the backbone's states.
    """

    def __init__(self, width: int) -> None:
        self.output_width = width

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        check_rows(states, segments, self.output_width)
        maxima = jax.ops.segment_max(flatten_rows(states), jnp.ravel(segments), slots)
        return jnp.where(membership(segments, slots).any(1, keepdims=True), maxima, 0)

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        """By the number of dimensions in which a token is the largest."""
        largest = flatten_rows(states) == self(states, segments, slots)[jnp.ravel(segments)]
        return token_shares(largest.sum(1), segments, slots)

    def empty_memory(self, rows: int) -> Vectors:
        return jnp.full((rows, self.output_width), -jnp.inf, jnp.float32)

    def advance(self, memory: Vectors, token: NextToken) -> tuple[Vectors, Vectors]:
        maxima = jnp.maximum(memory, token.states)
        return maxima, maxima


class Cls(TokenPooler):
    """Takes the state of a text's first token, or of its last.

    Args:
        width: The width of the backbone's states.
        last: Take the last token, which is the only one in a decoder that has read the whole text.
    """

    def __init__(self, width: int, *, last: bool = False) -> None:
        self.output_width = width
        self.last = last

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        check_rows(states, segments, self.output_width)
        members = membership(segments, slots)
        return jnp.where(members.any(1, keepdims=True), flatten_rows(states)[self._chosen(members)], 0)

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        chosen = self._chosen(membership(segments, slots))[jnp.ravel(segments)]
        return token_shares(chosen == jnp.arange(chosen.size), segments, slots)

    def advance(self, memory: Any, token: NextToken) -> tuple[Any, Vectors]:
        assert self.last, "only a decoder is followed token by token"
        return memory, token.states

    def _chosen(self, members: Array) -> Array:
        return members.shape[1] - 1 - members[:, ::-1].argmax(1) if self.last else members.argmax(1)


def token_shares(amounts: Array, segments: Segments, slots: int) -> Float[Array, "rows length"]:
    owned = membership(segments, slots) * amounts[None].astype(jnp.float32)
    return (owned / jnp.maximum(owned.sum(1, keepdims=True), 1)).sum(0).reshape(jnp.shape(segments))


@dataclass(frozen=True, kw_only=True)
class MeanConfig(TokenPoolerConfig, AveragingConfig):
    """The settings of the pooler "mean", which takes the mean of a text's token states.

    Args:
        layer: The one to read, by default the last. 0 is the embedding output.
        skip_first_token: Leaves each text's first token out of the average. On a decoder it can swamp the others, so
            by default a sentence encoder does this where it reads a decoder's layer means or lower layers.
    """

    name: ClassVar[str] = "mean"
    follows_tokens: ClassVar[bool] = True

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> Mean:
        return Mean(width, skip_first_token=self.skips_first_token)


@dataclass(frozen=True, kw_only=True)
class MaxConfig(TokenPoolerConfig):
    """The settings of the pooler "max", which takes each dimension's maximum over a text's tokens.

    Args:
        layer: The one to read, by default the last. 0 is the embedding output.
    """

    name: ClassVar[str] = "max"
    follows_tokens: ClassVar[bool] = True

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> Max:
        return Max(width)


@dataclass(frozen=True, kw_only=True)
class ClsConfig(TokenPoolerConfig):
    """The settings of the pooler "cls", which takes an encoder's first token or a decoder's last.

    Args:
        layer: The one to read, by default the last. 0 is the embedding output.
    """

    name: ClassVar[str] = "cls"
    follows_tokens: ClassVar[bool] = True

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> Cls:
        return Cls(width, last=causal)


@dataclass(frozen=True, kw_only=True)
class AdaPoolConfig(TokenPoolerConfig, AveragingConfig):
    """The settings of the pooler "adapool", which learns a weight for each token.

    Args:
        layer: The one to read, by default the last. 0 is the embedding output.
        inner_width: Of the layer that scores a token.
        standardise: Standardises each dimension by the training texts. False is the paper's form.
        skip_first_token: Leaves each text's first token out of the average. On a decoder it can swamp the others, so
            by default a sentence encoder does this where it reads a decoder's layer means or lower layers.
    """

    inner_width: int = 128
    standardise: bool = True

    name: ClassVar[str] = "adapool"
    follows_tokens: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_integer("inner_width", self.inner_width, 1)

    def build(self, width: int, *, causal: bool, rngs: nnx.Rngs) -> "AdaPool":
        return AdaPool(width, self, rngs=rngs)


class _SoftmaxSum(NamedTuple):
    vectors: Vectors
    # The logarithm of the softmax's denominator.
    log_total: Float[Array, "rows 1"]


class AdaPool(TokenPooler):
    """Learns a weight for each of a text's tokens, and sums them.

        z = Σ_i π_i x_i,  π = softmax(v·tanh(x_i W + b))

    Args:
        width: The width of the backbone's states.
        config: Its settings; by default `AdaPoolConfig()`.
        rngs: For the first weights.
    """

    def __init__(self, width: int, config: AdaPoolConfig | None = None, *, rngs: nnx.Rngs) -> None:
        self.config = config or AdaPoolConfig()
        self.output_width = width
        self.standardiser = Standardiser(width)
        skip = self.config.skips_first_token
        self.readout = Readout([width], self.config.inner_width, skip_first_token=skip, rngs=rngs)

    def __call__(self, states: States, segments: Segments, slots: int, *, key: Array | None = None) -> Vectors:
        check_rows(states, segments, self.output_width)
        return self.readout([self.standardiser(states)], segments, slots)

    def token_weights(self, states: States, segments: Segments, slots: int) -> Float[Array, "rows length"]:
        return self.readout.token_weights([self.standardiser(states)], segments, slots)

    def calibrate(self, sample: TokenSample) -> None:
        if self.config.standardise:
            skip = self.config.skips_first_token
            self.standardiser.calibrate_on_tokens([(states, averaged_tokens(own, skip)) for states, own in sample])

    def empty_memory(self, rows: int) -> _SoftmaxSum:
        log_total = jnp.full((rows, 1), jnp.finfo(jnp.float32).min)
        return _SoftmaxSum(vectors=jnp.zeros((rows, self.output_width)), log_total=log_total)

    def advance(self, memory: _SoftmaxSum, token: NextToken) -> tuple[_SoftmaxSum, Vectors]:
        states = self.standardiser(token.states)
        scores = self.readout.scores([states])[:, None]
        log_total = jnp.logaddexp(memory.log_total, scores)
        vectors = memory.vectors + jnp.exp(scores - log_total) * (states - memory.vectors)
        return _SoftmaxSum(vectors=vectors, log_total=log_total), vectors
