"""What a plug-in is: settings and any parameters, the attention strategy that they give, and their saved form."""

import hashlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import fields, is_dataclass, replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from glot_jax.backbones.attention import AttentionStrategy, Plain
from glot_jax.backbones.decoder import Decoder, DecoderConfig
from glot_jax.errors import GlotError, check_choice

# The names of a plug-in's saved arrays start with this.
PLUGIN_ARRAYS = "plugin."
_PLUGINS: dict[str, type["Plugin"]] = {}
_PARAMETERS = nnx.Not(nnx.RngState)


class Plugin(nnx.Module):
    """The base of a change to a decoder's attention. Make yours a dataclass, and give it a `strategy`.

    Its fields are its settings. It is an NNX module, so `__post_init__` may give it parameters to train under `grad`.
    Two plug-ins are equal if their settings and the values of their parameters are.

    To be saved with an estimator, its fields must be JSON values. It is saved under its `name`, which by default is its
    class's, and loads once the code that defines it has been imported.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # `dataclass` would write its own, which overlook the parameters, unless the class itself has these.
        for method in ("__eq__", "__hash__", "__repr__"):
            setattr(cls, method, getattr(cls, method))
        cls.name = vars(cls).get("name", cls.__name__)
        taken = _PLUGINS.get(cls.name, cls)
        # The same class again is a notebook cell that was run twice.
        if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
            raise GlotError(f"the plug-in name {cls.name!r} is taken by {taken.__module__}.{taken.__qualname__}")
        _PLUGINS[cls.name] = cls

    def strategy(self, decoder: Decoder) -> AttentionStrategy:
        """The arrays with which this decoder is to attend. To train the parameters, call it under your `grad`.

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

    def for_decoder(self, config: DecoderConfig) -> Self:
        """A copy for a model to keep: later training leaves it alone, and no setting is left to a default."""
        return deepcopy(self)

    def __eq__(self, other: object) -> bool:
        if not is_dataclass(self) or type(other) is not type(self):
            return self is other
        return _settings(self) == _settings(other) and _parameters_digest(self) == _parameters_digest(other)

    def __hash__(self) -> int:
        return hash(type(self))  # All else may change.

    def __repr__(self) -> str:
        """Checkpoints and a comparison's finished runs are told apart by this."""
        shown = [f"{name}={value!r}" for name, value in _settings(self).items()]
        if digest := _parameters_digest(self):
            shown.append(f"<parameters {digest}>")
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def __str__(self) -> str:
        return repr(self)


def plugin_class(name: str) -> type[Plugin]:
    if name not in _PLUGINS:
        known = [name for name in _PLUGINS if not name.startswith("_")]
        raise GlotError(f"plugin must be one of {', '.join(known)}, or of code that is imported first; got {name!r}")
    return _PLUGINS[name]


def check_plugin(plugin: object, *, for_estimator: bool = False) -> None:
    if not isinstance(plugin, Plugin | None):
        raise GlotError(f"plugin must be Arach(...), SinkOffset(...), your own Plugin or None; got {plugin!r:.60}")
    if plugin is not None and for_estimator:
        try:
            hash(tuple(_settings(plugin).values()))
            is_usable = is_dataclass(plugin) and list(_settings(plugin)) == _arguments(plugin)
        except TypeError:
            is_usable = False
        if not is_usable:
            raise GlotError(
                f"for an estimator, {plugin.name} must be a dataclass whose fields are plain settings, with tuples for "
                "lists; make any parameters in its __post_init__"
            )


def with_settings(plugin: Any, settings: Mapping[str, Any]) -> Plugin:
    """A new plug-in, whose parameters start afresh."""
    if not is_dataclass(type(plugin)):
        raise GlotError(f"only a plug-in that is a dataclass has settings to change; got {plugin!r:.60}")
    for name in settings:
        check_choice(f"a setting of {type(plugin).__name__}", name, _arguments(plugin))
    if plugin != replace(plugin):
        raise GlotError(f"new settings would discard the trained parameters of {plugin.name}; make and train another")
    return replace(plugin, **settings)


def describe_plugin(plugin: Plugin) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """As JSON values, and arrays whose names start with `PLUGIN_ARRAYS`."""
    arrays = {name: np.asarray(array, order="C") for name, array in _parameters(plugin).items()}
    return {"name": plugin.name, "settings": _settings(plugin)}, arrays


def restore_plugin(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Plugin:
    """From what `describe_plugin` gave. `arrays` may hold those of the rest of a model too."""
    settings = {name: _with_tuples(value) for name, value in description["settings"].items()}
    plugin = plugin_class(description["name"])(**settings)
    wanted = {(name, np.shape(array)) for name, array in _parameters(plugin).items()}
    saved = {(name, array.shape) for name, array in arrays.items() if name.startswith(PLUGIN_ARRAYS)}
    if misfits := wanted ^ saved:
        raise GlotError(f"{min(misfits)[0]} does not fit {plugin.name}; import the code that the model was saved with")
    structure, state, *rngs = nnx.split(plugin, _PARAMETERS, ...)
    filled = [(path, jnp.asarray(arrays[_saved_name(path)])) for path, _ in nnx.to_flat_state(state)]
    return nnx.merge(structure, nnx.from_flat_state(filled), *rngs)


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


def _arguments(plugin: Any) -> list[str]:
    return [field.name for field in fields(plugin) if field.init] if is_dataclass(plugin) else []


def _settings(plugin: Any) -> dict[str, Any]:
    values = {name: getattr(plugin, name) for name in _arguments(plugin)}
    return {name: value for name, value in values.items() if not nnx.is_data(value)}


def _parameters(plugin: Any) -> dict[str, jax.Array]:
    state = nnx.as_pure(nnx.state(plugin, _PARAMETERS))
    return {_saved_name(path): array for path, array in nnx.to_flat_state(state)}


def _parameters_digest(plugin: Any) -> str:
    """Empty if it has none. Under `jit` they have no values, and are left out."""
    known = [array for array in _parameters(plugin).values() if not isinstance(array, jax.core.Tracer)]
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in known)).hexdigest()[:16] if known else ""


def _saved_name(path: tuple[Any, ...]) -> str:
    return PLUGIN_ARRAYS + ".".join(map(str, path))


def _with_tuples(value: Any) -> Any:
    """JSON turns tuples into lists."""
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
