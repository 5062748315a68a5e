"""Get more out of a frozen language model: run it once, keep its states, train a small head on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from glot_jax.version import __version__ as __version__

if TYPE_CHECKING:
    from glot_jax import arach, graphs, poolers
    from glot_jax.adapting.configs import FullFineTuning, Lora, TopBlocks
    from glot_jax.arach.built_in import Arach, SinkOffset
    from glot_jax.backbones.network import TokenRows
    from glot_jax.benchmarks.noise import signal_in_noise
    from glot_jax.errors import GlotError, GlotWarning
    from glot_jax.features.backbone import Backbone
    from glot_jax.heads.model import Model
    from glot_jax.language.model import LanguageModel
    from glot_jax.models.classifier import TextClassifier
    from glot_jax.models.loading import load
    from glot_jax.models.regressor import TextRegressor
    from glot_jax.models.sentence_encoder import SentenceEncoder
    from glot_jax.reports.comparing import compare
    from glot_jax.tasks.kinds import read_examples, read_task
    from glot_jax.training.settings import Training

__all__ = [
    "Arach",
    "Backbone",
    "FullFineTuning",
    "GlotError",
    "GlotWarning",
    "LanguageModel",
    "Lora",
    "Model",
    "SentenceEncoder",
    "SinkOffset",
    "TextClassifier",
    "TextRegressor",
    "TokenRows",
    "TopBlocks",
    "Training",
    "arach",
    "compare",
    "graphs",
    "load",
    "poolers",
    "read_examples",
    "read_task",
    "signal_in_noise",
]

# Exports are lazy because importing JAX takes seconds, and `glot --help` should not.
_SUBPACKAGES = ("arach", "graphs", "poolers")
_HOMES = {
    "Arach": "arach.built_in",
    "Backbone": "features.backbone",
    "FullFineTuning": "adapting.configs",
    "GlotError": "errors",
    "GlotWarning": "errors",
    "LanguageModel": "language.model",
    "Lora": "adapting.configs",
    "Model": "heads.model",
    "SentenceEncoder": "models.sentence_encoder",
    "SinkOffset": "arach.built_in",
    "TextClassifier": "models.classifier",
    "TextRegressor": "models.regressor",
    "TokenRows": "backbones.network",
    "TopBlocks": "adapting.configs",
    "Training": "training.settings",
    "compare": "reports.comparing",
    "load": "models.loading",
    "read_examples": "tasks.kinds",
    "read_task": "tasks.kinds",
    "signal_in_noise": "benchmarks.noise",
}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
