"""What poolers are built from: packed rows, a standardiser, a dense unit with dropout, and a learned readout."""

from collections.abc import Collection, Sequence
from inspect import isfunction

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from glot_jax.backbones.cutting import averaged_tokens
from glot_jax.errors import GlotError, check_choice, check_number, layer_number
from glot_jax.graphs.convolutions import project
from glot_jax.graphs.edges import masked_softmax
from glot_jax.graphs.weights import constant, uniform
from glot_jax.rounding import rounded_statistics

States = Float[ArrayLike, "rows length width"]
# Each token's text, from 0 to slots − 1, and −1 for padding. A text lies within one row.
Segments = Int[ArrayLike, "rows length"]
Vectors = Float[Array, "slots out"]
# Packed rows, as (states, segments).
TokenSample = Sequence[tuple[ArrayLike, ArrayLike]]


def check_rows(states: States, segments: Segments, width: int) -> None:
    chex.assert_shape(states, (None, None, width))
    chex.assert_shape(segments, jnp.shape(states)[:2])


def membership(segments: Segments, slots: int) -> Bool[Array, "slots tokens"]:
    """Which of the tokens, with the rows laid end to end, belong to each slot."""
    return jnp.arange(slots)[:, None] == jnp.ravel(segments)[None, :]


def flatten_rows(states: ArrayLike) -> Float[Array, "tokens width"]:
    return jnp.asarray(states, jnp.float32).reshape(-1, jnp.shape(states)[-1])


class Calibrated(nnx.Variable):
    """A value found on the training texts: saved with the head, never trained."""


class Standardiser(nnx.Module):
    """For vectors of one width, or for several layers of them. The identity until it is calibrated."""

    def __init__(self, *shape: int) -> None:
        self.mean = Calibrated(constant(0, shape))
        self.scale = Calibrated(constant(1, shape))

    def __call__(self, x: Float[ArrayLike, "*items width"]) -> Float[Array, "*items width"]:
        chex.assert_shape(x, (..., *self.mean.shape))
        mean, scale = (jnp.broadcast_to(variable[...], jnp.shape(x)) for variable in (self.mean, self.scale))
        return (jnp.asarray(x, jnp.float32) - mean) * scale

    def calibrate(self, values: Float[ArrayLike, "texts ..."]) -> None:
        values = np.asarray(values, np.float32).reshape(-1, *self.mean.shape)
        self._calibrate(values, owners=None)

    def calibrate_on_tokens(self, sample: TokenSample) -> None:
        tokens, owners, texts = [], [], 0
        for states, segments in sample:
            is_token = np.asarray(segments) >= 0
            slots, numbers = np.unique(np.asarray(segments)[is_token], return_inverse=True)
            tokens.append(np.asarray(states, np.float32)[is_token])
            owners.append(texts + numbers)
            texts += len(slots)
        self._calibrate(np.concatenate(tokens).reshape(-1, *self.mean.shape), np.concatenate(owners))

    def _calibrate(self, values: Float[np.ndarray, "items ..."], owners: Int[np.ndarray, " items"] | None) -> None:
        """`owners` numbers each item's text. The statistics are saved, so they are rounded before any training."""
        if not len(values):
            return
        mean, spread = rounded_statistics(values, owners)
        self.mean.set_value(constant(mean))
        self.scale.set_value(constant(1 / spread))


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int, dropout: float, *, rngs: nnx.Rngs) -> None:
        self.rate = dropout
        # PyTorch's default, under which the papers' rates were chosen.
        self.kernel, self.bias = (
            nnx.Param(uniform(rngs, shape, inputs**-0.5)) for shape in ((inputs, outputs), (outputs,))
        )

    def linear(self, x: Float[Array, "*items inputs"]) -> Float[Array, "*items outputs"]:
        product = project(x, self.kernel[...])
        return product + jnp.broadcast_to(self.bias[...], product.shape)

    def __call__(self, x: Float[Array, "*items inputs"], key: Array | None) -> Float[Array, "*items outputs"]:
        return dropout(jax.nn.relu(self.linear(x)), self.rate, key)


def dropout(x: Array, rate: float, key: Array | None) -> Array:
    """The rate is rounded to 256ths: one random word then serves four values, and drawing them is most of the cost."""
    if key is None or not (dropped := round(256 * rate)):
        return x
    draws = jax.lax.bitcast_convert_type(jax.random.bits(key, (-(-x.size // 4),), jnp.uint32), jnp.uint8)
    return jnp.where(draws.ravel()[: x.size].reshape(x.shape) >= dropped, x * (256 / (256 - dropped)), 0)


def split_key(key: Array | None, count: int) -> list[Array | None]:
    return [None] * count if key is None else list(jax.random.split(key, count))


def check_dropout(rate: float) -> None:
    check_number("dropout", rate, 0, 0.9)


class Readout(nnx.Module):
    """z = Σ_i π_i u_i, where π = softmax(s) over a text's tokens and s_i = v·tanh(u_i W + b).

    u comes in parts that are never joined: then no gradient is computed for the part that is the frozen input.
    """

    def __init__(
        self, widths: Sequence[int], inner_width: int, *, skip_first_token: bool = False, rngs: nnx.Rngs
    ) -> None:
        self.skip_first_token = skip_first_token
        self.kernels = nnx.List(nnx.Param(uniform(rngs, (width, inner_width), sum(widths) ** -0.5)) for width in widths)
        self.bias = nnx.Param(constant(0, (inner_width,)))
        self.v = nnx.Param(uniform(rngs, (inner_width,), inner_width**-0.5))

    def scores(self, parts: Sequence[Array]) -> Float[Array, " tokens"]:
        inner = sum(flatten_rows(part) @ kernel[...] for part, kernel in zip(parts, self.kernels, strict=True))
        return jnp.tanh(inner + self.bias[...][None]) @ self.v[...]

    def weights(self, parts: Sequence[Array], segments: Segments, slots: int) -> Float[Array, "slots tokens"]:
        members = membership(averaged_tokens(segments, self.skip_first_token), slots)
        return masked_softmax(self.scores(parts)[None], members)

    def token_weights(self, parts: Sequence[Array], segments: Segments, slots: int) -> Float[Array, "rows length"]:
        return self.weights(parts, segments, slots).sum(0).reshape(jnp.shape(segments))

    def __call__(self, parts: Sequence[Array], segments: Segments, slots: int) -> Vectors:
        weights = self.weights(parts, segments, slots)
        return jnp.concatenate([weights @ flatten_rows(part) for part in parts], axis=1)


def checked_layers(layers: object) -> tuple[int, ...] | None:
    """A saved config holds them as a list."""
    if layers is None:
        return None
    if not isinstance(layers, tuple | list) or not layers:
        raise GlotError(f"layers must be a tuple of one or more layers; got {layers!r}")
    return tuple(layers)


def quarter_layers(layers: tuple[int, ...] | None, depth: int) -> tuple[int, ...]:
    """These layers' numbers; by default the one at each quarter of the depth."""
    chosen = layers or [quarter * depth // 4 for quarter in (1, 2, 3, 4)]
    return tuple(sorted({layer_number(layer, depth) for layer in chosen}))


def check_graph(graph: object) -> None:
    if graph is not None and not isfunction(graph):
        raise GlotError(f"graph must be a plain function, so that a saved model can name it; got {graph!r:.60}")


def check_convolution(convolution: object, names: Collection[str]) -> None:
    if not (isinstance(convolution, type) and issubclass(convolution, nnx.Module)):
        check_choice("convolution, unless it is a subclass of nnx.Module,", convolution, names)
