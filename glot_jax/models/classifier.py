"""A text classifier on a frozen backbone."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from flax import nnx
from jaxtyping import Float
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from glot_jax.data.labels import ClassWeight, as_labels, class_numbers, class_weights, find_classes
from glot_jax.data.texts import as_texts
from glot_jax.errors import GlotError, GlotWarning, check_choice, check_integer
from glot_jax.features.backbone import Backbone
from glot_jax.features.batches import Batcher
from glot_jax.features.corpus import Corpus, Reader
from glot_jax.graphs.tokens import DENSE_LIMIT
from glot_jax.models import parts
from glot_jax.models.explanation import token_weights
from glot_jax.models.folder import write_folder
from glot_jax.poolers.base import PoolerConfig, as_config
from glot_jax.training.heads import build_head, run_head
from glot_jax.training.loop import Run
from glot_jax.training.metrics import classification_metrics
from glot_jax.training.objectives import Classification, Examples
from glot_jax.training.settings import Training
from glot_jax.training.split import hold_out

_DEFAULT_MAX_LENGTH = 512
_PREDICTION_BATCH = 32

Validation = tuple[Iterable[str], Iterable[Any]]


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Pools a frozen model's states and classifies the vector. A scikit-learn estimator.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one.
        pooler: A pooler's name, or its config.
        training: How to train; by default `Training()`.
        max_length: Longer texts are cut to this many tokens; by default 512, or the backbone's limit if lower.
        class_weight: None, "balanced", or a weight for each label.
        random_state: Seeds the held-out split, the first weights and the order of the batches.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Attributes:
        classes_: The labels, sorted, in the order of `predict_proba`'s columns.
        history_: For each epoch, the training loss and the held-out loss and metrics.
        report_: The rows and epochs used, and what the pooler reports: for GLOT, τ and the graph's density.
    """

    def __init__(
        self,
        backbone: parts.BackboneLike,
        pooler: str | PoolerConfig = "glot",
        *,
        training: Training | None = None,
        max_length: int | None = None,
        class_weight: ClassWeight = None,
        random_state: int = 0,
        progress: bool | None = None,
    ) -> None:
        self.backbone = backbone
        self.pooler = pooler
        self.training = training
        self.max_length = max_length
        self.class_weight = class_weight
        self.random_state = random_state
        self.progress = progress

    def fit(
        self,
        texts: Iterable[str],
        labels: Iterable[Any],
        *,
        validation: Validation | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Stores the texts' states and trains the head on them.

        The epoch is chosen on `validation`, a pair of texts and labels, or else on rows held out of `texts`. With a
        `checkpoints` folder, the same call resumes an interrupted run.
        """
        run, classes = self._prepare(texts, labels, validation)
        run.corpus.warn_of_cut_texts()
        run.corpus.store()
        self._head, self.history_, self.report_ = run.fit(None if checkpoints is None else Path(checkpoints))
        self.classes_, self._reader, self._pooler = classes, run.corpus.reader, run.pooler
        weight = self.class_weight
        self._fitted_with = {
            "training": asdict(run.training),
            "class_weight": [list(pair) for pair in weight.items()] if isinstance(weight, Mapping) else weight,
            "random_state": run.seed,
        }
        _warn_of_capped_tokens(self.report_["pooler"])
        return self

    def predict(self, texts: Iterable[str]) -> np.ndarray:
        best = self._read(texts).argmax(1)
        return self.classes_[best]

    def predict_proba(self, texts: Iterable[str]) -> Float[np.ndarray, "texts classes"]:
        return softmax(self._read(texts).astype(np.float64), axis=1)

    def encode(self, texts: Iterable[str]) -> Float[np.ndarray, "texts width"]:
        """The pooled vectors that the classifier reads."""
        return self._read(texts, vectors=True)

    def evaluate(self, texts: Iterable[str], labels: Iterable[Any]) -> dict[str, float]:
        """Accuracy, F1 (of the second class where there are two, else macro-averaged) and MCC."""
        check_is_fitted(self)
        if not (texts := as_texts(texts)):
            raise GlotError("there are no texts to evaluate on")
        truth = class_numbers(as_labels(labels, len(texts)), self.classes_)
        return classification_metrics(truth, self._read(texts).argmax(1), len(self.classes_))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the head, and a pin of the backbone, for `glot_jax.load`. A failure leaves an older model whole."""
        check_is_fitted(self)
        description = {
            "kind": "TextClassifier",
            "backbone": parts.describe_backbone(self._reader.backbone),
            "pooler": parts.describe_pooler(self._pooler),
            "max_length": self._reader.max_length,
            "classes": self.classes_.tolist(),
            **self._fitted_with,
            "report": self.report_,
            "history": self.history_,
        }
        write_folder(Path(folder).expanduser(), description, parts.named_arrays(self._head))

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

    def _prepare(
        self, texts: Iterable[str], labels: Iterable[Any], validation: Validation | None = None
    ) -> tuple[Run, np.ndarray]:
        """Checks all input before any long work, and returns the run to make and its classes."""
        pooler, training, objective = as_config(self.pooler), self.training or Training(), Classification()
        if not isinstance(training, Training):
            raise GlotError(f"training must be a Training; got {training!r:.60}")
        check_choice("metric", training.metric, ("loss", *objective.metric_names))
        check_integer("random_state", self.random_state, 0, 2**32 - 1)
        texts = as_texts(texts)
        labels = as_labels(labels, len(texts))
        classes = find_classes(labels)
        targets = class_numbers(labels, classes)
        weights = class_weights(self.class_weight, classes, targets)
        if validation is not None:
            if not (extra := as_texts(validation[0])):
                raise GlotError("validation holds no texts")
            texts = texts + extra
            targets = np.concatenate([targets, class_numbers(as_labels(validation[1], len(extra)), classes)])

        corpus = Corpus(_reader(parts.as_backbone(self.backbone), pooler, self.max_length), texts, self.progress)
        examples, seed = Examples(np.arange(len(texts))[:, None], targets, weights[targets]), int(self.random_state)
        if validation is None:
            train, held_out = hold_out(targets, corpus.entries, training.held_out, seed)
        else:
            train, held_out = np.split(np.arange(len(texts)), [len(labels)])
        run = Run(
            corpus, pooler, objective, len(classes), examples[train], examples[held_out], training, seed, self.progress
        )
        return run, classes

    def _read(self, texts: Iterable[str], *, vectors: bool = False) -> Float[np.ndarray, "texts width"]:
        check_is_fitted(self)
        corpus = Corpus(self._reader, as_texts(texts), self.progress)
        corpus.warn_of_cut_texts()
        values, report = run_head(self._head, _prediction_batcher(corpus), corpus.stream(), vectors=vectors)
        _warn_of_capped_tokens(report)
        return values

    def _store(self, texts: list[str]) -> int:
        """Keeps the states of texts that will be read again. Returns how many tokens went through the backbone."""
        corpus = Corpus(self._reader, texts, self.progress)
        corpus.store()
        return corpus.tokens_computed

    def _token_weights(self, texts: list[str]) -> Iterator[list[tuple[str, float]]]:
        backbone, corpus = self._reader.backbone, Corpus(self._reader, texts, self.progress)
        sequences, _ = backbone._tokenize(texts, self._reader.max_length)
        found = token_weights(self._head.pooler, corpus, _prediction_batcher(corpus))
        for ids, weights in zip(sequences, found, strict=True):
            yield list(zip(backbone._tokenizer.convert_ids_to_tokens(ids.tolist()), weights.tolist(), strict=True))

    @classmethod
    def _restore(
        cls, saved: dict[str, Any], arrays: dict[str, np.ndarray], backbone: parts.BackboneLike | None
    ) -> "TextClassifier":
        pooler, weight = parts.restore_pooler(saved["pooler"]), saved["class_weight"]
        reader = _reader(parts.restore_backbone(saved["backbone"], backbone), pooler, saved["max_length"])
        model = cls(
            reader.backbone,
            pooler,
            training=Training(**saved["training"]),
            max_length=reader.max_length,
            class_weight=dict(weight) if isinstance(weight, list) else weight,
            random_state=saved["random_state"],
        )
        abstract = nnx.eval_shape(lambda: build_head(reader, pooler, len(saved["classes"]), seed=0))
        model._head, model._reader, model._pooler = parts.restore_arrays(abstract, arrays), reader, pooler
        model.classes_, model.history_, model.report_ = np.array(saved["classes"]), saved["history"], saved["report"]
        model._fitted_with = {name: saved[name] for name in ("training", "class_weight", "random_state")}
        return model


def _reader(backbone: Backbone, pooler: PoolerConfig, max_length: int | None) -> Reader:
    limit = min(_DEFAULT_MAX_LENGTH, backbone.max_length) if max_length is None else backbone._length_limit(max_length)
    return Reader(backbone, pooler.reads(backbone.depth), limit)


def _prediction_batcher(corpus: Corpus) -> Batcher:
    return Batcher(corpus.lengths, _PREDICTION_BATCH, DENSE_LIMIT, tight=False)


def _with_settings(config: Any, settings: dict[str, Any]) -> Any:
    for name in settings:
        check_choice(f"a setting of {type(config).__name__}", name, [field.name for field in fields(config)])
    return replace(config, **settings)


def _warn_of_capped_tokens(report: dict[str, float]) -> None:
    if capped := report.get("capped_tokens"):
        message = f"{capped} tokens of long texts kept only their closest neighbours; max_neighbours sets how many"
        warnings.warn(message, GlotWarning, stacklevel=3)
