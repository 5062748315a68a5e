"""What a plug-in is: settings, and the attention strategy that they hand to a decoder."""

import hashlib
import warnings
from dataclasses import is_dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from glot_jax.backbones.attention import AttentionStrategy, Plain
from glot_jax.backbones.decoder import Decoder
from glot_jax.errors import GlotError, GlotWarning

_PLUGINS: dict[str, type["Plugin"]] = {}


class Plugin:
    """The base of a change to a decoder's attention. Make yours a frozen dataclass, and give it a `strategy`.

    To be saved with an estimator, its fields must be JSON values. It is saved under its `name`, which by default is its
    class's, and loads once the code that defines it has been imported.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__)
        taken = _PLUGINS.get(cls.name, cls)
        # The same class again is a notebook cell that was run twice.
        if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
            raise GlotError(f"the plug-in name {cls.name!r} is taken by {taken.__module__}.{taken.__qualname__}")
        _PLUGINS[cls.name] = cls

    def strategy(self, decoder: Decoder) -> AttentionStrategy:
        """The arrays with which this decoder is to attend. It is called once, outside `jit`.

        Args:
            decoder: The frozen network, as `Backbone.network` gives it. Do not change it.

        Returns:
            An `AttentionStrategy`. It may move the tokens up by one position at most.
        """
        raise NotImplementedError

    @property
    def pooled_stream(self) -> int:
        """The stream whose states an estimator pools. The tokens' own is 0."""
        return 0

    @property
    def harms_rotary_models(self) -> bool:
        """Whether these settings call for a warning on a decoder with rotary positions."""
        return False


def plugin_class(name: str) -> type[Plugin]:
    if name not in _PLUGINS:
        raise GlotError(f"plugin must be one of {', '.join(_PLUGINS)}, or of code that is imported first; got {name!r}")
    return _PLUGINS[name]


def check_plugin(plugin: object, *, for_estimator: bool = False) -> None:
    if not isinstance(plugin, Plugin | None):
        raise GlotError(f"plugin must be Arach(...), SinkOffset(...), your own Plugin or None; got {plugin!r:.60}")
    if plugin is not None and for_estimator:
        try:
            is_frozen = is_dataclass(plugin) and hash(plugin) is not None
        except TypeError:
            is_frozen = False
        if not is_frozen:
            raise GlotError(f"for an estimator, {plugin.name} must be a frozen dataclass, with tuples for its lists")


def warn_of_rotary_model(plugin: Plugin | None, config: Any) -> None:
    if plugin is not None and plugin.harms_rotary_models and config.rotations[0].frequencies:
        message = (
            f"{plugin!r} has the defaults for GPT-2, and this model's positions are rotary; on those that we measured "
            "it raises the perplexity, so check with LanguageModel.sweep that it helps"
        )
        warnings.warn(message, GlotWarning, stacklevel=3)


def attention_strategy(plugin: Plugin | None, decoder: Decoder) -> AttentionStrategy:
    if plugin is None:
        return Plain()
    strategy = plugin.strategy(decoder)
    are_arrays = (
        isinstance(leaf, jax.Array | np.ndarray | np.number | int | float) for leaf in jax.tree.leaves(strategy)
    )
    if not (hasattr(strategy, "streams") and hasattr(strategy, "extra_key") and all(are_arrays)):
        raise GlotError(
            f"the strategy of {plugin.name} must be a pytree of arrays, such as a NamedTuple, with the methods streams "
            f"and extra_key; got {strategy!r:.60}"
        )
    return strategy


def strategy_digest(strategy: AttentionStrategy, decoder: Decoder) -> bytes:
    """Of its numbers and of what it computes, so that stored states go stale when a plug-in's code changes."""
    config = decoder.config

    def use(strategy: AttentionStrategy, block: jax.Array) -> Any:
        streams, positions = strategy.streams(jnp.zeros((1, 2, config.width)), jnp.zeros((1, 2), jnp.int32))
        keys = jnp.zeros((*positions.shape, config.groups, config.head_size))
        return streams, positions, strategy.extra_key(block, keys, keys)

    formula = jax.make_jaxpr(use)(strategy, 0)
    arrays = (np.asarray(array).tobytes() for array in (*jax.tree.leaves(strategy), *formula.consts))
    return hashlib.sha256(str(formula).encode() + b"".join(arrays)).digest()
