"""States → one vector for each text: NNX modules on plain arrays, and the configs that name them."""

from glot_jax.poolers.adapool import AdaPool, AdaPoolConfig
from glot_jax.poolers.base import Pooler, PoolerConfig
from glot_jax.poolers.dwatt import DWAtt, DWAttConfig
from glot_jax.poolers.fixed import Cls, ClsConfig, Max, MaxConfig, Mean, MeanConfig
from glot_jax.poolers.fusion import Fusion, FusionConfig
from glot_jax.poolers.glot import Glot, GlotConfig
from glot_jax.poolers.ilse import Cayley, CayleyConfig, DeepSet, DeepSetConfig, FullyConnected, FullyConnectedConfig
from glot_jax.poolers.layers import LayerPooler, LayerPoolerConfig
from glot_jax.poolers.probes import (
    AllLayers,
    AllLayersConfig,
    BestLayerConfig,
    Mlp,
    MlpConfig,
    OneLayer,
    Weighted,
    WeightedConfig,
)
from glot_jax.poolers.tokens import TokenPooler, TokenPoolerConfig

__all__ = [
    "AdaPool",
    "AdaPoolConfig",
    "AllLayers",
    "AllLayersConfig",
    "BestLayerConfig",
    "Cayley",
    "CayleyConfig",
    "Cls",
    "ClsConfig",
    "DWAtt",
    "DWAttConfig",
    "DeepSet",
    "DeepSetConfig",
    "FullyConnected",
    "FullyConnectedConfig",
    "Fusion",
    "FusionConfig",
    "Glot",
    "GlotConfig",
    "LayerPooler",
    "LayerPoolerConfig",
    "Max",
    "MaxConfig",
    "Mean",
    "MeanConfig",
    "Mlp",
    "MlpConfig",
    "OneLayer",
    "Pooler",
    "PoolerConfig",
    "TokenPooler",
    "TokenPoolerConfig",
    "Weighted",
    "WeightedConfig",
]
