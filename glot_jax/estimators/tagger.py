"""Labelled spans of a text, such as names or an intent's slots, on a frozen backbone."""

from collections.abc import Iterable, Sequence
from typing import Any, Self, cast

from glot_jax.adapters import Adaptation
from glot_jax.arach.plugins import Plugin
from glot_jax.backbones.backbone import BackboneLike
from glot_jax.errors import GlotError
from glot_jax.estimators.arguments import RandomState, further_rows, weighted
from glot_jax.estimators.base import Folder, Supervised, Validation
from glot_jax.fitting.job import AUTO
from glot_jax.poolers.base import PoolerConfig
from glot_jax.saving.fitted import Fitted
from glot_jax.tables.reading import every_row, is_table, read_table
from glot_jax.tables.sheet import Columns
from glot_jax.tables.span_columns import span_rows, tagger_texts
from glot_jax.tables.spans import as_span_rows, as_tagger_texts
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.spans import Spans
from glot_jax.text.tagged import TaggedTexts
from glot_jax.training.config import Training
from glot_jax.training.loop import Callback

# Texts, or lists of words.
Texts = Iterable[str] | Iterable[Sequence[str]]


class SpanTagger(Supervised):
    """Finds labelled spans from a frozen model's token states. A scikit-learn estimator, whose `score` is span F1.

    Args:
        backbone: A `Backbone`, or the hub name or folder of one.
        pooler: The head: "context", which mixes a few layers and looks at each token's neighbours; "tokens", a linear
            map of one layer; or the config of either.
        adapt: `TopBlocks`, `Lora` or `FullFineTuning`, to train a copy of a part of the backbone as well.
        training: How to train; by default `Training()`.
        max_length: The most tokens that the backbone reads at once; by default 512, or its own limit if lower.
        prompt: Goes before each text; or around it, where it holds {text}. Offsets are into the text without it.
        long_texts: "windows", the default, reads all of a text, in overlapping windows; "cut" reads its start.
        plugin: A decoder's states are read under this plug-in, such as `Arach(offset=-0.5)`.
        random_state: Seeds the held-out split, the first weights and the batches. None draws a seed.
        progress: Whether to show progress bars; by default in a terminal or a notebook only.

    Attributes:
        classes_: The spans' labels, in order.
        model_: The backbone and the head as one `Model`. It gives each token's logits for its IOB tags.
        history_: For each epoch, the training loss and the held-out loss and metrics.
        report_: The rows and epochs used, the baseline's figures, and the estimate of span F1 with its interval.

    Examples:
        ```python
        tagger = gj.SpanTagger(backbone).fit(["Fly to Oslo"], [[{"start": 7, "end": 11, "label": "city"}]])
        tagger.predict(["Fly to Rome"])
        ```
    """

    def __init__(
        self,
        backbone: BackboneLike,
        pooler: str | PoolerConfig = "context",
        *,
        adapt: Adaptation | str | None = None,
        training: Training | None = None,
        max_length: int | None = None,
        prompt: str | None = None,
        long_texts: str | None = None,
        plugin: Plugin | None = None,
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
        self.random_state = random_state
        self.progress = progress

    def fit(
        self,
        texts: Texts,
        spans: Iterable[Sequence[Any]] | None = None,
        *,
        validation: Validation | None = None,
        sample_weight: Iterable[float] | None = None,
        checkpoints: Folder | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Stores the texts' states, and trains the head on the likelihood of their spans.

        Args:
            texts: Texts; or lists of words, which are joined by a space unless their script has none. A `Dataset` or
                `DataFrame` with the usual column names needs no `spans`.
            spans: For each text, a list of {"start", "end", "label"} or of (start, end, label), in characters. For a
                list of words, their IOB, BIOES or plain tags.
            validation: The rows to choose the epoch on: (texts, spans), a `Dataset` or a `DataFrame`. Or the fraction
                of `texts` to hold out for that. By default a small data set is cross-validated.
            sample_weight: Each text's weight in the loss, [rows]. A text of weight 0 is left out.
            checkpoints: A folder or a bucket's address, with which the same call resumes an interrupted run.
            callback: Is given a dictionary after each epoch: "candidate", which names the head that is training;
                "epoch", from 1; and the figures of `history_`.

        Returns:
            This estimator, fitted.
        """
        if self.backbone is None:
            raise GlotError("a tagger needs a backbone, whose tokenizer tells where each token lies in its text")
        if self.pooler == AUTO:
            raise GlotError("auto chooses among poolers of whole texts; a tagger's head is context or tokens")
        settings = self._checked_settings(validation)
        rows, weights = weighted(Rows(*as_span_rows(*_given_rows(texts, spans))), sample_weight)
        task = Spans.from_rows(rows, TaskSettings())
        if isinstance(validation, tuple | list) and len(validation) == 2:
            validation = _given_rows(*validation)
        extra = further_rows(task, validation, "validation")
        return self._adopt(self._fit(settings, task, rows, weights, extra, checkpoints, callback))

    def predict(self, texts: Texts) -> TaggedTexts:
        """Finds each text's spans. A notebook draws the result, or any one text's list.

        Args:
            texts: Texts; or lists of words, which are joined as in `fit`.

        Returns:
            For each text, a list of {"start", "end", "label", "text", "score"}, from left to right. The score is the
            probability that the span has exactly these ends and this label.
        """
        return self.pipeline_.spans(self._backbone_inputs(texts), self.progress)

    def evaluate(self, texts: Texts, spans: Iterable[Sequence[Any]] | None = None) -> dict[str, float]:
        """Scores the predictions against known spans. Only a span with the right ends and label counts as found.

        Args:
            texts: Texts, or lists of words. A `Dataset` or `DataFrame` with the usual column names needs no `spans`.
            spans: The right spans or tags for each, as in `fit`.

        Returns:
            "f1", "precision" and "recall", over the spans of all labels together.
        """
        return self._evaluate(_given_rows(texts, spans))

    def score(self, X: Texts, y: Iterable[Sequence[Any]] | None = None) -> float:
        """Computes span F1, for scikit-learn's searches.

        Args:
            X: Texts, or lists of words.
            y: The right spans or tags for each.

        Returns:
            The "f1" of `evaluate`.
        """
        return self.evaluate(X, y)["f1"]

    @property
    def classes_(self) -> list[str]:
        return cast(Spans, self.pipeline_.task).labels

    @classmethod
    def _own_settings(cls, fitted: Fitted) -> dict[str, Any]:
        return {}

    def _backbone_inputs(self, texts: Any) -> list[str]:
        return _texts_of(texts)


def _texts_of(texts: Any) -> list[str]:
    return tagger_texts(every_row(texts, Columns())) if is_table(texts) else as_tagger_texts(texts)


def _given_rows(texts: Any, spans: Any) -> Rows:
    if not is_table(texts):
        return Rows(texts, spans)
    if spans is None:
        return Rows(*span_rows(read_table(texts, Columns())))
    return Rows(_texts_of(texts), spans)
