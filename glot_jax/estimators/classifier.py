"""A classifier of texts, or of pairs of texts, on a frozen backbone."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
from jaxtyping import Float, Int
from sklearn.base import ClassifierMixin

from glot_jax.adapters import Adaptation
from glot_jax.arach.plugins import Plugin
from glot_jax.backbones.backbone import Backbone, BackboneLike
from glot_jax.errors import GlotError, GlotWarning, check_integer
from glot_jax.estimators.arguments import RandomState, Weights, further_rows, weighted
from glot_jax.estimators.base import Folder, Inputs, Predictor, Validation
from glot_jax.fitting.names import Classes, as_descriptions
from glot_jax.hosts import on_first_host
from glot_jax.monitors.prefixes import prefix_outputs
from glot_jax.poolers.base import PoolerConfig
from glot_jax.poolers.fusion import FusionConfig
from glot_jax.poolers.rolling_max import RollingMaxConfig
from glot_jax.saving.fitted import Fitted
from glot_jax.search.splits import few_shot
from glot_jax.suggest.choosing import suggest
from glot_jax.suggest.pile import Labelled
from glot_jax.tables.labels import are_tags, as_labels_or_none, listed_labels
from glot_jax.tables.reading import every_row, inputs_of, is_table, labelled_rows, labels_in, read_table
from glot_jax.tables.sheet import Columns
from glot_jax.tasks.base import Rows, Task, TaskSettings, checked_inputs
from glot_jax.tasks.classification import Classification, ClassWeight, labelled_numbers, only_labelled
from glot_jax.tasks.kinds import check_options
from glot_jax.tasks.labelling import Labelling
from glot_jax.tasks.tags import Tags
from glot_jax.text.inputs import Text, as_texts_or_pairs
from glot_jax.training.config import Training
from glot_jax.training.loop import Callback


def default_pooler(has_frozen_backbone: bool, settings: Iterable[str]) -> str:
    """A setting that `fusion` lacks, such as `layer` or `tau`, asks for `glot`."""
    of_fusion = {field.name for field in fields(FusionConfig)}
    if has_frozen_backbone and of_fusion.issuperset(settings):
        return "fusion"
    return "glot"


class _Posed(NamedTuple):
    task: Task
    # Those to train on.
    rows: Rows
    weights: Weights
    # All the texts that were given with a class, even if `shots` leaves them out; and those given without.
    labelled: Sequence[Text] = ()
    unlabelled: Sequence[Text] = ()


class TextClassifier(ClassifierMixin, Predictor):
    """Pools a frozen model's states and classifies the vector. A scikit-learn estimator, of texts or of pairs of them.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one; or None, to train on your own `States`.
        pooler: A pooler's name, its config, or "auto", which chooses among a few on the training rows. The default
            is "fusion". It is "glot" with `adapt` or on your own `States`, and "rolling-max" with `Training(watch=)`.
            On very few rows, the baseline predicts alone unless you name a pooler.
        classes: The classes' names, or a description for each name. With them, `fit` needs few labels or none.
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
        random_state: Seeds the shots, the folds, the first weights and the batches. None draws a seed.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Attributes:
        classes_: The labels, sorted, in the order of `predict_proba`'s columns.
        model_: The backbone and the head as one `Model`.
        history_: For each epoch, the training loss and the held-out loss and metrics.
        report_: The model that was "chosen", the "held_out" estimate and its 95% "intervals", the classes that are
            "seldom_found", and whether it is "calibrated". Also the rows and epochs used, and figures of the baseline
            and the pooler. With `classes` or unlabelled rows, "labels" says what was learnt from.

    Examples:
        ```python
        classifier = gj.TextClassifier(backbone, pooler="mean").fit(texts, labels)
        classifier.predict(["A new text."])
        ```
    """

    _labelled: Labelled | None

    def __init__(
        self,
        backbone: BackboneLike | None,
        pooler: str | PoolerConfig | None = None,
        *,
        classes: Classes | None = None,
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
        self.classes = classes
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
            labels: One for each: strings, whole numbers or booleans, with None for a row that is not labelled. For
                several tags to a text, a list of those for each, or a 0/1 matrix or `DataFrame` with a column for each
                tag. With `classes`, they may be left out.
            validation: The rows to choose the epoch on: (texts, labels), a `Dataset` or a `DataFrame`. Or the fraction
                of `texts` to hold out for that. By default a small data set is cross-validated.
            sample_weight: Each row's weight in the loss, [rows]. A row of weight 0 is left out.
            checkpoints: A folder or a bucket's address, with which the same call resumes an interrupted run.
            callback: Is given a dictionary after each epoch: "candidate", which names the head that is training;
                "epoch", from 1; and the figures of `history_`.

        Returns:
            This estimator, fitted.
        """
        settings = self._checked_settings(validation)
        descriptions = None if self.classes is None else as_descriptions(self.classes)
        classes = list(descriptions) if descriptions else None
        inputs, targets = labelled_rows(texts, labels, classes)
        given = Rows(inputs, listed_labels(targets, classes))
        task, rows, weights, labelled, unlabelled = self._posed(given, classes, sample_weight, settings.seed)
        extra = further_rows(task, validation, "validation")
        fitted = self._fit(settings, task, rows, weights, extra, checkpoints, callback, descriptions, unlabelled)
        self._adopt(replace(fitted, shots=self.shots, descriptions=descriptions))
        self._labelled = Labelled.of([*labelled, *(extra.inputs if extra else ())])
        return self

    def suggest(self, texts: Inputs, rows: int = 20, *, labels: Iterable[Any] | None = None) -> list[int]:
        """Finds the rows that are most worth labelling next.

        They are spread over the texts at first, and then also lie where the model is unsure. None is a row that it was
        trained on with a label, or a near-copy of such a row or of another suggestion.

        Args:
            texts: The unlabelled texts or pairs. The labelled ones may be among them.
            rows: How many to suggest.
            labels: One for each text, or None, to pass over further rows that have a label.

        Returns:
            Their places in `texts`, the most useful first.
        """
        check_integer("rows", rows, 1)
        fitted, task = self._ready(), self._task
        if not task.has_one_label:
            raise GlotError("suggest needs a classifier with one label for each text, and this one gives tags")
        inputs = checked_inputs(task, inputs_of(texts, task.takes_pairs))
        if labels is None and is_table(texts):
            labels = labels_in(every_row(texts, Columns()), task.classes.tolist())
        given = [] if labels is None else as_labels_or_none(labels, len(inputs))
        further = Labelled.of([inputs[row] for row in labelled_numbers(given)])
        known = self._labelled or Labelled.kept(fitted.pipeline)
        if known is None and not further.inputs:
            message = "the cache does not say which rows this model has had labels for, so give any that are labelled"
            warnings.warn(message, GlotWarning, stacklevel=2)
        labelled = further
        if known is not None:
            labelled = Labelled(fingerprints=further.fingerprints | known.fingerprints, inputs=known.inputs)
        return suggest(fitted.pipeline, inputs, rows, labelled, fitted.random_state, self.progress)

    def save(self, folder: Folder, *, overwrite: bool = False) -> None:
        """Writes what was trained, and a pin of the backbone, for `glot_jax.load`.

        Args:
            folder: A new or empty folder, or one that an older model was saved to. A failure leaves that model whole.
                It may be in a bucket, as "gs://bucket/run" is.
            overwrite: Replace a model that was copied there, or has been edited.
        """
        super().save(folder, overwrite=overwrite)
        if self._labelled is not None:
            on_first_host(self._labelled.keep, self.pipeline_)

    def predict(self, texts: Inputs) -> Any:
        """Gives each text its likeliest label, or its tags.

        Args:
            texts: Texts or pairs, as in `fit`.

        Returns:
            An array of labels, [texts]; or each text's tags, in the form that `fit` was given.
        """
        task = self._task
        predictions = task.predictions(self._outputs(texts))
        if task.form != "frame":
            return predictions
        from pandas import DataFrame

        index = cast(Any, texts).index if hasattr(texts, "iloc") else None
        return DataFrame(predictions, columns=task.classes, index=index)

    def predict_proba(self, texts: Inputs) -> Float[np.ndarray, "texts classes"]:
        """Computes each class's probability, calibrated on labelled rows where there are enough.

        Args:
            texts: Texts or pairs, as in `fit`.

        Returns:
            An array [texts, classes], in the order of `classes_`. A row sums to 1, unless the classes are tags.
        """
        return self._task.probabilities(self._outputs(texts))

    def predict_prefixes(self, texts: Iterable[str]) -> list[Float[np.ndarray, "tokens classes"]]:
        """Computes the probabilities after each token, from one pass of a decoder.

        Row i is what `predict_proba` gives for the first i + 1 tokens, as far as `max_length`. A longer text is read
        on as in generation, without windows, up to the backbone's own limit.

        Args:
            texts: Several texts.

        Returns:
            For each text, an array [tokens, classes]. Any start token and prompt have their rows too.
        """
        by_text = prefix_outputs(self.pipeline_, self._backbone_inputs(texts), self.progress)
        return [self._task.probabilities(outputs) for outputs in by_text]

    def evaluate(self, texts: Inputs, labels: Iterable[Any] | None = None) -> dict[str, float]:
        """Scores the predictions against known labels.

        Args:
            texts: Texts or pairs. A `Dataset` or `DataFrame` with the usual column names needs no `labels`.
            labels: The right label, or tags, of each.

        Returns:
            "accuracy", "f1" and "mcc", as fractions; F1 is the macro mean, unless the labels are 0 and 1 or
            booleans, and then that of 1. For tags, "micro_f1" and "macro_f1".
        """
        if labels is None and is_table(texts):
            return self._evaluate(self._task.rows_to_score(read_table(texts, Columns(keeps_unknown_labels=True))))
        return self._evaluate(Rows(inputs_of(texts, self._task.takes_pairs), labels))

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
        if task.has_one_label:
            inputs = checked_inputs(task, inputs_of(X, task.takes_pairs))
            labels = as_labels_or_none(y, len(inputs), task.classes.tolist())
            rows, weights = weighted(Rows(inputs, labels), sample_weight)
            return super().score(*only_labelled(rows, "y"), weights[labelled_numbers(rows.targets)])
        rows = task.checked(Rows(inputs_of(X, task.takes_pairs), y))
        given = task.decisions(self._outputs(rows.inputs))
        average = "micro" if len(task.classes) > 1 else "binary"
        return float(f1_score(task.targets(rows), given, average=average, sample_weight=sample_weight))

    @property
    def trained_on_(self) -> frozenset[bytes] | None:
        known = self._labelled or Labelled.kept(self.pipeline_)
        if known is None:
            return None
        return known.fingerprints

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        # scikit-learn's scorers take a classifier of two `classes_` for a binary one, and read only one of its columns.
        if hasattr(self, "classes_") and len(self.classes_) <= 2 and not self._fitted.pipeline.task.has_one_label:
            tags.estimator_type = None
        return tags

    def _pooler_with(self, settings: Iterable[str]) -> str:
        if self.training is not None and self.training.watch:
            return RollingMaxConfig.name
        return default_pooler(self.adapt is None and self.backbone is not None, settings)

    def _pooler(self, backbone: Backbone | None) -> str | PoolerConfig:
        return self.pooler or self._pooler_with(())

    def _posed(self, given: Rows, classes: Any, sample_weight: Any, seed: int) -> _Posed:
        settings = TaskSettings(pairs=self.pairs, class_weight=self.class_weight, classes=classes)
        given = given._replace(inputs=as_texts_or_pairs(given.inputs))
        if are_tags(given.targets):
            is_set = [name for name in ("class_weight", "classes", "shots") if getattr(self, name) is not None]
            check_options(Tags, {name: name for name in is_set})
            tags = Tags.from_rows(given, settings)
            rows, weights = weighted(tags.checked(given), sample_weight)
            return _Posed(task=tags, rows=rows, weights=weights, labelled=rows.inputs)

        labels = as_labels_or_none(given.targets, len(given.inputs), classes)
        rows, weights = weighted(given._replace(targets=labels), sample_weight)
        unlabelled = [row for row, label in zip(*rows, strict=True) if label is None]
        kept = self._rows_to_train(rows, seed)
        rows, weights = rows.take(kept), weights[kept]
        if unlabelled and len(kept):
            weights /= weights.mean()

        all_rows = Rows([*rows.inputs, *unlabelled], rows.targets + [None] * len(unlabelled))
        with warnings.catch_warnings(action="ignore") if self.shots == 1 else nullcontext():  # Each row is a class.
            task = Classification.from_rows(all_rows, settings)
        labelled = [given.inputs[row] for row in labelled_numbers(labels)]
        return _Posed(task=task, rows=rows, weights=weights, labelled=labelled, unlabelled=unlabelled)

    def _rows_to_train(self, rows: Rows, seed: int) -> Int[np.ndarray, " kept"]:
        """The labelled ones; or with `shots`, a few of them."""
        kept = np.array(labelled_numbers(rows.targets), int)
        if self.shots is None:
            return kept
        check_integer("shots", self.shots, 1)
        if not len(kept):
            return kept
        return kept[few_shot(np.array(rows.take(kept).targets), self.shots, seed)]

    @property
    def _task(self) -> Labelling:
        return cast(Labelling, self.pipeline_.task)

    def _adopt(self, fitted: Fitted) -> Self:
        super()._adopt(fitted)
        self._labelled = None
        self.classes_ = self._task.classes
        return self

    @classmethod
    def _own_settings(cls, fitted: Fitted) -> dict[str, Any]:
        task = fitted.pipeline.task
        classes: Classes | None = None
        if fitted.descriptions:
            has_words = any(fitted.descriptions.values())
            classes = dict(fitted.descriptions) if has_words else list(fitted.descriptions)
        return {
            "classes": classes,
            "class_weight": getattr(task, "class_weight", None),
            "pairs": task.pairs or "joint",
            "shots": fitted.shots,
        }
