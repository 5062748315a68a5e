"""Token states → one vector for each text: NNX modules on plain arrays, and the configs that name them."""

from glot_jax.poolers.adapool import AdaPool, AdaPoolConfig
from glot_jax.poolers.base import Pooler, PoolerConfig
from glot_jax.poolers.fixed import Cls, ClsConfig, Max, MaxConfig, Mean, MeanConfig
from glot_jax.poolers.glot import Glot, GlotConfig

__all__ = [
    "AdaPool",
    "AdaPoolConfig",
    "Cls",
    "ClsConfig",
    "Glot",
    "GlotConfig",
    "Max",
    "MaxConfig",
    "Mean",
    "MeanConfig",
    "Pooler",
    "PoolerConfig",
]
