"""Get more out of a frozen language model: run it once, keep its states, train a small head on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glot_jax import graphs, poolers
    from glot_jax.errors import GlotError, GlotWarning
    from glot_jax.features.backbone import Backbone
    from glot_jax.models.classifier import TextClassifier
    from glot_jax.models.loading import load
    from glot_jax.training.settings import Training

__version__ = "0.1.0"
__all__ = ["Backbone", "GlotError", "GlotWarning", "TextClassifier", "Training", "graphs", "load", "poolers"]

# Exports are lazy because importing JAX takes seconds, and `glot --help` should not.
_SUBPACKAGES = ("graphs", "poolers")
_HOMES = {
    "Backbone": "features.backbone",
    "GlotError": "errors",
    "GlotWarning": "errors",
    "TextClassifier": "models.classifier",
    "Training": "training.settings",
    "load": "models.loading",
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
