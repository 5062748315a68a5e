"""The learned weighted sum that ends GLOT and is all of AdaPool."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.graphs.edges import masked_softmax
from glot_jax.poolers.base import Vectors
from glot_jax.poolers.tokens import Segments, flatten_rows, membership


class Readout(nnx.Module):
    """z = Σ_i π_i u_i, where π = softmax(s) over a text's tokens and s_i = v·tanh(u_i W + b).

    u comes in parts that are never joined: then no gradient is computed for the part that is the frozen input.
    """

    def __init__(self, widths: Sequence[int], inner_width: int, *, rngs: nnx.Rngs) -> None:
        def uniform(shape: tuple[int, ...], fan_in: int) -> nnx.Param:
            return nnx.Param(jax.random.uniform(rngs.params(), shape, minval=-1) * fan_in**-0.5)

        self.kernels = nnx.List(uniform((width, inner_width), sum(widths)) for width in widths)
        self.bias = nnx.Param(jnp.zeros(inner_width))
        self.v = uniform((inner_width,), inner_width)

    def weights(self, parts: Sequence[Array], segments: Segments, slots: int) -> Float[Array, "slots tokens"]:
        inner = sum(flatten_rows(part) @ kernel[...] for part, kernel in zip(parts, self.kernels, strict=True))
        scores = jnp.tanh(inner + self.bias[...][None]) @ self.v[...]
        return masked_softmax(scores[None], membership(segments, slots))

    def token_weights(self, parts: Sequence[Array], segments: Segments, slots: int) -> Float[Array, "rows length"]:
        return self.weights(parts, segments, slots).sum(0).reshape(jnp.shape(segments))

    def __call__(self, parts: Sequence[Array], segments: Segments, slots: int) -> Vectors:
        weights = self.weights(parts, segments, slots)
        return jnp.concatenate([weights @ flatten_rows(part) for part in parts], axis=1)
