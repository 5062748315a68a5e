"""Depth-wise attention (arXiv 2209.15168), on layer means as ILSE's authors use it."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.poolers.base import LayerMeans, Vectors
from glot_jax.poolers.dense import dropout
from glot_jax.poolers.layers import HiddenLayersConfig, LayerPooler

_POSITION_WIDTH = 24


@dataclass(frozen=True, kw_only=True)
class DWAttConfig(HiddenLayersConfig):
    """The settings of the pooler "dwatt", which lets the last layer attend to all the layers.

    Args:
        hidden_width: Of the hidden layers, and of the pooled vector.
        dropout: The share of hidden values that training drops.
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
    """

    name: ClassVar[str] = "dwatt"

    def build(self, width: int, layers: int, *, rngs: nnx.Rngs) -> "DWAtt":
        return DWAtt(width, layers, self, rngs=rngs)


class Bottleneck(nnx.Module):
    """f(x) = W·LN(gelu(Ux)), of half the width inside."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.down = nnx.Linear(width, width // 2, rngs=rngs)
        self.norm = _layer_norm(width // 2, rngs)
        self.up = nnx.Linear(width // 2, width, rngs=rngs)

    def __call__(self, x: Float[Array, "slots width"]) -> Float[Array, "slots width"]:
        return self.up(self.norm(jax.nn.gelu(self.down(x), approximate=False)))


class DWAtt(LayerPooler):
    """Lets the last layer attend to all the layers (arXiv 2209.15168). z_l is layer l's projected mean.

        z = z_L + Σ_l softmax_l(q·k_l) v_l
        v_l = LN_l(f_l(z_l)),  k_l = W_K p_l for a learned p_l,  q = 1 + elu(z_L + f_Q(z_L))

    Args:
        width: The width of the backbone's states.
        layers: The number of layers, the embedding output included.
        config: Its settings; by default `DWAttConfig()`.
        rngs: For the first weights.
    """

    def __init__(self, width: int, layers: int, config: DWAttConfig | None = None, *, rngs: nnx.Rngs) -> None:
        super().__init__(width, layers, config := config or DWAttConfig())
        self.output_width, self.rate = (hidden := config.hidden_width), config.dropout
        self.projection = nnx.Linear(width, hidden, rngs=rngs)
        self.query = Bottleneck(hidden, rngs)
        self.positions = nnx.Param(jax.random.uniform(rngs.params(), (layers, _POSITION_WIDTH)))
        # Small keys start the attention near uniform: q·k is not scaled, and would otherwise pick one layer at random.
        self.key = nnx.Linear(_POSITION_WIDTH, hidden, use_bias=False, kernel_init=nnx.initializers.normal(), rngs=rngs)
        # One module with a leading axis of layers, which compiles once however deep the model is.
        make_value = nnx.vmap(
            lambda key: nnx.Sequential(Bottleneck(hidden, nnx.Rngs(key)), _layer_norm(hidden, nnx.Rngs(key)))
        )
        self.values = make_value(jax.random.split(rngs.params(), layers))

    def __call__(self, layer_means: LayerMeans, *, key: Array | None = None) -> Vectors:
        z = dropout(self.projection(self.standardiser(layer_means).swapaxes(0, 1)), self.rate, key)
        values = jax.vmap(lambda value, layer: value(layer))(self.values, z)
        query = 1 + jax.nn.elu(z[-1] + self.query(z[-1]))
        weights = jax.nn.softmax(query @ self.key(self.positions[...]).T)
        return z[-1] + jnp.einsum("tl,ltd->td", weights, values)


def _layer_norm(width: int, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(width, epsilon=1e-5, use_fast_variance=False, rngs=rngs)
