"""A model family: how its config translates to ours, and what its checkpoints call each module."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from glot_jax.backbones.network import NetworkConfig
from glot_jax.errors import GlotError


@dataclass(frozen=True)
class Family:
    # Called with our config, a dtype and `nnx.Rngs`.
    network: Callable[..., Any]
    translate: Callable[[Any], NetworkConfig]
    # Our module's path → the checkpoint's, with {} for a block's number.
    modules: Mapping[str, str]
    # What a checkpoint saved with a task head puts before those names.
    prefix: str
    # PyTorch's linear layers keep [outputs, inputs]; GPT-2's do not.
    kernels_outputs_first: bool = True
    # Goes between a pair's texts, where the family's tokenizers put nothing there.
    pair_separator: str = ""


def require_setting(config: Any, name: str, supported: Collection[object]) -> None:
    """Refuses a transformers config that asks for something that our network does not compute."""
    value = getattr(config, name, None)
    if value is not None and value not in supported:
        known = ", ".join(map(repr, supported)) or "none"
        raise GlotError(f"unsupported setting {name}={value!r} in config.json (supported: {known})")
