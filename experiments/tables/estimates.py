"""Rough costs of a table's parts, from a backbone's config alone. No weights and no data are fetched."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from transformers import AutoConfig

from glot_jax.backbones.decoder_families import DECODER_FAMILIES
from glot_jax.backbones.encoder import ENCODER_FAMILIES
from glot_jax.backbones.weights import weight_bytes
from glot_jax.checking.speed import product_rate
from glot_jax.errors import check_choice

# Of the rate of one large product, the share that real work is taken to reach.
_EFFICIENCY = 0.5
# However fast the device, a cell has to compile, and a step has to be launched.
_SECONDS_A_CELL, _SECONDS_A_STEP = 10, 2e-4


class Model(NamedTuple):
    width: int
    depth: int
    vocabulary: int
    block_parameters: int
    bytes_a_number: int

    @classmethod
    def from_config(cls, name: str, dtype: str) -> "Model":
        hub_config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        families = ENCODER_FAMILIES | DECODER_FAMILIES
        check_choice("model_type", hub_config.model_type, families)
        family = families[hub_config.model_type]
        config = family.translate(hub_config)
        network = nnx.eval_shape(lambda: family.network(config, jnp.float32, nnx.Rngs(0)))
        parameters = weight_bytes(network.blocks) // 4
        return cls(config.width, config.depth, config.vocabulary, parameters, jnp.dtype(dtype).itemsize)

    @property
    def weight_bytes(self) -> int:
        return (self.block_parameters + self.vocabulary * self.width) * self.bytes_a_number

    def forward(self, tokens: float) -> float:
        """The operations of its dense layers."""
        return 2 * self.block_parameters * tokens

    def stored(self, vectors: float) -> float:
        return vectors * self.width * self.bytes_a_number


class Cost(NamedTuple):
    """Of one part of a table."""

    # Done once, whichever cells are left.
    shared_operations: float
    stored_bytes: float
    # On average.
    operations_a_cell: float
    steps_a_cell: float = 0

    def seconds(self, cells: int, rate: float) -> float:
        a_cell = _SECONDS_A_CELL + max(self.operations_a_cell / rate, self.steps_a_cell * _SECONDS_A_STEP)
        return self.shared_operations / rate + cells * a_cell if cells else 0


def working_rate(dtype: str) -> float:
    """Operations a second, on this host's devices."""
    side = 1024 if jax.default_backend() == "cpu" else 8192
    return _EFFICIENCY * product_rate(dtype, "highest" if dtype == "float32" else None, side)
