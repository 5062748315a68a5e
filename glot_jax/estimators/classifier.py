"""A classifier of texts, or of pairs of texts, on a frozen backbone."""

import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
from jaxtyping import Float
from sklearn.base import ClassifierMixin

from glot_jax.adapters import Adaptation
from glot_jax.arach.plugins import Plugin
from glot_jax.backbones.backbone import BackboneLike
from glot_jax.data.labels import are_tags, as_labels, listed_labels
from glot_jax.data.reading import inputs_of, is_table, labelled_rows, read_table
from glot_jax.data.sheet import Columns
from glot_jax.data.texts import as_texts_or_pairs
from glot_jax.errors import check_integer
from glot_jax.estimators.arguments import RandomState, Weights, further_rows, weighted
from glot_jax.estimators.base import Folder, Inputs, Predictor, Validation
from glot_jax.estimators.saving import Fitted
from glot_jax.poolers.base import PoolerConfig
from glot_jax.tasks.base import Rows, Task, TaskSettings
from glot_jax.tasks.classification import Classification, ClassWeight, Tags
from glot_jax.tasks.kinds import check_options, rows_to_score, takes_pairs
from glot_jax.training.config import Training
from glot_jax.training.loop import Callback
from glot_jax.training.splits import few_shot


class TextClassifier(ClassifierMixin, Predictor):
    """Pools a frozen model's states and classifies the vector. A scikit-learn estimator, of texts or of pairs of them.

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
        class_weight: None, "balanced", or a weight for each label.
        pairs: How a pair is read: "joint", as one input; "concat", as [z_a; z_b], which is the GLOT paper's way; or
            "compare", as [z_a; z_b; |z_a − z_b|; z_a ⊙ z_b].
        shots: Use only this many rows of each class, drawn at random. Held-out rows come out of those.
        random_state: Seeds the shots, the held-out split, the first weights and the batches. None draws a seed.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Attributes:
        classes_: The labels, sorted, in the order of `predict_proba`'s columns.
        model_: The backbone and the head as one `Model`.
        history_: For each epoch, the training loss and the held-out loss and metrics.
        report_: Rows and epochs used, figures of the floor, the calibration and the pooler, and what "auto" chose.

    Examples:
        ```python
        classifier = gj.TextClassifier(backbone, pooler="mean").fit(texts, labels)
        classifier.predict(["A new text."])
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
        class_weight: ClassWeight = None,
        pairs: str = "joint",
        shots: int | None = None,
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
        sample_weight: Iterable[float] | None = None,
        checkpoints: Folder | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Stores the texts' states and trains the head on them.

        Args:
            texts: Texts or pairs. A `Dataset` or `DataFrame` with the usual column names needs no `labels`.
            labels: One for each: strings, whole numbers or booleans. For several tags to a text, a list of those for
                each, or a 0/1 matrix or `DataFrame` with a column for each tag.
            validation: The rows to choose the epoch on: (texts, labels), a `Dataset` or a `DataFrame`. Or the share of
                `texts` to hold out for that, by default a tenth.
            sample_weight: Each row's weight in the loss, [rows]. A row of weight 0 is left out.
            checkpoints: A folder, with which the same call resumes an interrupted run.
            callback: Is given a dictionary after each epoch: "candidate", which names the head that is training;
                "epoch", from 1; and the figures of `history_`.

        Returns:
            This estimator, fitted.
        """
        settings = self._checked_settings(validation)
        inputs, targets = labelled_rows(texts, labels)
        given = Rows(inputs, listed_labels(targets))
        task, rows, weights = self._posed(given, sample_weight, settings.seed)
        extra = further_rows(task, validation, "validation")
        fitted = self._fit(settings, task, rows, weights, extra, checkpoints, callback)
        return self._adopt(replace(fitted, shots=self.shots))

    def predict(self, texts: Inputs) -> Any:
        """Gives each text its likeliest label, or its tags.

        Args:
            texts: Texts or pairs, as in `fit`.

        Returns:
            An array of labels, [texts]; or each text's tags, in the form that `fit` was given.
        """
        task = self._task
        predictions = task.predictions(self._outputs(texts))
        if not isinstance(task, Tags) or task.form != "frame":
            return predictions
        from pandas import DataFrame

        index = cast(Any, texts).index if hasattr(texts, "iloc") else None
        return DataFrame(predictions, columns=task.classes, index=index)

    def predict_proba(self, texts: Inputs) -> Float[np.ndarray, "texts classes"]:
        """Computes each class's probability, calibrated unless `Training` says otherwise.

        Args:
            texts: Texts or pairs, as in `fit`.

        Returns:
            An array [texts, classes], in the order of `classes_`. A row sums to 1, unless the classes are tags.
        """
        return self._task.probabilities(self._outputs(texts))

    def evaluate(self, texts: Inputs, labels: Iterable[Any] | None = None) -> dict[str, float]:
        """Scores the predictions against known labels.

        Args:
            texts: Texts or pairs. A `Dataset` or `DataFrame` with the usual column names needs no `labels`.
            labels: The right label, or tags, of each.

        Returns:
            "accuracy", "f1" and "mcc", as fractions; F1 is that of the second class where there are two, and the macro
            mean otherwise. For tags, "micro_f1" and "macro_f1".
        """
        if labels is None and is_table(texts):
            return self._evaluate(rows_to_score(self._task, read_table(texts, Columns())))
        return self._evaluate(Rows(inputs_of(texts, takes_pairs(self._task)), labels))

    def score(self, X: Inputs, y: Any, sample_weight: Any = None) -> float:
        """Scores the predictions with one number, as scikit-learn's searches need.

        Args:
            X: Texts or pairs.
            y: The right label, or tags, of each.
            sample_weight: Each row's weight, [rows]; by default all are equal.

        Returns:
            The accuracy; or, for tags, micro F1.
        """
        from sklearn.metrics import f1_score

        task = self._task
        if not isinstance(task, Tags):
            return super().score(X, y, sample_weight)
        rows = task.checked(Rows(inputs_of(X, takes_pairs(task)), y))
        given, average = task.decisions(self._outputs(rows.inputs)), "micro" if len(task.classes) > 1 else "binary"
        return float(f1_score(task.targets(rows), given, average=average, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        # scikit-learn's scorers take a classifier of two `classes_` for a binary one, and read only one of its columns.
        if hasattr(self, "classes_") and len(self.classes_) <= 2 and isinstance(self._fitted.pipeline.task, Tags):
            tags.estimator_type = None
        return tags

    def _posed(self, given: Rows, sample_weight: Any, seed: int) -> tuple[Task, Rows, Weights]:
        settings, inputs = (
            TaskSettings(pairs=self.pairs, class_weight=self.class_weight),
            as_texts_or_pairs(given.inputs),
        )
        if are_tags(given.targets):
            check_options(Tags, {name: name for name in ("class_weight", "shots") if getattr(self, name) is not None})
            task = Tags.from_rows(given._replace(inputs=inputs), settings)
            return task, *weighted(task.checked(given._replace(inputs=inputs)), sample_weight)

        rows, weights = weighted(Rows(inputs, as_labels(given.targets, len(inputs))), sample_weight)
        if self.shots is not None:
            check_integer("shots", self.shots, 1)
            drawn = few_shot(np.array(rows.targets), self.shots, seed)
            rows, weights = rows.take(drawn), weights[drawn]
        with warnings.catch_warnings(action="ignore") if self.shots == 1 else nullcontext():  # Each row is a class.
            return Classification.from_rows(rows, settings), rows, weights

    @property
    def _task(self) -> Classification | Tags:
        return cast(Classification | Tags, self.pipeline_.task)

    def _adopt(self, fitted: Fitted) -> Self:
        super()._adopt(fitted)
        self.classes_ = cast(Classification | Tags, fitted.pipeline.task).classes
        return self

    @classmethod
    def _own_settings(cls, fitted: Fitted) -> dict[str, Any]:
        task = cast(Classification | Tags, fitted.pipeline.task)
        return {
            "class_weight": getattr(task, "class_weight", None),
            "pairs": task.pairs or "joint",
            "shots": fitted.shots,
        }
