"""What the estimators share: their settings, the way to the training loop, and saving."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self

from flax import nnx
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from glot_jax.adapting.configs import Adaptation, as_adaptation
from glot_jax.adapting.design import Design
from glot_jax.arach.plugins import Plugin
from glot_jax.backbones.network import TokenRows
from glot_jax.data.texts import Text
from glot_jax.devices.hosts import on_first_host
from glot_jax.errors import GlotError, check_choice
from glot_jax.features.backbone import Backbone, BackboneLike, as_backbone
from glot_jax.features.calls import checked_shape
from glot_jax.features.tokenizing import checked_prompt
from glot_jax.heads.model import Model
from glot_jax.models.arguments import RandomState, Settings, WeightedRows, checked_settings, with_held_out_share
from glot_jax.models.auto import AUTO, fit_auto
from glot_jax.models.exporting import export_model
from glot_jax.models.fitting import Job, fit_design
from glot_jax.models.folder import write_folder
from glot_jax.models.hub import push_folder
from glot_jax.models.pipeline import Pipeline
from glot_jax.models.saving import Fitted
from glot_jax.poolers import MeanConfig
from glot_jax.poolers.base import PoolerConfig, as_config
from glot_jax.tasks.base import Rows, Task
from glot_jax.training.settings import Training
from glot_jax.training.trainer import Callback, checked_metric

Folder = str | os.PathLike[str]


class HeadEstimator(BaseEstimator):
    backbone: BackboneLike
    pooler: str | PoolerConfig
    adapt: Adaptation | str | None
    training: Training | None
    max_length: int | None
    prompt: str | None
    long_texts: str
    plugin: Plugin | None
    random_state: RandomState
    progress: bool | None

    @property
    def model_(self) -> Model:
        """The backbone and the head as one Flax NNX module: `model_(tokenize(texts))` gives logits or vectors.

        Each use of this property gives a new module on the same arrays, so training one changes nothing here.
        """
        return nnx.clone(self.pipeline_.model)

    def tokenize(self, texts: Any, *, shape: tuple[int, int] | None = None) -> TokenRows:
        """Packs texts or pairs for `model_`, prompted and cut as in `fit`.

        Args:
            texts: Texts or pairs. A pair that is read apart takes two slots.
            shape: (rows, length), to give every batch the same shape. By default the rows are as few as will do.

        Returns:
            The token rows, in which input i is segment i; a pair that is read apart is segments 2i and 2i + 1.
        """
        return self.pipeline_.token_rows(self._backbone_inputs(texts), checked_shape(shape))

    def warm_up(self) -> Self:
        """Loads the backbone and compiles every shape that a request can need, so that none has to wait for that.

        Returns:
            This estimator.
        """
        self.pipeline_.warm_up()
        return self

    def export(self, file: str | os.PathLike[str]) -> None:
        """Writes the backbone and the head as one StableHLO file, for `jax.export.deserialize`.

        The exported function takes a tokenizer's padded `input_ids` and `attention_mask`, each int32 [texts, length],
        and for pairs read as one input its `token_type_ids`. It returns probabilities, numbers or sentence vectors.
        Any prompt is yours to add.

        Args:
            file: Where to write it.
        """
        on_first_host(export_model, self.pipeline_, Path(file).expanduser())

    def save(self, folder: Folder) -> None:
        """Writes what was trained, and a pin of the backbone, for `glot_jax.load`.

        Args:
            folder: A new or empty folder, or one that holds an older model. A failure leaves that model whole.
        """
        on_first_host(self._write, Path(folder).expanduser())

    def push_to_hub(self, name: str, *, private: bool = True) -> str:
        """Uploads what `save` writes, so that `glot_jax.load(name)` opens it.

        Args:
            name: The repository, as "OWNER/NAME".
            private: Whether a new repository is hidden from others.

        Returns:
            The repository's address.
        """
        with tempfile.TemporaryDirectory() as folder:
            self._write(Path(folder))
            return push_folder(Path(folder), name, private)

    def set_params(self, **params: Any) -> Self:
        """Changes settings, as in scikit-learn. They take effect at the next `fit`.

        Args:
            **params: The constructor's arguments; or a config's fields, as in `pooler__layer` and `adapt__rank`.

        Returns:
            This estimator.
        """
        nested: dict[str, dict[str, Any]] = {"pooler": {}, "adapt": {}, "plugin": {}, "training": {}}
        for name in list(params):
            owner, _, setting = name.partition("__")
            if owner in nested and setting:
                nested[owner][setting] = params.pop(name)
        super().set_params(**params)
        if nested["pooler"]:
            self.pooler = _with_settings(as_config(self.pooler), nested["pooler"])
        if nested["adapt"]:
            self.adapt = _with_settings(as_adaptation(self.adapt), nested["adapt"])
        if nested["plugin"]:
            self.plugin = _with_settings(self.plugin, nested["plugin"])
        if nested["training"]:
            self.training = _with_settings(self.training or Training(), nested["training"])
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags

    # These two serve the rest of the library, and may change.

    @property
    def pipeline_(self) -> Pipeline:
        return self._ready().pipeline

    @classmethod
    def from_fitted(cls, fitted: Fitted) -> Self:
        reader, design = fitted.pipeline.reader, fitted.pipeline.design
        shared: dict[str, Any] = {
            "training": fitted.training,
            "max_length": reader.max_length,
            "random_state": fitted.random_state,
        }
        shared["prompt"] = design.prompt or ("" if design.follows_recipe else None)
        shared |= {"long_texts": design.long_texts, "plugin": design.plugin}
        estimator: Self = cls(reader.backbone, design.pooler, adapt=design.adapt, **shared, **cls._own_settings(fitted))
        return estimator._adopt(fitted)

    @classmethod
    def _own_settings(cls, fitted: Fitted) -> dict[str, Any]:
        raise NotImplementedError

    def _backbone_inputs(self, texts: Any) -> Sequence[Text]:
        raise NotImplementedError

    def _ready(self) -> Fitted:
        check_is_fitted(self)
        return self._fitted

    def _adopt(self, fitted: Fitted) -> Self:
        self._fitted = fitted
        self.history_ = fitted.history
        self.report_ = fitted.report
        return self

    def _write(self, folder: Path) -> None:
        fitted = self._ready()
        checked_settings(fitted.training, fitted.random_state)  # An encoder may be saved without a fit.
        write_folder(folder, fitted.describe(), fitted.arrays())

    def _checked_settings(self, validation: object = None) -> Settings:
        """A `validation` that is a number is the share of the rows to hold out."""
        self._given_design()  # Refuses a wrong setting before any work.
        training, seed = checked_settings(self.training, self.random_state)
        return Settings(with_held_out_share(training, validation), seed)

    def _given_design(self) -> Design:
        pooler = MeanConfig() if self.pooler == AUTO else self.pooler
        adapt = None if self.adapt is None else as_adaptation(self.adapt)
        return Design(as_config(pooler), adapt, checked_prompt(self.prompt), self.long_texts, self.plugin)

    def _design(self, backbone: Backbone) -> Design:
        design = self._given_design()
        design.warn_of_plugin(backbone)
        takes_default = design.follows_recipe and self.prompt is None
        return replace(design, prompt=backbone.recipe.default_prompt) if takes_default else design

    def _train(
        self,
        settings: Settings,
        task: Task,
        rows: WeightedRows,
        validation: Rows | None,
        checkpoints: Folder | None,
        callback: Callback | None,
    ) -> Fitted:
        """From checked rows."""
        checked_metric(settings.training, task.epoch_metrics)
        if callback is not None and not callable(callback):
            raise GlotError(f"callback must be a function of an epoch's figures; got {callback!r:.60}")
        folder = None if checkpoints is None else Path(checkpoints)
        backbone = as_backbone(self.backbone)
        job = Job(
            backbone,
            self.max_length,
            task,
            rows.rows,
            validation,
            *settings,
            self.progress,
            folder,
            callback,
            rows.weights,
        )
        return (fit_auto if self.pooler == AUTO else fit_design)(job, self._design(backbone))


def _with_settings(config: Any, settings: dict[str, Any]) -> Any:
    known = [field.name for field in fields(config)] if config else []
    for name in settings:
        check_choice(f"a setting of {type(config).__name__}", name, known)
    return replace(config, **settings)
