"""What scoring and generation run."""

from typing import NamedTuple

from glot_jax.backbones.attention import AttentionStrategy
from glot_jax.backbones.decoder import Decoder, OutputHead


class CausalLM(NamedTuple):
    """A decoder, its output layer and the way that it attends, as one pytree to pass through `jit`."""

    decoder: Decoder
    head: OutputHead
    strategy: AttentionStrategy
