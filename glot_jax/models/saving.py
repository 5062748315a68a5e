"""A fitted estimator as JSON values and named arrays, and back."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from glot_jax.adapting.configs import ADAPTATIONS
from glot_jax.adapting.design import Design
from glot_jax.arach.plugins import plugin_class
from glot_jax.backbones.network import Network
from glot_jax.errors import GlotError
from glot_jax.features.backbone import Backbone, BackboneLike
from glot_jax.heads.floor import Floor
from glot_jax.heads.head import Head
from glot_jax.models.familiarity import Familiar
from glot_jax.models.pipeline import Pipeline
from glot_jax.poolers.base import PoolerConfig, config_class
from glot_jax.tasks.base import Task
from glot_jax.training.settings import Training
from glot_jax.training.stacking import path_name
from glot_jax.training.stopping import History

_FAMILIAR = "familiar."


@dataclass(frozen=True)
class Fitted:
    """All that is saved of an estimator."""

    pipeline: Pipeline
    training: Training
    random_state: int
    report: dict[str, Any]
    history: History
    shots: int | None = None
    familiar: Familiar | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        familiar = {} if self.familiar is None else self.familiar._asdict()
        return named_arrays(self.pipeline.head) | {_FAMILIAR + name: array for name, array in familiar.items()}

    def describe(self) -> dict[str, Any]:
        task = self.pipeline.task
        return {
            "kind": task.estimator,
            **describe_pipeline(self.pipeline),
            **task.describe(),
            **({"shots": self.shots} if "shots" in task.options else {}),
            **_describe_training(self.training),
            "random_state": self.random_state,
            "report": self.report,
            "history": self.history,
        }

    @classmethod
    def restore(
        cls, saved: dict[str, Any], arrays: dict[str, np.ndarray], task: Task, backbone: BackboneLike | None
    ) -> "Fitted":
        adapt = ADAPTATIONS[saved["adapt"]["name"]](**saved["adapt"]["settings"]) if "adapt" in saved else None
        plugin = _configured(plugin_class(saved["plugin"]["name"]), saved["plugin"]) if "plugin" in saved else None
        design = Design(
            _restore_pooler(saved["pooler"]), adapt, saved.get("prompt", ""), saved.get("long_texts", "cut"), plugin
        )
        backbone = Backbone.from_pin(saved["backbone"], backbone)
        if design.follows_recipe and backbone.recipe.digest() != saved["recipe"]:
            raise GlotError(f"{backbone.name} has another sentence-transformers recipe than this model was saved with")
        reader = design.reader(backbone, saved["max_length"])
        of_head = {name: array for name, array in arrays.items() if not name.startswith(_FAMILIAR)}
        pipeline = Pipeline(reader, design, task, restore_head(reader.backbone, design, task, of_head))
        familiar = (
            None if len(of_head) == len(arrays) else Familiar(*(arrays[_FAMILIAR + name] for name in Familiar._fields))
        )
        training = _restore_training(saved)
        return cls(
            pipeline, training, saved["random_state"], saved["report"], saved["history"], saved.get("shots"), familiar
        )


def describe_pipeline(pipeline: Pipeline) -> dict[str, Any]:
    backbone = pipeline.reader.backbone
    configs: dict[str, Any] = {
        "pooler": pipeline.design.pooler,
        "adapt": pipeline.design.adapt,
        "plugin": pipeline.design.plugin,
    }
    described = {role: {"name": config.name, "settings": asdict(config)} for role, config in configs.items() if config}
    description = {"backbone": backbone.pin, **described, "max_length": pipeline.reader.max_length}
    if pipeline.design.prompt:
        description["prompt"] = pipeline.design.prompt
    if pipeline.design.reads_whole:
        description["long_texts"] = pipeline.design.long_texts
    if pipeline.design.follows_recipe:
        description["recipe"] = backbone.recipe.digest()
    return description


def named_arrays(module: nnx.Module) -> dict[str, np.ndarray]:
    arrays = nnx.to_flat_state(nnx.as_pure(nnx.state(module)))
    return {_saved_name(path): np.asarray(value, order="C") for path, value in arrays}


def restore_head(backbone: Backbone, design: Design, task: Task, arrays: dict[str, np.ndarray]) -> Head:
    def build(network: Network) -> Head:
        head = design.build(backbone, task, 0, network)
        return head.with_floor(Floor(task, backbone.width)) if "floor.share" in arrays else head

    structure, state = nnx.split(nnx.eval_shape(build, backbone.abstract_network))
    wanted = nnx.to_flat_state(nnx.as_pure(state))
    shapes = {(_saved_name(path), value.shape) for path, value in wanted}
    misfits = shapes ^ {(name, array.shape) for name, array in arrays.items()}
    if misfits:
        raise ValueError(f"the array {min(misfits)[0]} does not fit its settings")
    filled = [(path, jnp.asarray(arrays[_saved_name(path)])) for path, _ in wanted]
    return nnx.merge(structure, nnx.from_flat_state(filled))


def _saved_name(path: tuple[Any, ...]) -> str:
    """The format calls the output layer "top"."""
    return path_name(("top", *path[1:]) if path[0] == "output" else path)


def _restore_pooler(description: dict[str, Any]) -> PoolerConfig:
    try:
        kind = config_class(description["name"])
    except GlotError as error:
        raise GlotError(
            f"the pooler {description['name']!r} is unknown; first import the code that defines it"
        ) from error
    return _configured(kind, description)


def _configured(kind: Any, description: dict[str, Any]) -> Any:
    return kind(**{name: _frozen(value) for name, value in description["settings"].items()})


def _describe_training(training: Training) -> dict[str, Any]:
    """An optimizer is code, so only one of Optax's own can be saved, by its name."""
    settings = asdict(replace(training, optimizer=None))
    del settings["optimizer"]
    if training.optimizer is None:
        return {"training": settings}
    name = getattr(training.optimizer, "__name__", "")
    return {"training": settings, "optimizer": name if _optax_function(name) is training.optimizer else "custom"}


def _restore_training(saved: dict[str, Any]) -> Training:
    optimizer = None
    if "optimizer" in saved:
        optimizer = _optax_function(saved["optimizer"]) or _unsaved_optimizer
    # Format 1 has no floor and no calibration.
    return Training(**{"floor": False, "calibrate": False} | saved["training"], optimizer=optimizer)


def _optax_function(name: str) -> Any:
    return getattr(optax, name) if name in optax.__all__ else None


def _unsaved_optimizer(learning_rate: float) -> Any:
    raise GlotError("this model's own optimizer was not saved with it; to fit again, set training__optimizer")


def _frozen(value: Any) -> Any:
    """JSON turns a config's tuples into lists, which cannot be hashed."""
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
