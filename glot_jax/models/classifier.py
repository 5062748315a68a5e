"""A classifier of texts, or of pairs of texts, on a frozen backbone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np
from jaxtyping import Float
from scipy.special import softmax
from sklearn.base import ClassifierMixin

from glot_jax.data.labels import ClassWeight, as_labels, class_numbers, class_weights, find_classes
from glot_jax.data.reading import inputs_of, labelled_rows
from glot_jax.data.texts import Text, as_texts_or_pairs
from glot_jax.errors import GlotError, check_choice, check_integer
from glot_jax.explaining.explanation import Explanation
from glot_jax.models.estimator import Folder, HeadEstimator
from glot_jax.models.parts import BackboneLike
from glot_jax.poolers.base import PoolerConfig
from glot_jax.training.loop import Run
from glot_jax.training.metrics import classification_metrics
from glot_jax.training.objectives import Classification, Examples
from glot_jax.training.settings import Training
from glot_jax.training.split import few_shot, group_numbers, hold_out
from glot_jax.training.tops import PAIR_PARTS

Inputs = Iterable[str] | Iterable[Sequence[str]]
Validation = tuple[Inputs, Iterable[Any]]


class TextClassifier(ClassifierMixin, HeadEstimator):
    """Pools a frozen model's states and classifies the vector. A scikit-learn estimator, of texts or of pairs of them.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one.
        pooler: A pooler's name, or its config.
        training: How to train; by default `Training()`.
        max_length: Longer texts are cut to this many tokens; by default 512, or the backbone's limit if lower.
        class_weight: None, "balanced", or a weight for each label.
        pairs: How a pair is read: "joint", as one input; "concat", as [z_a; z_b], which is the GLOT paper's way; or
            "compare", as [z_a; z_b; |z_a − z_b|; z_a ⊙ z_b].
        shots: Use only this many rows of each class, drawn at random. Held-out rows come out of those.
        random_state: Seeds the shots, the held-out split, the first weights and the order of the batches.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Attributes:
        classes_: The labels, sorted, in the order of `predict_proba`'s columns.
        history_: For each epoch, the training loss and the held-out loss and metrics.
        report_: The rows and epochs used, and what the pooler reports: for GLOT, τ and the graph's density.
    """

    _kind = "TextClassifier"

    def __init__(
        self,
        backbone: BackboneLike,
        pooler: str | PoolerConfig = "glot",
        *,
        training: Training | None = None,
        max_length: int | None = None,
        class_weight: ClassWeight = None,
        pairs: str = "joint",
        shots: int | None = None,
        random_state: int = 0,
        progress: bool | None = None,
    ) -> None:
        self.backbone = backbone
        self.pooler = pooler
        self.training = training
        self.max_length = max_length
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
    ) -> Self:
        """Stores the texts' states and trains the head on them.

        The epoch is chosen on `validation`, which holds texts and their labels, or else on rows held out of `texts`.
        With a `checkpoints` folder, the same call resumes an interrupted run. A `Dataset` or `DataFrame` with the usual
        column names needs no `labels`.
        """
        run, classes = self._prepare(*labelled_rows(texts, labels), validation)
        weight = self.class_weight
        self._fit(
            run,
            checkpoints,
            classes=classes.tolist(),
            pairs=cast(Classification, run.objective).pairs,
            class_weight=[list(pair) for pair in weight.items()] if isinstance(weight, Mapping) else weight,
            shots=self.shots,
        )
        self.classes_ = classes
        return self

    def predict(self, texts: Inputs) -> np.ndarray:
        best = self._logits(texts).argmax(1)
        return self.classes_[best]

    def predict_proba(self, texts: Inputs) -> Float[np.ndarray, "texts classes"]:
        return softmax(self._logits(texts).astype(np.float64), axis=1)

    def encode(self, texts: Inputs) -> Float[np.ndarray, "texts width"]:
        """The pooled vectors that the classifier reads. A pair whose texts are read apart gives [z_a; z_b]."""
        vectors = self._ready().read(self._inputs(texts), self.progress, vectors=True)
        return vectors.reshape(-1, 2 * vectors.shape[1]) if self._record["pairs"] in PAIR_PARTS else vectors

    def evaluate(self, texts: Inputs, labels: Iterable[Any] | None = None) -> dict[str, float]:
        """Accuracy, F1 (of the second class where there are two, else macro-averaged) and MCC."""
        self._ready()
        texts, labels = labelled_rows(texts, labels, self._record["pairs"] is not None)
        if not (rows := as_texts_or_pairs(texts)):
            raise GlotError("there are no texts to evaluate on")
        truth = class_numbers(as_labels(labels, len(rows)), self.classes_)
        return classification_metrics(truth, self._logits(rows).argmax(1), len(self.classes_))

    def explain(self, text: str | Sequence[str]) -> Explanation:
        """Why this text, or pair, gets its label. Print it, plot it, or let a notebook show it."""
        return self._ready().explain(self._inputs([text]), self.classes_)

    def keep_states(self, texts: Inputs) -> int:
        """Stores the states of texts that will be read again. Returns how many tokens went through the backbone."""
        return self._ready().store(self._inputs(texts), self.progress)

    def _prepare(
        self, texts: Inputs, labels: Iterable[Any], validation: Validation | None = None
    ) -> tuple[Run, np.ndarray]:
        """Checks all input before any long work, and returns the run to make and its classes."""
        training, seed = self._checked_settings()
        check_choice("pairs", self.pairs, ("joint", *PAIR_PARTS))
        rows = as_texts_or_pairs(texts)
        labels = as_labels(labels, len(rows))
        classes = find_classes(labels)
        targets, pairs = class_numbers(labels, classes), None if isinstance(rows[0], str) else self.pairs
        if self.shots is not None:
            check_integer("shots", self.shots, 1)
            chosen = few_shot(targets, self.shots, seed)
            rows, targets = [rows[row] for row in chosen], targets[chosen]
        weights, given = class_weights(self.class_weight, classes, targets), len(rows)
        inputs = as_backbone_inputs(rows, pairs)
        if validation is not None:
            if not (extra := as_texts_or_pairs(validation[0])):
                raise GlotError("validation holds no texts")
            inputs += as_backbone_inputs(extra, pairs)
            targets = np.concatenate([targets, class_numbers(as_labels(validation[1], len(extra)), classes)])

        corpus = self._corpus(inputs)
        examples = Examples(np.arange(len(inputs)).reshape(len(targets), -1), targets, weights[targets])
        if validation is None:
            # Pairs are told apart by their texts, so that every way of reading them holds out the same rows.
            groups = corpus.entries if pairs is None else group_numbers(map(frozenset, rows))
            train, held_out = hold_out(targets, groups, training.held_out, seed)
        else:
            train, held_out = np.split(np.arange(len(targets)), [given])
        return self._run(corpus, Classification(len(classes), pairs), examples[train], examples[held_out]), classes

    def _inputs(self, texts: Any) -> list[Text]:
        pairs = self._record["pairs"]
        return as_backbone_inputs(as_texts_or_pairs(inputs_of(texts, pairs is not None)), pairs)

    def _logits(self, texts: Any) -> Float[np.ndarray, "texts classes"]:
        return self._ready().read(self._inputs(texts), self.progress)

    @classmethod
    def _restore(cls, saved: dict[str, Any], arrays: dict[str, np.ndarray], backbone: BackboneLike | None) -> Self:
        weight, pairs = saved["class_weight"], saved["pairs"]
        settings = {"class_weight": dict(weight) if isinstance(weight, list) else weight, "shots": saved["shots"]}
        top = Classification(len(saved["classes"]), pairs).top
        model = cls._reopen(saved, arrays, backbone, top, **settings, **({"pairs": pairs} if pairs else {}))
        model.classes_ = np.array(saved["classes"])
        return model


def as_backbone_inputs(rows: Sequence[Text], pairs: str | None) -> list[Text]:
    """What the backbone reads, for a model that takes pairs in this way, or none."""
    if rows and isinstance(rows[0], str) != (pairs is None):
        kinds = ("single texts", "pairs of texts")
        raise GlotError(
            f"the classifier is trained on {kinds[pairs is not None]}, but these are {kinds[pairs is None]}"
        )
    return [text for pair in rows for text in pair] if pairs in PAIR_PARTS else list(rows)
