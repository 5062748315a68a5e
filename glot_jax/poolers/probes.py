"""ILSE's simple baselines: one layer, an MLP on one layer, a weighted sum of layers, and all of them joined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from glot_jax.errors import check_integer, layer_number
from glot_jax.poolers.base import Calibrated, LayerMeans, PoolerConfig, Vectors
from glot_jax.poolers.dense import Dense, split_key
from glot_jax.poolers.layers import HiddenLayersConfig, LayerPooler, LayerPoolerConfig


@dataclass(frozen=True, kw_only=True)
class BestLayerConfig(LayerPoolerConfig):
    """The settings of the pooler "best-layer", which takes the mean of one layer.

    Args:
        layer: The one to read. By default each is trained on, and the best on held-out rows is kept.
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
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
        dropout: The share of hidden values that training drops.
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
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
        self.layer = Calibrated(jnp.int32(layer_number(config.layer, layers - 1)))  # type: ignore[arg-type]

    def __call__(self, layer_means: LayerMeans, *, key: Array | None = None) -> Vectors:
        return self.standardiser(layer_means)[:, self.layer[...]]

    def report(self, totals: Any) -> dict[str, float | int]:
        return {"layer": int(self.layer[...])}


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
        self.output_width, self.logits = width, nnx.Param(jnp.zeros(layers))

    def __call__(self, layer_means: LayerMeans, *, key: Array | None = None) -> Vectors:
        return jnp.einsum("l,tld->td", jax.nn.softmax(self.logits[...]), self.standardiser(layer_means))


@dataclass(frozen=True, kw_only=True)
class AllLayersConfig(LayerPoolerConfig):
    """The settings of the pooler "all-layers", which joins the layers' means end to end.

    Args:
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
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
