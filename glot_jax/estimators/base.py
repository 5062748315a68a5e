"""What the estimators share: their settings, the way to the search, saving, and answers for texts."""

import os
import tempfile
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from flax import nnx
from jaxtyping import Float
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from glot_jax.adapters import Adaptation, as_adaptation
from glot_jax.arach.plugins import Plugin, with_settings
from glot_jax.backbones.backbone import Backbone, BackboneLike
from glot_jax.backbones.packing import checked_shape
from glot_jax.errors import GlotError, GlotWarning, check_choice
from glot_jax.estimators.arguments import RandomState, Settings, Weights, checked_settings, model_config, open_backbone
from glot_jax.explain.attribution import explain
from glot_jax.explain.explanation import Explanation
from glot_jax.fitting.fit import fit
from glot_jax.fitting.job import AUTO, Job
from glot_jax.fitting.names import Descriptions, read_for_task
from glot_jax.forks import refuse_forked_child
from glot_jax.hosts import on_first_host
from glot_jax.model import Model
from glot_jax.model_config import ModelConfig
from glot_jax.outputs.buckets import Place, as_place
from glot_jax.outputs.files import check_writable
from glot_jax.outputs.first_host import check_on_first_host
from glot_jax.pipeline import Pipeline
from glot_jax.poolers.base import PoolerConfig, as_config
from glot_jax.runtime.manifest import DEFAULT_HEAD
from glot_jax.saving.export.exporter import export
from glot_jax.saving.fitted import Fitted
from glot_jax.saving.model_folder import push_folder, write_folder
from glot_jax.states.given import open_corpus
from glot_jax.tables.reading import inputs_of
from glot_jax.tasks.base import Answerer, Outputs, Rows, Task, checked_inputs, slots_per_output
from glot_jax.text.inputs import Text, backbone_inputs
from glot_jax.training.config import Training, with_metric_named
from glot_jax.training.loop import Callback

Folder = str | os.PathLike[str]


