"""The base of poolers that read every layer's mean."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.errors import check_integer
from glot_jax.poolers.base import BackboneFacts, LayerMeans, Pooler, PoolerConfig, Sample, Vectors
from glot_jax.poolers.dense import check_dropout
from glot_jax.poolers.standardiser import Standardiser


class LayerPooler(Pooler):
    """The base of a pooler that turns each text's layer means into one vector of `output_width`.

    A subclass reads them through `standardiser`.

    Args:
        width: The width of the backbone's states.
        layers: The number of layers, the embedding output included.
        config: Its settings, which say whether `calibrate` standardises.
    """

    def __init__(self, width: int, layers: int, config: "LayerPoolerConfig") -> None:
        self.standardise = config.standardise
        self.standardiser = Standardiser(layers, width)

    def __call__(self, layer_means: LayerMeans, *, key: Array | None = None) -> Vectors:
        """Pools each text's layers.

        Args:
            layer_means: [texts, layers, width]. Each layer's mean over a text's tokens, from the embedding output on.
            key: A fresh random key during training, for dropout, and None otherwise.

        Returns:
            The vectors, [texts, output_width].
        """
        raise NotImplementedError

    def calibrate(self, layer_means: LayerMeans) -> None:
        """Sets what is found on the training texts and never trained, such as the standardiser.

        Args:
            layer_means: Of training texts, [texts, layers, width].
        """
        if self.standardise:
            self.standardiser.calibrate(layer_means)

    def pool_batch(self, blocks: Sample, layer_means: LayerMeans, slots: int, key: Array | None) -> Vectors:
        return self(layer_means, key=key)

    def calibrate_batch(self, blocks: Sample, layer_means: LayerMeans) -> None:
        self.calibrate(layer_means)

    def usual_layer_means(self) -> Float[np.ndarray, "layers width"]:
        return np.asarray(self.standardiser.mean[...])


@dataclass(frozen=True, kw_only=True)
class LayerPoolerConfig(PoolerConfig):
    """The base of a layer pooler's settings.

    Args:
        standardise: Standardises each dimension of each layer by the training texts. False is the paper's form.
    """

    standardise: bool = True

    reads_layer_means: ClassVar[bool] = True

    def build(self, width: int, layers: int, *, rngs: nnx.Rngs) -> LayerPooler:
        """Builds the pooler that these settings describe.

        Args:
            width: The width of the backbone's states.
            layers: The number of layers, the embedding output included.
            rngs: For the first weights.

        Returns:
            An untrained pooler.
        """
        raise NotImplementedError

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> LayerPooler:
        return self.build(source.width, source.depth + 1, rngs=rngs)


@dataclass(frozen=True, kw_only=True)
class HiddenLayersConfig(LayerPoolerConfig):
    """What the layer poolers with hidden layers of their own share."""

    hidden_width: int = 256
    dropout: float = 0.1

    def __post_init__(self) -> None:
        check_integer("hidden_width", self.hidden_width, 2)
        check_dropout(self.dropout)
