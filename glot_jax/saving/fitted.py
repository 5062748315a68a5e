"""A fitted estimator as JSON values and named arrays, and back."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import reduce
from inspect import isfunction
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from glot_jax.adapters import ADAPTATIONS
from glot_jax.arach.plugins import PLUGIN_ARRAYS, describe_plugin, restore_plugin
from glot_jax.backbones.backbone import Backbone, BackboneLike
from glot_jax.backbones.network import Network
from glot_jax.errors import GlotError
from glot_jax.model import Model, is_of_adapter, variable_name
from glot_jax.model_config import ModelConfig, reads_whole
from glot_jax.outputs.buckets import Place
from glot_jax.pipeline import Pipeline
from glot_jax.poolers.base import config_class
from glot_jax.saving.model_folder import Arrays, Description, damaged
from glot_jax.saving.training_summary import Familiar
from glot_jax.states.given import NoBackbone
from glot_jax.tasks.base import Outputs, Task
from glot_jax.tasks.kinds import restore_task
from glot_jax.text.inputs import Text
from glot_jax.text.unfamiliarity import NO_SUMMARY
from glot_jax.text.unfamiliarity import PREFIX as FAMILIAR_ARRAYS
from glot_jax.training.config import Training
from glot_jax.training.stopping import History


@dataclass(frozen=True)
class Fitted:
    """All that is saved of an estimator. `report` and `history` are for the user, and change no answer."""

    pipeline: Pipeline
    training: Training
    random_state: int
    report: dict[str, Any]
    history: History
    shots: int | None = None
    familiar: Familiar | None = None
    # A classifier's `classes`, if it was given them, each with any description.
    descriptions: dict[Any, str | None] | None = None
    # What --text-column and --pair-column named in training, by "text" and "pair".
    text_columns: dict[str, str] | None = None

    def outputs_and_unfamiliarity(self, texts: Sequence[Text], progress: bool | None) -> tuple[Outputs, np.ndarray]:
        """From one pass of the backbone."""
        if self.familiar is None:
            raise GlotError(NO_SUMMARY)
        features = self.pipeline.features(texts, progress)
        summarised = self.pipeline.head.plain_vectors(features)
        outputs = self.pipeline.outputs_of(features)
        return outputs, self.familiar.scores(summarised, outputs)

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = named_arrays(self.pipeline.trained)
        plugin = self.pipeline.config.plugin
        if plugin is not None:
            _, plugin_arrays = describe_plugin(plugin)
            arrays |= plugin_arrays
        if self.familiar is not None:
            arrays |= self.familiar.arrays()
        return arrays

    def describe(self) -> dict[str, Any]:
        task = self.pipeline.task
        description = {"kind": task.estimator, **describe_pipeline(self.pipeline), **task.to_json()}
        if "shots" in task.options:
            description["shots"] = self.shots
        if self.descriptions:
            description["descriptions"] = list(self.descriptions.items())
        if self.text_columns:
            description["text_columns"] = self.text_columns
        description |= _describe_training(self.training)
        return description | {"random_state": self.random_state, "report": self.report, "history": self.history}

    @classmethod
    def restore(cls, folder: Place, saved: Description, arrays: Arrays, given: BackboneLike | None) -> "Fitted":
        """From what `read_folder` gave."""
        try:
            return cls._restore(saved, arrays, given)
        except GlotError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise damaged(folder, error) from error

    @classmethod
    def _restore(cls, saved: Description, arrays: Arrays, given: BackboneLike | None) -> "Fitted":
        task, config = restore_task(saved), _restore_config(saved, arrays)
        if saved["backbone"] is not None:
            backbone = Backbone.from_pin(saved["backbone"], given)
        elif given is None:
            backbone = cast(Backbone, NoBackbone(**saved["states"]))
        else:
            raise GlotError("this model was trained on your own States, and takes no backbone")
        if config.pooler.recipe(backbone).digest() != saved.get("recipe"):
            raise GlotError(f"{backbone.name} has another sentence-transformers recipe than this model was saved with")
        if saved["backbone"] is not None:
            try:
                backbone.length_limit(config.max_length)
            except GlotError as error:
                raise ValueError(error) from error  # The folder is at fault, and not the caller.

        own = {name: array for name, array in arrays.items() if not name.startswith((FAMILIAR_ARRAYS, PLUGIN_ARRAYS))}
        pipeline = Pipeline(
            backbone=backbone, config=config, task=task, trained=_restore_model(backbone, config, task, own)
        )
        familiar = Familiar.from_arrays(arrays)
        training = _restore_training(saved)
        seed, report, history = saved["random_state"], saved["report"], saved["history"]
        descriptions = dict(saved.get("descriptions", ())) or None
        text_columns = dict(saved.get("text_columns", {}))
        return cls(pipeline, training, seed, report, history, saved.get("shots"), familiar, descriptions, text_columns)


def describe_pipeline(pipeline: Pipeline) -> dict[str, Any]:
    backbone, config = pipeline.backbone, pipeline.config
    description: dict[str, Any] = {"backbone": None, "states": {"width": backbone.width, "depth": backbone.depth}}
    if pipeline.reads_texts:
        description = {"backbone": backbone.pin, "max_length": pipeline.reader.max_length}
    for role in ("pooler", "adapt"):
        if (own := getattr(config, role)) is not None:
            settings = {field.name: _as_json(getattr(own, field.name)) for field in fields(own)}
            description[role] = {"name": own.name, "settings": settings}
    if config.plugin is not None:
        description["plugin"] = describe_plugin(config.plugin)[0]
    if config.prompt:
        description["prompt"] = config.prompt
    if config.reads_whole:
        description["long_texts"] = config.long_texts
    if config.format_2_windows:
        description["format_2_windows"] = True
    if config.lower_case:
        description["lower_case"] = True
    if config.normalises_floor:
        description["normalises_floor"] = True
    if digest := pipeline.recipe.digest():
        description["recipe"] = digest
    return description


def _restore_config(saved: dict[str, Any], arrays: dict[str, np.ndarray]) -> ModelConfig:
    def configured(kind: Any, role: str) -> Any:
        return kind(**{name: _from_json(value) for name, value in saved[role]["settings"].items()})

    try:
        pooler = config_class(saved["pooler"]["name"])
    except GlotError as error:
        message = f"the pooler {saved['pooler']['name']!r} is unknown; first import the code that defines it"
        raise GlotError(message) from error
    pooler_config = configured(pooler, "pooler")
    adapt = plugin = None
    if "adapt" in saved:
        adapt = configured(ADAPTATIONS[saved["adapt"]["name"]], "adapt")
    if "plugin" in saved:
        plugin = restore_plugin(saved["plugin"], arrays)
    return ModelConfig(
        pooler=pooler_config,
        adapt=adapt,
        max_length=saved.get("max_length"),
        plugin=plugin,
        prompt=saved.get("prompt", ""),
        reads_whole=reads_whole(saved.get("long_texts", "cut")),
        format_2_windows=saved.get("format_2_windows", saved["format"] == 2 and "long_texts" in saved),
        lower_case=saved.get("lower_case", False),
        normalises_floor=saved.get("normalises_floor", False),
    )


def _as_json(value: Any) -> Any:
    """A function or class of the user's is saved by its name. No code is ever saved."""
    if not (isfunction(value) or isinstance(value, type)):
        return value
    if _defined_in(sys.modules.get(value.__module__), value.__qualname__) is not value:
        raise GlotError(f"cannot save a model that uses {value.__qualname__}; define it by name at the top of a module")
    return {"defined_in": value.__module__, "name": value.__qualname__}