class HeadEstimator(BaseEstimator):
    backbone: BackboneLike | None
    pooler: str | PoolerConfig | None
    adapt: Adaptation | str | None
    training: Training | None
    max_length: int | None
    prompt: str | None
    long_texts: str | None
    plugin: Plugin | None
    random_state: RandomState
    progress: bool | None

    @property
    def model_(self) -> Model:
        """The backbone and the head as one Flax NNX module: `model_(tokenize(texts))` gives logits or vectors.

        Each use of this property gives a new module on the same arrays, so training one changes nothing here.
        """
        return nnx.clone(self.pipeline_.model)

    def tokenize(self, texts: Any, *, shape: tuple[int, int] | None = None) -> Any:
        """Packs texts or pairs for `model_`, prompted and read as in `fit`.

        Args:
            texts: Texts or pairs. A pair that is read apart takes two slots.
            shape: (rows, length), to give every batch the same shape. By default the rows are as few as will do.

        Returns:
            The token rows, in which input i is segment i; a pair that is read apart is segments 2i and 2i + 1.
        """
        pipeline = self.pipeline_
        return pipeline.inputs(open_corpus(pipeline.reader, self._backbone_inputs(texts)), checked_shape(shape))

    def warm_up(self) -> Self:
        """Loads the backbone and compiles every shape that a request can need, so that none has to wait for that.

        Returns:
            This estimator.
        """
        if self.pipeline_.reads_texts:
            self.pipeline_.warm_up()
        return self

    def export(
        self, folder: Folder, *, int8: bool = False, overwrite: bool = False, texts: Any = None
    ) -> dict[str, Any]:
        """Writes the backbone, the head and the tokenizer as an ONNX model, for `glot_jax.runtime.load`.

        The folder is checked against this estimator before it takes the place of anything.

        Args:
            folder: A new or empty folder, or one that an earlier export was written to.
            int8: Rounds the backbone's products to 8 bits, which is quicker. It is refused if the outputs move far.
            overwrite: Write into any other folder, and replace its files that have the names of the export's.
            texts: The texts or pairs to check it on; by default some built-in ones.

        Returns:
            What `glot_jax.export` does, for one head named "default".
        """
        return export({DEFAULT_HEAD: self}, folder, int8=int8, overwrite=overwrite, texts=texts)

    def save(self, folder: Folder, *, overwrite: bool = False) -> None:
        """Writes what was trained, and a pin of the backbone, for `glot_jax.load`.

        Args:
            folder: A new or empty folder, or one that an older model was saved to. A failure leaves that model whole.
                It may be in a bucket, as "gs://bucket/run" is.
            overwrite: Replace a model that was copied there, or has been edited.
        """
        on_first_host(self._write, as_place(folder), overwrite)

    def push_to_hub(self, name: str, *, private: bool = True) -> str:
        """Uploads what `save` writes, so that `glot_jax.load(name)` opens it.

        Args:
            name: The repository, as "OWNER/NAME".
            private: A new repository is hidden from others, and one that is public is refused, unless this is False.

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
            self.pooler = _with_settings(
                as_config(self.pooler or self._pooler_with(nested["pooler"])), nested["pooler"]
            )
        if nested["adapt"]:
            self.adapt = _with_settings(as_adaptation(self.adapt), nested["adapt"])
        if nested["plugin"]:
            self.plugin = with_settings(self.plugin, nested["plugin"])
        if nested["training"]:
            self.training = _with_settings(self.training or Training(), nested["training"])
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags

    # These serve the rest of the library, and may change.

    @property
    def pipeline_(self) -> Pipeline:
        return self._ready().pipeline

    @property
    def trained_on_(self) -> frozenset[bytes] | None:
        """The fingerprints of the rows that it was given labels for, if they are known."""
        return None

    @property
    def text_columns_(self) -> dict[str, str]:
        return self._ready().text_columns or {}

    @text_columns_.setter
    def text_columns_(self, text_columns: dict[str, str]) -> None:
        self._fitted = replace(self._ready(), text_columns=text_columns)

    @property
    def answerer_(self) -> Answerer:
        return Answerer(model=self, outputs=self._outputs)

    @classmethod
    def from_fitted(cls, fitted: Fitted) -> Self:
        pipeline, config = fitted.pipeline, fitted.pipeline.config
        prompt: str | None = config.prompt
        if not prompt and not pipeline.recipe.default_prompt:
            prompt = None
        estimator: Self = cls(
            pipeline.backbone if pipeline.reads_texts else None,
            config.pooler,
            adapt=config.adapt,
            training=fitted.training,
            max_length=pipeline.reader.max_length if pipeline.reads_texts else None,
            prompt=prompt,
            long_texts=config.long_texts,
            plugin=config.plugin,
            random_state=fitted.random_state,
            **cls._own_settings(fitted),
        )
        return estimator._adopt(fitted)

    @classmethod
    def _own_settings(cls, fitted: Fitted) -> dict[str, Any]:
        raise NotImplementedError

    def _backbone_inputs(self, texts: Any) -> Sequence[Text]:
        raise NotImplementedError

    def _outputs(self, texts: Any) -> Outputs:
        return self.pipeline_.outputs(self._backbone_inputs(texts), self.progress)

    def _ready(self) -> Fitted:
        check_is_fitted(self)
        return self._fitted

    def _adopt(self, fitted: Fitted) -> Self:
        self._fitted = fitted
        self.history_ = fitted.history
        self.report_ = fitted.report
        return self

    def _write(self, folder: Place, overwrite: bool = False) -> None:
        fitted = self._ready()
        checked_settings(fitted.training, fitted.random_state)  # An encoder may be saved without a fit.
        write_folder(folder, fitted.describe(), fitted.arrays(), overwrite)

    def _checked_settings(self, validation: object = None) -> Settings:
        refuse_forked_child()
        settings = checked_settings(self.training, self.random_state, validation)
        config = self._config(settings.training)  # Refuses a wrong setting before any work.
        if config.adapt is not None and settings.training.floor:
            raise GlotError(
                "an adapted model cannot be blended with a baseline, since the frozen blocks would have to run as "
                "well; unset floor"
            )
        return settings

    def _config(self, training: Training, backbone: Backbone | None = None) -> ModelConfig:
        pooler = "mean" if self.pooler == AUTO else self._pooler(backbone)
        reading = {name: getattr(self, name) for name in ("max_length", "prompt", "long_texts", "plugin")}
        return model_config(pooler, self.adapt, training, backbone, **reading)

    def _pooler_with(self, settings: Iterable[str]) -> str:
        """The pooler that these settings are for, where none is named."""
        return "mean"

    def _pooler(self, backbone: Backbone | None) -> str | PoolerConfig | None:
        return self.pooler

    def _fit(
        self,
        settings: Settings,
        task: Task,
        rows: Rows,
        weights: Weights,
        validation: Rows | None,
        checkpoints: Folder | None,
        callback: Callback | None,
        descriptions: Descriptions | None = None,
        unlabelled: Sequence[Text] = (),
    ) -> Fitted:
        """From checked rows."""
        training, seed = settings
        with_metric_named(training, task.metric_names)
        if callback is not None and not callable(callback):
            raise GlotError(f"callback must be a function of an epoch's figures; got {callback!r:.60}")
        kept_in = None if checkpoints is None else as_place(checkpoints)
        if kept_in is not None:
            check_on_first_host(check_writable, kept_in, "keep checkpoints in")
        backbone = open_backbone(self.backbone, [self._config(training)], rows.inputs)
        job = Job(
            backbone=backbone,
            config=read_for_task(self._config(training, backbone), task, backbone, self.prompt, training),
            pooler=self.pooler,
            task=task,
            rows=rows,
            weights=weights,
            validation=validation,
            descriptions=descriptions,
            unlabelled=unlabelled,
            adapts=self.adapt is not None,
            training=training,
            seed=seed,
        )
        return fit(job, kept_in, callback, self.progress)


def _with_settings(config: Any, settings: dict[str, Any]) -> Any:
    known = [field.name for field in fields(config)] if config else []
    for name in settings:
        check_choice(f"a setting of {type(config).__name__}", name, known)
    return replace(config, **settings)


Inputs = Iterable[str] | Iterable[Sequence[str]]
# (texts, labels), a table that holds both, or the share of the training rows to hold out.
Validation = Any


class Supervised(HeadEstimator):
    """An estimator whose answers are scored against given ones."""

    def keep_states(self, texts: Inputs) -> int:
        """Stores the states of texts that will be read again, as when several heads are scored on them.

        Args:
            texts: Texts or pairs.

        Returns:
            How many tokens went through the backbone. It is 0 if the cache held them all or has no room for
            them, and with `adapt`.
        """
        return self.pipeline_.store(self._backbone_inputs(texts), self.progress)

    def _evaluate(self, given: Rows) -> dict[str, float]:
        judged = self.pipeline_.task.judge(self.answerer_, given)
        if judged.unknown_labels:
            message = f"the model lacks the labels {judged.unknown_labels!r:.200}, which count as its errors"
            warnings.warn(message, GlotWarning, stacklevel=3)
        return judged.figures()


class Predictor(Supervised):
    """It gives one answer for a text or a pair."""

    def encode(self, texts: Inputs) -> Float[np.ndarray, "texts width"]:
        """Computes the pooler's vectors.

        Args:
            texts: Texts or pairs, as in `fit`.

        Returns:
            An array [texts, width]. A pair whose texts are read apart gives [z_a; z_b].
        """
        vectors = self.pipeline_.vectors(self._backbone_inputs(texts), self.progress)
        return vectors.reshape(-1, slots_per_output(self.pipeline_.task.pairs) * vectors.shape[1])

    def explain(self, text: str | Sequence[str]) -> Explanation:
        """Shows which tokens and layers a prediction drew on.

        Args:
            text: One text, or one pair.

        Returns:
            An `Explanation`. Print it, plot it, or let a notebook show it.
        """
        return explain(self.pipeline_, self._backbone_inputs([text]))

    def unfamiliarity(self, texts: Inputs) -> Float[np.ndarray, " texts"]:
        """Scores how unlike the training texts each text is.

        It is the distance from a summary of them, between standardised vectors. With one label for each text, that
        is multiplied by a power of 1 − the top probability.
        What counts as high depends on the backbone, so compare it with the scores of texts that you know to be usual.

        Args:
            texts: Texts or pairs, as in `fit`.

        Returns:
            An array [texts], from 0 upwards.
        """
        return self._ready().outputs_and_unfamiliarity(self._backbone_inputs(texts), self.progress)[1]

    def _backbone_inputs(self, texts: Any) -> list[Text]:
        task = self.pipeline_.task
        return backbone_inputs(checked_inputs(task, inputs_of(texts, task.takes_pairs)), task.pairs)
