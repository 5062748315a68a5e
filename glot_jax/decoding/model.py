"""What scoring and generation run."""

from typing import NamedTuple

from glot_jax.backbones.attention import AttentionStrategy
from glot_jax.backbones.decoder import Decoder, OutputHead


class Model(NamedTuple):
    decoder: Decoder
    head: OutputHead
    strategy: AttentionStrategy
