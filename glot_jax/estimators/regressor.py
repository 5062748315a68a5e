"""A number from a text, or from a pair of texts, on a frozen backbone."""

from collections.abc import Iterable
from typing import Any, Self, cast

import numpy as np
from jaxtyping import Float
from sklearn.base import RegressorMixin

from glot_jax.adapters import Adaptation
from glot_jax.arach.plugins import Plugin
from glot_jax.backbones.backbone import BackboneLike
from glot_jax.estimators.arguments import RandomState, further_rows, weighted
from glot_jax.estimators.base import Folder, Inputs, Predictor, Validation
from glot_jax.poolers.base import PoolerConfig
from glot_jax.saving.fitted import Fitted
from glot_jax.tables.labels import as_scores
from glot_jax.tables.reading import numbered_rows
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.regression import Regression
from glot_jax.text.inputs import as_texts_or_pairs
from glot_jax.training.config import Training
from glot_jax.training.loop import Callback


class TextRegressor(RegressorMixin, Predictor):
    """Pools a frozen model's states and predicts a number. A scikit-learn estimator, whose `score` is R².

    Args:
        backbone: A `Backbone`, or the hub name or folder of one; or None, to train on your own `States`.
        pooler: A pooler's name, its config, or "auto", which chooses among a few on the training rows.
        adapt: `TopBlocks`, `Lora` or `FullFineTuning`, to train a copy of a part of the backbone as well.
        training: How to train; by default `Training()`.
        max_length: The most tokens that the backbone reads at once; by default 512, or its own limit if lower.
        prompt: Goes before each text, as in "query: "; or around it, where it holds {text}.
        long_texts: "windows" reads all of a text, in overlapping windows of `max_length` tokens; "cut" reads its start.
            By default a text is cut only under a paper's preset or a sentence-transformers recipe.
        plugin: A decoder's states are read under this plug-in, such as `Arach(offset=-0.5)`.
        pairs: How a pair is read: "joint", as one input, so that attention spans both texts; "concat", as [z_a; z_b];
            or "compare", as [z_a; z_b; |z_a − z_b|; z_a ⊙ z_b].
        random_state: Seeds the held-out split, the first weights and the batches. None draws a seed.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Attributes:
        model_: The backbone and the head as one `Model`. It gives standard scores; `predict` gives the targets' units.
        history_: For each epoch, the training loss and the held-out loss and metrics.
        report_: The rows and epochs used, the baseline's figures, and what the pooler reports.

    Examples:
        ```python
        gj.TextRegressor(backbone, pooler="mean").fit(pairs, scores).predict(pairs)
        ```
    """

    def __init__(
        self,
        backbone: BackboneLike | None,
        pooler: str | PoolerConfig = "glot",
        *,
        adapt: Adaptation | str | None = None,
        training: Training | None = None,
        max_length: int | None = None,
        prompt: str | None = None,
        long_texts: str | None = None,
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
        """Stores the texts' states, and trains the head on the squared error.

        Args:
            texts: Texts or pairs. A `Dataset` or `DataFrame` with the usual column names needs no `numbers`.
            numbers: One for each, in any unit.
            validation: The rows to choose the epoch on: (texts, numbers), a `Dataset` or a `DataFrame`. Or the fraction
                of `texts` to hold out for that. By default a small data set is cross-validated.
            sample_weight: Each row's weight in the loss, [rows]. A row of weight 0 is left out.
            checkpoints: A folder or a bucket's address, with which the same call resumes an interrupted run.
            callback: Is given a dictionary after each epoch: "candidate", which names the head that is training;
                "epoch", from 1; and the figures of `history_`.

        Returns:
            This estimator, fitted.
        """
        settings = self._checked_settings(validation)
        inputs, targets = numbered_rows(texts, numbers)
        inputs = as_texts_or_pairs(inputs)
        rows, weights = weighted(Rows(inputs, as_scores(targets, len(inputs), "texts").tolist()), sample_weight)
        task = Regression.from_rows(rows, TaskSettings(pairs=self.pairs))
        extra = further_rows(task, validation, "validation")
        return self._adopt(self._fit(settings, task, rows, weights, extra, checkpoints, callback))

    def predict(self, texts: Inputs) -> Float[np.ndarray, " texts"]:
        """Predicts each text's or pair's number.

        Args:
            texts: Texts or pairs, as in `fit`.

        Returns:
            An array [texts], in the units that `fit` was given.
        """
        return cast(Regression, self.pipeline_.task).predictions(self._outputs(texts))

    def evaluate(self, texts: Inputs, numbers: Iterable[float] | None = None) -> dict[str, float]:
        """Scores the predictions against known numbers.

        Args:
            texts: Texts or pairs. A `Dataset` or `DataFrame` with the usual column names needs no `numbers`.
            numbers: The right number for each.

        Returns:
            The correlations "pearson" and "spearman", and "mae", the mean absolute error in the numbers' own units.
        """
        return self._evaluate(Rows(*numbered_rows(texts, numbers, self.pipeline_.task.pairs is not None)))

    @classmethod
    def _own_settings(cls, fitted: Fitted) -> dict[str, Any]:
        return {"pairs": fitted.pipeline.task.pairs or "joint"}
