"""Dropout, and the (Linear, ReLU, dropout) unit that ILSE's encoders are made of."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.errors import check_number
from glot_jax.graphs.convolutions import project


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int, dropout: float, *, rngs: nnx.Rngs) -> None:
        self.rate = dropout
        # PyTorch's default, under which the papers' rates were chosen.
        self.kernel, self.bias = (
            nnx.Param(jax.random.uniform(rngs.params(), shape, minval=-1) * inputs**-0.5)
            for shape in ((inputs, outputs), (outputs,))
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
