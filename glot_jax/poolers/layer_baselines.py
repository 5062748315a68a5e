"""ILSE's baselines: one layer, an MLP on it, a weighted sum of layers, all of them joined, and depth-wise attention."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.errors import check_integer, layer_number
from glot_jax.graphs.weights import constant
from glot_jax.poolers.base import (
    Batch,
    HiddenLayersConfig,
    LayerMeans,
    LayerPooler,
    LayerPoolerConfig,
    PoolerConfig,
)
from glot_jax.poolers.parts import (
    Calibrated,
    Dense,
    Vectors,
    dropout,
    split_key,
)


@dataclass(frozen=True, kw_only=True)
class BestLayerConfig(LayerPoolerConfig):
    """The settings of the pooler "best-layer", which takes the mean of one layer.

    Args:
        layer: The one to read. By default each is trained on, and the best on held-out rows is kept.
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
        skip_first_token: Leaves each text's first token out of the average. On a decoder it can swamp the others, so
            by default a sentence encoder does this where it reads a decoder's layer means or lower layers.
    """

    layer: int | None = None

    name: ClassVar[str] = "best-layer"

    def candidates(self, depth: int) -> Sequence[PoolerConfig]:
        return _each_layer(self, depth)

    def build(self, width: int, layers: int, *, rngs: nnx.Rngs) -> "OneLayer":
        return OneLayer(width, layers, self)


@dataclass(frozen=True, kw_only=True)
class MlpConfig(HiddenLayersConfig):
    """The settings of the pooler "mlp", which runs an MLP on the mean of one layer.

    Args:
        layer: The one to read, by default the last. None trains on each, and keeps the best on held-out rows.
        mlp_layers: The number of linear maps, each with a ReLU.
        hidden_width: Of the hidden layers, and of the pooled vector.
        dropout: The fraction of hidden values that training drops.
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
        skip_first_token: Leaves each text's first token out of the average. On a decoder it can swamp the others, so
            by default a sentence encoder does this where it reads a decoder's layer means or lower layers.
    """

    layer: int | None = -1
    mlp_layers: int = 1

    name: ClassVar[str] = "mlp"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("mlp_layers", self.mlp_layers, 1)

    def candidates(self, depth: int) -> Sequence[PoolerConfig]:
        return _each_layer(self, depth)

    def build(self, width: int, layers: int, *, rngs: nnx.Rngs) -> "Mlp":
        return Mlp(width, layers, self, rngs=rngs)


def _each_layer(config: BestLayerConfig | MlpConfig, depth: int) -> list[PoolerConfig]:
    layers = range(depth + 1) if config.layer is None else [layer_number(config.layer, depth)]
    return [replace(config, layer=layer) for layer in layers]


class OneLayer(LayerPooler):
    """Takes the mean of one layer.

    Args:
        width: The width of the backbone's states.
        layers: The number of layers, the embedding output included.
        config: Its settings, whose `layer` must be set.
    """

    def __init__(self, width: int, layers: int, config: BestLayerConfig | MlpConfig) -> None:
        super().__init__(width, layers, config)
        self.output_width = width
        # An array, so that a search over the layers compiles once.
        self.layer = Calibrated(jax.device_put(np.int32(layer_number(config.layer, layers - 1))))  # type: ignore[arg-type]

    def __call__(self, layer_means: LayerMeans, *, key: Array | None = None) -> Vectors:
        return self.standardiser(layer_means)[:, self.layer[...]]

    def report_figures(self, sample: Callable[[], Batch]) -> dict[str, float | int]:
        return {"layer": int(self.layer.get_value())}

    def only_layer_read(self) -> int | None:
        # A subclass of the user's may read more.
        return int(self.layer.get_value()) if type(self) in (OneLayer, Mlp) else None


class Mlp(OneLayer):
    """Runs linear maps, each with a ReLU, on the mean of one layer.

    Args:
        width: The width of the backbone's states.
        layers: The number of layers, the embedding output included.
        config: Its settings; by default `MlpConfig()`.
        rngs: For the first weights.
    """

    def __init__(self, width: int, layers: int, config: MlpConfig | None = None, *, rngs: nnx.Rngs) -> None:
        super().__init__(width, layers, config := config or MlpConfig())
        self.output_width, widths = config.hidden_width, [width] + [config.hidden_width] * config.mlp_layers
        self.hidden = nnx.List(Dense(*sizes, config.dropout, rngs=rngs) for sizes in pairwise(widths))

    def __call__(self, layer_means: LayerMeans, *, key: Array | None = None) -> Vectors:
        x = super().__call__(layer_means)
        for dense, own_key in zip(self.hidden, split_key(key, len(self.hidden)), strict=True):
            x = dense(x, own_key)
        return x


@dataclass(frozen=True, kw_only=True)
class WeightedConfig(LayerPoolerConfig):
    """The settings of the pooler "weighted", which learns a weighted sum of the layers' means.

    Args:
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
        skip_first_token: Leaves each text's first token out of the average. On a decoder it can swamp the others, so
            by default a sentence encoder does this where it reads a decoder's layer means or lower layers.
    """

    name: ClassVar[str] = "weighted"

    def build(self, width: int, layers: int, *, rngs: nnx.Rngs) -> "Weighted":
        return Weighted(width, layers, self)


class Weighted(LayerPooler):
    """Sums the layers' means, with one learned scalar for each.

        z = Σ_l softmax(w)_l x_l

    Args:
        width: The width of the backbone's states.
        layers: The number of layers, the embedding output included.
        config: Its settings; by default `WeightedConfig()`.
    """

    def __init__(self, width: int, layers: int, config: WeightedConfig | None = None) -> None:
        super().__init__(width, layers, config or WeightedConfig())
        self.output_width, self.logits = width, nnx.Param(constant(0, (layers,)))

    def __call__(self, layer_means: LayerMeans, *, key: Array | None = None) -> Vectors:
        return jnp.einsum("l,tld->td", jax.nn.softmax(self.logits[...]), self.standardiser(layer_means))


@dataclass(frozen=True, kw_only=True)
class AllLayersConfig(LayerPoolerConfig):
    """The settings of the pooler "all-layers", which joins the layers' means end to end.

    Args:
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
        skip_first_token: Leaves each text's first token out of the average. On a decoder it can swamp the others, so
            by default a sentence encoder does this where it reads a decoder's layer means or lower layers.
    """

    name: ClassVar[str] = "all-layers"

    def build(self, width: int, layers: int, *, rngs: nnx.Rngs) -> "AllLayers":
        return AllLayers(width, layers, self)


class AllLayers(LayerPooler):
    """Joins every layer's mean, end to end.

    Args:
        width: The width of the backbone's states.
        layers: The number of layers, the embedding output included.
        config: Its settings; by default `AllLayersConfig()`.
    """

    def __init__(self, width: int, layers: int, config: AllLayersConfig | None = None) -> None:
        super().__init__(width, layers, config or AllLayersConfig())
        self.output_width = layers * width

    def __call__(self, layer_means: LayerMeans, *, key: Array | None = None) -> Vectors:
        return self.standardiser(layer_means).reshape(-1, self.output_width)


_POSITION_WIDTH = 24


@dataclass(frozen=True, kw_only=True)
class DWAttConfig(HiddenLayersConfig):
    """The settings of the pooler "dwatt", which lets the last layer attend to all the layers.

    Args:
        hidden_width: Of the hidden layers, and of the pooled vector.
        dropout: The fraction of hidden values that training drops.
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
        skip_first_token: Leaves each text's first token out of the average. On a decoder it can swamp the others, so
            by default a sentence encoder does this where it reads a decoder's layer means or lower layers.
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
