"""States → one vector for each text: NNX modules on plain arrays, and the configs that name them."""

from glot_jax.poolers.base import (
    Batch,
    LayerPooler,
    LayerPoolerConfig,
    Pooler,
    PoolerConfig,
    TokenPooler,
    TokenPoolerConfig,
)
from glot_jax.poolers.context import Context, ContextConfig, TokenStatesConfig
from glot_jax.poolers.fusion import Fusion, FusionConfig
from glot_jax.poolers.glot import Glot, GlotConfig
from glot_jax.poolers.ilse import Cayley, CayleyConfig, DeepSet, DeepSetConfig, FullyConnected, FullyConnectedConfig
from glot_jax.poolers.layer_baselines import (
    AllLayers,
    AllLayersConfig,
    BestLayerConfig,
    DWAtt,
    DWAttConfig,
    Mlp,
    MlpConfig,
    OneLayer,
    Weighted,
    WeightedConfig,
)
from glot_jax.poolers.rolling_max import RollingMax, RollingMaxConfig
from glot_jax.poolers.token_baselines import AdaPool, AdaPoolConfig, Cls, ClsConfig, Max, MaxConfig, Mean, MeanConfig
from glot_jax.poolers.token_cayley import TokenCayley, TokenCayleyConfig

__all__ = [
    "AdaPool",
    "AdaPoolConfig",
    "AllLayers",
    "AllLayersConfig",
    "Batch",
    "BestLayerConfig",
    "Cayley",
    "CayleyConfig",
    "Cls",
    "ClsConfig",
    "Context",
    "ContextConfig",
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
    "RollingMax",
    "RollingMaxConfig",
    "TokenCayley",
    "TokenCayleyConfig",
    "TokenPooler",
    "TokenPoolerConfig",
    "TokenStatesConfig",
    "Weighted",
    "WeightedConfig",
]
