"""An estimator's parts as JSON values and named arrays, and back."""

from dataclasses import asdict
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx

from glot_jax.errors import GlotError
from glot_jax.features.backbone import Backbone, BackboneLike
from glot_jax.features.backbone import as_backbone as as_backbone
from glot_jax.poolers.base import PoolerConfig, config_class


def describe_backbone(backbone: Backbone) -> dict[str, Any]:
    return {"name": backbone.name, "revision": backbone.revision, "dtype": backbone.dtype, "digest": backbone.digest}


def restore_backbone(pin: dict[str, Any], given: BackboneLike | None) -> Backbone:
    """The backbone that a head was trained on, or a copy of it elsewhere; any other would give wrong answers."""
    if given is None:
        backbone = Backbone.from_pretrained(pin["name"], revision=pin["revision"], dtype=pin["dtype"])
    else:
        backbone = given if isinstance(given, Backbone) else Backbone.from_pretrained(given, dtype=pin["dtype"])
    if backbone.digest != pin["digest"]:
        raise GlotError(
            f"{backbone.name} differs in weights, config or tokenizer from the model this head was trained on"
        )
    return backbone


def describe_pooler(config: PoolerConfig) -> dict[str, Any]:
    return {"name": config.name, "settings": asdict(config)}


def restore_pooler(description: dict[str, Any]) -> PoolerConfig:
    try:
        kind = config_class(description["name"])
    except GlotError as error:
        raise GlotError(
            f"the pooler {description['name']!r} is unknown; first import the code that defines it"
        ) from error
    return kind(**{name: _frozen(value) for name, value in description["settings"].items()})


def named_arrays(module: nnx.Module) -> dict[str, np.ndarray]:
    return {
        _name(path): np.asarray(value, order="C") for path, value in nnx.to_flat_state(nnx.as_pure(nnx.state(module)))
    }


def restore_arrays(abstract: nnx.Module, arrays: dict[str, np.ndarray]) -> Any:
    structure, state = nnx.split(abstract)
    wanted = nnx.to_flat_state(nnx.as_pure(state))
    shapes = {(_name(path), value.shape) for path, value in wanted}
    if misfits := shapes ^ {(name, array.shape) for name, array in arrays.items()}:
        raise ValueError(f"the array {min(misfits)[0]} does not fit its settings")
    return nnx.merge(structure, nnx.from_flat_state([(path, jnp.asarray(arrays[_name(path)])) for path, _ in wanted]))


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def _frozen(value: Any) -> Any:
    """JSON turns a config's tuples into lists, which cannot be hashed."""
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
