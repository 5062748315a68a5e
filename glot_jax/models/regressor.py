"""A number from a text, or from a pair of texts, on a frozen backbone."""

from collections.abc import Iterable
from typing import Any, Self, cast

import numpy as np
from jaxtyping import Float
from sklearn.base import RegressorMixin

from glot_jax.adapting.configs import Adaptation
from glot_jax.arach.plugins import Plugin
from glot_jax.data.reading import numbered_rows
from glot_jax.features.backbone import BackboneLike
from glot_jax.models.arguments import RandomState, WeightedRows, further_rows
from glot_jax.models.estimator import Folder
from glot_jax.models.predictor import Inputs, Predictor, Validation
from glot_jax.models.saving import Fitted
from glot_jax.poolers.base import PoolerConfig
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.regression import Regression
from glot_jax.training.settings import Training
from glot_jax.training.trainer import Callback


class TextRegressor(RegressorMixin, Predictor):
    """Pools a frozen model's states and predicts a number. A scikit-learn estimator, whose `score` is R².

    Its arguments are those of `TextClassifier`. By default a pair is read as one input, so that a similarity score
    can draw on attention between the two texts.

    Attributes:
        model_: The backbone and the head as one `Model`. It gives standard scores; `predict` gives the targets' units.
        history_: For each epoch, the training loss and the held-out loss and metrics.
        report_: The rows and epochs used, the floor's figures, and what the pooler reports.
    """

    def __init__(
        self,
        backbone: BackboneLike,
        pooler: str | PoolerConfig = "glot",
        *,
        adapt: Adaptation | str | None = None,
        training: Training | None = None,
        max_length: int | None = None,
        prompt: str | None = None,
        long_texts: str = "cut",
        plugin: Plugin | None = None,
        pairs: str = "joint",
        random_state: RandomState = 0,
        progress: bool | None = None,
    ) -> None:
        self.backbone = backbone
        self.pooler = pooler
        self.adapt = adapt
        self.training = training
        self.max_length = max_length
        self.prompt = prompt
        self.long_texts = long_texts
        self.plugin = plugin
        self.pairs = pairs
        self.random_state = random_state
        self.progress = progress

    def fit(
        self,
        texts: Inputs,
        numbers: Iterable[float] | None = None,
        *,
        validation: Validation | None = None,
        sample_weight: Iterable[float] | None = None,
        checkpoints: Folder | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Trains on the squared error. The numbers may have any unit; the rest is as in `TextClassifier.fit`."""
        settings = self._checked_settings(validation)
        rows = WeightedRows.of(Regression.listed(Rows(*numbered_rows(texts, numbers))), sample_weight)
        task = Regression.for_rows(rows.rows, TaskSettings(pairs=self.pairs))
        extra = further_rows(task, validation, "validation")
        return self._adopt(self._train(settings, task, rows, extra, checkpoints, callback))

    def predict(self, texts: Inputs) -> Float[np.ndarray, " texts"]:
        """Each text's or pair's number, in the units that `fit` was given."""
        return cast(Regression, self.pipeline_.task).numbers(self._outputs(texts))

    def evaluate(self, texts: Inputs, numbers: Iterable[float] | None = None) -> dict[str, float]:
        """Pearson's and Spearman's correlations, and "mae", the mean absolute error in the numbers' own units."""
        return self._evaluate(Rows(*numbered_rows(texts, numbers, self.pipeline_.task.predicts_pairs)))

    @classmethod
    def _own_settings(cls, fitted: Fitted) -> dict[str, Any]:
        return {"pairs": cast(Regression, fitted.pipeline.task).pairs or "joint"}
