"""What `TextClassifier` and `SentenceEncoder` share: their settings, the way to the training loop, and saving."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from glot_jax.data.texts import Text
from glot_jax.devices.hosts import on_first_host
from glot_jax.errors import GlotError, check_choice, check_integer
from glot_jax.features.corpus import Corpus
from glot_jax.models import parts
from glot_jax.models.folder import write_folder
from glot_jax.models.hub import push_folder
from glot_jax.models.pipeline import Pipeline, reader_for, warn_of_capped_tokens
from glot_jax.poolers.base import PoolerConfig, as_config
from glot_jax.training.heads import MakeTop
from glot_jax.training.loop import Run
from glot_jax.training.objectives import Examples, Objective
from glot_jax.training.search import fit_best
from glot_jax.training.settings import Training

Folder = str | os.PathLike[str]


class HeadEstimator(BaseEstimator):
    # Its name in a saved model.
    _kind: ClassVar[str]

    backbone: parts.BackboneLike
    pooler: str | PoolerConfig
    training: Training | None
    max_length: int | None
    random_state: int
    progress: bool | None

    def save(self, folder: Folder) -> None:
        """Writes the head, and a pin of the backbone, for `glot_jax.load`. A failure leaves an older model whole."""
        on_first_host(self._write, Path(folder).expanduser())

    def push_to_hub(self, name: str, *, private: bool = True) -> str:
        """Uploads what `save` writes, so that `glot_jax.load(name)` opens it. Returns the repository's address."""
        with tempfile.TemporaryDirectory() as folder:
            self._write(Path(folder))
            return push_folder(Path(folder), name, private)

    def set_params(self, **params: Any) -> Self:
        """Also reaches into the two configs, as in `pooler__layer` and `training__learning_rate`."""
        nested: dict[str, dict[str, Any]] = {"pooler": {}, "training": {}}
        for name in list(params):
            owner, _, setting = name.partition("__")
            if owner in nested and setting:
                nested[owner][setting] = params.pop(name)
        super().set_params(**params)
        if nested["pooler"]:
            self.pooler = _with_settings(as_config(self.pooler), nested["pooler"])
        if nested["training"]:
            self.training = _with_settings(self.training or Training(), nested["training"])
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags

    def _write(self, folder: Path) -> None:
        pipeline = self._ready()
        description = {"kind": self._kind, **pipeline.describe(), **self._describe()}
        write_folder(folder, description, parts.named_arrays(pipeline.head))

    def _ready(self) -> Pipeline:
        check_is_fitted(self)
        return self._pipeline

    def _describe(self) -> dict[str, Any]:
        """All that is saved besides the pipeline."""
        return self._record

    def _checked_settings(self) -> tuple[Training, int]:
        as_config(self.pooler)
        if not isinstance(training := self.training or Training(), Training):
            raise GlotError(f"training must be a Training; got {training!r:.60}")
        check_integer("random_state", self.random_state, 0, 2**32 - 1)
        return training, int(self.random_state)

    def _corpus(self, texts: Sequence[Text]) -> Corpus:
        reader = reader_for(parts.as_backbone(self.backbone), as_config(self.pooler), self.max_length)
        return Corpus(reader, texts, self.progress)

    def _run(self, corpus: Corpus, objective: Objective, train: Examples, held_out: Examples) -> Run:
        training, seed = self._checked_settings()
        check_choice("metric", training.metric, ("loss", "score", *objective.metric_names))
        if training.metric == "score":
            training = replace(training, metric=objective.metric_names[0])
        return Run(corpus, as_config(self.pooler), objective, train, held_out, training, seed, self.progress)

    def _fit(self, run: Run, checkpoints: Folder | None, **own: Any) -> None:
        """`own` is what a subclass needs saved."""
        run.corpus.warn_of_cut_texts()
        run.corpus.store()
        pooler, (head, self.history_, self.report_) = fit_best(run, None if checkpoints is None else Path(checkpoints))
        self._pipeline = Pipeline(run.corpus.reader, pooler, head)
        settings = {"training": asdict(self.training or Training()), "random_state": run.seed}
        self._record = {**own, **settings, "report": self.report_, "history": self.history_}
        warn_of_capped_tokens(self.report_["pooler"])

    @classmethod
    def _reopen(
        cls,
        saved: dict[str, Any],
        arrays: dict[str, np.ndarray],
        backbone: parts.BackboneLike | None,
        top: MakeTop,
        **own_settings: Any,
    ) -> Self:
        pipeline = Pipeline.restore(saved, arrays, backbone, top)
        shared = {"training": Training(**saved["training"]), "random_state": saved["random_state"]}
        reader = pipeline.reader
        model = cls(reader.backbone, pipeline.pooler, max_length=reader.max_length, **shared, **own_settings)
        model._pipeline, model.history_, model.report_ = pipeline, saved["history"], saved["report"]
        model._record = {name: value for name, value in saved.items() if name not in {"kind", *pipeline.describe()}}
        return model


def _with_settings(config: Any, settings: dict[str, Any]) -> Any:
    for name in settings:
        check_choice(f"a setting of {type(config).__name__}", name, [field.name for field in fields(config)])
    return replace(config, **settings)
