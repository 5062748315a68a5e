"""A classifier of texts, or of pairs of texts, on a frozen backbone."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from jaxtyping import Float
from sklearn.base import ClassifierMixin

from glot_jax.adapting.configs import Adaptation
from glot_jax.data.labels import ClassWeight
from glot_jax.data.reading import labelled_rows
from glot_jax.errors import check_integer
from glot_jax.features.backbone import BackboneLike
from glot_jax.models.estimator import Folder
from glot_jax.models.predictor import Inputs, Predictor, Validation, checked_validation
from glot_jax.models.saving import Fitted
from glot_jax.poolers.base import PoolerConfig
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.split import few_shot
from glot_jax.training.settings import Training
from glot_jax.training.trainer import Callback


class TextClassifier(ClassifierMixin, Predictor):
    """Pools a frozen model's states and classifies the vector. A scikit-learn estimator, of texts or of pairs of them.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one.
        pooler: A pooler's name, its config, or "auto", which chooses among a few on the training rows.
        adapt: `TopBlocks`, `Lora` or `FullFineTuning`, to train a copy of a part of the backbone as well.
        training: How to train; by default `Training()`.
        max_length: Longer texts are cut to this many tokens; by default 512, or the backbone's limit if lower.
        prompt: Goes before each text, as in "query: "; or around it, where it holds {text}.
        class_weight: None, "balanced", or a weight for each label.
        pairs: How a pair is read: "joint", as one input; "concat", as [z_a; z_b], which is the GLOT paper's way; or
            "compare", as [z_a; z_b; |z_a − z_b|; z_a ⊙ z_b].
        shots: Use only this many rows of each class, drawn at random. Held-out rows come out of those.
        random_state: Seeds the shots, the held-out split, the first weights and the order of the batches.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Attributes:
        classes_: The labels, sorted, in the order of `predict_proba`'s columns.
        model_: The backbone and the head as one `Model`.
        history_: For each epoch, the training loss and the held-out loss and metrics.
        report_: The rows and epochs used, the floor's figures, what "auto" chose, and what the pooler reports.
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
        class_weight: ClassWeight = None,
        pairs: str = "joint",
        shots: int | None = None,
        random_state: int = 0,
        progress: bool | None = None,
    ) -> None:
        self.backbone = backbone
        self.pooler = pooler
        self.adapt = adapt
        self.training = training
        self.max_length = max_length
        self.prompt = prompt
        self.class_weight = class_weight
        self.pairs = pairs
        self.shots = shots
        self.random_state = random_state
        self.progress = progress

    def fit(
        self,
        texts: Inputs,
        labels: Iterable[Any] | None = None,
        *,
        validation: Validation | None = None,
        checkpoints: Folder | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Stores the texts' states and trains the head on them.

        Args:
            texts: Texts or pairs. A `Dataset` or `DataFrame` with the usual column names needs no `labels`.
            labels: One for each: strings, whole numbers or booleans.
            validation: (texts, labels) to choose the epoch on; by default rows are held out of `texts`.
            checkpoints: A folder, with which the same call resumes an interrupted run.
            callback: Is given a dictionary after each epoch: "epoch", from 1, and the figures of `history_`. Where
                several heads are tried, as by `best-layer`, each one's epochs start from 1 again.
        """
        _, seed = self._checked_settings()
        rows = Classification.listed(Rows(*labelled_rows(texts, labels)))
        if self.shots is not None:
            check_integer("shots", self.shots, 1)
            rows = rows.take(few_shot(np.array(rows.targets), self.shots, seed))
        task = Classification.for_rows(rows, TaskSettings(pairs=self.pairs, class_weight=self.class_weight))
        extra = checked_validation(task, validation)
        return self._adopt(replace(self._train(task, rows, extra, checkpoints, callback), shots=self.shots))

    def predict(self, texts: Inputs) -> np.ndarray:
        best = self._outputs(texts).argmax(1)
        return self.classes_[best]

    def predict_proba(self, texts: Inputs) -> Float[np.ndarray, "texts classes"]:
        return self._task.probabilities(self._outputs(texts))

    def evaluate(self, texts: Inputs, labels: Iterable[Any] | None = None) -> dict[str, float]:
        """Accuracy, F1 (of the second class where there are two, else macro-averaged) and MCC."""
        return self._evaluate(Rows(*labelled_rows(texts, labels, self._task.predicts_pairs)))

    @property
    def _task(self) -> Classification:
        return cast(Classification, self.pipeline_.task)

    def _adopt(self, fitted: Fitted) -> Self:
        self.classes_ = cast(Classification, fitted.pipeline.task).classes
        return super()._adopt(fitted)

    @classmethod
    def _own_settings(cls, fitted: Fitted) -> dict[str, Any]:
        task = cast(Classification, fitted.pipeline.task)
        return {"class_weight": task.class_weight, "pairs": task.pairs or "joint", "shots": fitted.shots}