def _from_json(value: Any) -> Any:
    if isinstance(value, list):  # JSON turns a config's tuples into lists, which cannot be hashed.
        return tuple(map(_from_json, value))
    if not (isinstance(value, dict) and "defined_in" in value):
        return value
    # Only what the user has imported is looked at. A script that trained the model has another name when imported.
    module, name = value["defined_in"], value["name"]
    found = {_defined_in(sys.modules.get(module), name)} - {None}
    if not found and module == "__main__":
        found = {_defined_in(other, name) for other in list(sys.modules.values()) if not _is_installed(other)} - {None}
    if len(found) != 1:
        raise GlotError(f"this model uses {name}, from {module}; first import the code that defines it")
    return found.pop()


def _defined_in(module: Any, name: str) -> Any:
    found = reduce(lambda owner, part: getattr(owner, "__dict__", {}).get(part), name.split("."), module)
    is_code = isfunction(found) or isinstance(found, type)
    return found if is_code and found.__module__ == module.__name__ else None


def _is_installed(module: Any) -> bool:
    return (getattr(module, "__dict__", {}).get("__file__") or sys.prefix).startswith((sys.prefix, sys.base_prefix))


def named_arrays(model: Model) -> dict[str, np.ndarray]:
    """A user's module may hold random streams, which only training draws from."""
    arrays = nnx.to_flat_state(nnx.as_pure(nnx.state(model, nnx.Not(nnx.RngState))))
    return {_saved_name(path): np.asarray(value, order="C") for path, value in arrays}


def _restore_model(backbone: Backbone, config: ModelConfig, task: Task, arrays: dict[str, np.ndarray]) -> Model:
    def build(network: Network | None) -> Model:
        model = config.build(backbone, task, 0, network)
        if "floor.share" in arrays:
            model.head.floor = nnx.data(config.floor(backbone, task, model.head, float(arrays["floor.share"])))
        return model

    abstract = nnx.eval_shape(build, None if config.adapt is None else backbone.abstract_network)
    structure, *parts = nnx.split(abstract, nnx.RngState, ...)
    streams, state = parts
    wanted = nnx.to_flat_state(nnx.as_pure(state))
    shapes = {(_saved_name(path), value.shape) for path, value in wanted}
    misfits = shapes ^ {(name, array.shape) for name, array in arrays.items()}
    if misfits:
        raise ValueError(f"the array {min(misfits)[0]} does not fit its settings")
    # An adapter stays on the host, since it may not fit one device.
    arrays = arrays | jax.device_put({name: array for name, array in arrays.items() if not is_of_adapter(name)})
    filled = [(path, arrays[_saved_name(path)]) for path, _ in wanted]
    fresh_streams = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), streams)
    return nnx.merge(structure, fresh_streams, nnx.from_flat_state(filled))


def _saved_name(path: tuple[Any, ...]) -> str:
    """The format calls the output layer "top"."""
    return variable_name(("top", *path[2:]) if path[:2] == ("head", "output") else path)


def _describe_training(training: Training) -> dict[str, Any]:
    """An optimizer is code, so only one of Optax's own can be saved, by its name."""
    settings = {field.name: getattr(training, field.name) for field in fields(training) if field.name != "optimizer"}
    if training.optimizer is None:
        return {"training": settings}
    name = getattr(training.optimizer, "__name__", "")
    return {"training": settings, "optimizer": name if _optax_function(name) is training.optimizer else "custom"}


def _restore_training(saved: dict[str, Any]) -> Training:
    settings = dict(saved["training"])
    if saved["format"] < 2:
        settings |= {"floor": False, "calibrate": False}
    if saved["format"] < 3:  # These values stood for "not given".
        for name, earlier, unset in (("patience", 3, "auto"), ("average_weights", True, None), ("floor", True, None)):
            settings[name] = unset if settings[name] == earlier else settings[name]
    if saved["format"] < 4 and settings["held_out"] == 0.1 and settings["floor"] is not False:  # Likewise.
        settings["held_out"] = None
    settings.setdefault("keep_first_token", True)  # Before there was this setting, every average did.
    if "optimizer" in saved:
        settings["optimizer"] = _optax_function(saved["optimizer"]) or _unsaved_optimizer
    return Training(**settings)


def _optax_function(name: str) -> Any:
    return getattr(optax, name) if name in optax.__all__ else None


def _unsaved_optimizer(learning_rate: float) -> Any:
    raise GlotError("this model's own optimizer was not saved with it; to fit again, set training__optimizer")
