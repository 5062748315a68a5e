"""Spans: labelled stretches of a text, learned as an IOB tag for each word."""

import math
import warnings
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from glot_jax.errors import GlotError, GlotWarning
from glot_jax.graphs.weights import constant
from glot_jax.tables.span_columns import check_labels, span_rows, tagger_texts
from glot_jax.tables.spans import Span, as_span_rows
from glot_jax.tables.table import Table
from glot_jax.tasks.base import (
    Answerer,
    Judged,
    LabelCounts,
    LinearOutput,
    Listing,
    Outputs,
    Rows,
    Shown,
    Task,
    TaskSettings,
    check_some_rows,
    worst_rows,
)
from glot_jax.tasks.calibration import Calibration, best_temperature
from glot_jax.tasks.metrics import span_metrics
from glot_jax.text.answers import SpanAnswers
from glot_jax.text.inputs import Text
from glot_jax.text.reader import TextReader
from glot_jax.text.tag_sequences import iob_tags, tag_parts
from glot_jax.text.tagged import TextSpans
from glot_jax.text.words import Words

# One text's. "found" has each predicted span's score. The counts are there because a bootstrap sums them very often.
_DECISION = np.dtype(
    [("text", object), ("found", object), ("true", object), ("hits", int), ("predicted", int), ("actual", int)]
)


@dataclass(frozen=True)
class Marked:
    """One text's target."""

    words: Words
    # As the user gave them, which is what predictions are scored against.
    spans: list[Span]
    # Each word's, by its place in `iob_tags`.
    tags: Int[np.ndarray, " words"]


@dataclass(frozen=True, kw_only=True)
class Spans(SpanAnswers, Task):
    """By the likelihood of a text's tags among its legal sequences. A word's logits are the mean of its tokens'."""

    name = "spans"
    estimator = "SpanTagger"
    metric_names = ("f1",)
    baseline_name = "logistic regression on words"
    answers_tokens = True
    counted = "Spans"

    @classmethod
    def rows_to_train(cls, table: Table) -> Rows:
        texts, spans = span_rows(table)
        return Rows(texts, [[span._asdict() for span in own] for own in spans])

    def rows_to_score(self, table: Table) -> Rows:
        return Rows(*span_rows(table, None if table.named.keeps_unknown_labels else set(self.labels)))

    def inputs_in(self, table: Table) -> list[Any]:
        return tagger_texts(table)

    @classmethod
    def from_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        _, spans = as_span_rows(*rows)
        labels = sorted({span.label for own in spans for span in own})
        if not labels:
            raise GlotError("training needs at least one text with a span; found none")
        return cls(tags=np.array(iob_tags(labels)))

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        texts, spans = as_span_rows(*rows)
        labels = set(self.labels)
        for row, own in enumerate(spans):
            check_labels(own, labels, f"{name}[{row}]")
        return Rows(texts, spans)

    def aligned(self, rows: Rows, reader: TextReader) -> Rows:
        numbers = {label: number for number, label in enumerate(self.labels)}
        marked = []
        for words, spans in zip(self.words(reader.locate(rows.inputs)), rows.targets, strict=True):
            marked.append(Marked(words=words, spans=spans, tags=_word_tags(words, spans, numbers)))
        _warn_of_misfits(marked)
        return Rows(rows.inputs, marked)

    def targets(self, rows: Rows, entries: Any = None) -> np.ndarray:
        return np.fromiter(rows.targets, object)

    def output_ends(self, outputs: Outputs, targets: np.ndarray) -> Int[np.ndarray, " examples"]:
        return np.cumsum([len(target.words.of_token) for target in targets])

    def numeric_targets(self, targets: np.ndarray) -> Int[np.ndarray, "tokens 4"]:
        return np.concatenate([np.zeros((0, 4), np.int32), *map(_token_targets, targets)], dtype=np.int32)

    def output_layer(self, width: int, rngs: nnx.Rngs) -> LinearOutput:
        return LinearOutput(width, len(self.tags), None, rngs=rngs)

    def prepare_output_layer(self, layer: Any, targets: np.ndarray) -> None:
        """Adam would take thousands of steps to reach a rare tag's bias."""
        counts = np.bincount(tags_of(targets), minlength=len(self.tags)) + 0.5
        layer.linear.bias.set_value(constant(np.log(counts / counts.sum())))

    def losses(self, outputs: Outputs, targets: np.ndarray) -> Float[np.ndarray, " examples"]:
        return self.sequences(outputs, words_of(targets)).losses(tags_of(targets))

    def token_losses(
        self, outputs: Float[Array, "rows length tags"], targets: Int[Array, "rows length 4"]
    ) -> Float[Array, "rows length"]:
        """A word's part of its text's loss stands at its first token."""
        tags, word_sizes, places_in_word, word_numbers = jnp.unstack(targets, axis=-1)
        rows, places = jnp.indices(tags.shape)
        shares = jnp.where(word_sizes > 0, 1 / jnp.maximum(word_sizes, 1), 0)
        logits = jnp.zeros_like(outputs).at[rows, places - places_in_word].add(shares[..., None] * outputs)
        is_word = (word_sizes > 0) & (places_in_word == 0)

        def forward(open_spans: Array, token: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            """As in `TagSequences`, but in logarithms, which float32 needs."""
            logits, is_word, word_number = token
            outside, begins, insides = tag_parts(logits)
            in_spans = jnp.where(word_number[:, None] > 0, jnp.logaddexp(begins, open_spans + insides), begins)
            legal = jax.nn.logsumexp(jnp.concatenate([outside, in_spans], axis=1), axis=1)
            return jnp.where(is_word[:, None], in_spans - legal[:, None], open_spans), legal

        by_place = (logits.swapaxes(0, 1), is_word.T, word_numbers.T)
        _, legal = jax.lax.scan(forward, jnp.zeros((len(tags), outputs.shape[-1] // 2)), by_place)
        own = jnp.take_along_axis(logits, tags[..., None], axis=-1)[..., 0]
        return jnp.where(is_word, legal.T - own, 0)

    def guessing_loss(self, targets: np.ndarray, weights: Float[np.ndarray, " examples"]) -> float:
        words = np.average([len(target.tags) for target in targets], weights=weights)
        return float(max(words, 1) * math.log(len(self.tags)))

    def calibrate(
        self, outputs: Outputs, targets: np.ndarray, weights: Float[np.ndarray, " examples"], scales: bool
    ) -> tuple[Calibration, np.ndarray]:
        """A temperature changes no text's likeliest sequence."""
        temperature = best_temperature(self.losses, outputs, targets, weights) if scales else 1.0
        return Calibration(temperature), self.decisions(outputs, targets)

    def decisions(self, outputs: Outputs, targets: np.ndarray) -> np.ndarray:
        return _compared(self.spans(outputs, words_of(targets)), [target.spans for target in targets])

    def metrics(self, decisions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        return span_metrics(*(decisions[count].sum() for count in ("hits", "predicted", "actual")))

    def report(self, decisions: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        return {"f1_average": "micro", "held_out_spans": sum(len(own["true"]) for own in decisions)}

    def judge(self, answerer: Answerer, rows: Rows) -> Judged:
        texts, spans = as_span_rows(*rows)
        check_some_rows(texts)
        decisions = _compared(answerer.model.predict(texts), spans)
        return Judged(
            task=self,
            inputs=texts,
            places=np.arange(len(texts)),
            decisions=decisions,
            targets=decisions["true"],
            outputs=decisions,
            unknown_labels=sorted({span.label for own in spans for span in own}.difference(self.labels)),
        )

    def row_errors(self, decisions: np.ndarray, targets: np.ndarray) -> Float[np.ndarray, " rows"]:
        """The spans that were missed, and those that were wrongly found."""
        return (decisions["predicted"] + decisions["actual"] - 2 * decisions["hits"]).astype(float)

    def shown(self, decisions: np.ndarray, targets: np.ndarray) -> Shown:
        truths = [_in_words(own["text"], own["true"]) for own in decisions]
        return Shown(truths=truths, answers=[_in_words(own["text"], own["found"]) for own in decisions])

    def label_counts(self, decisions: np.ndarray, targets: np.ndarray) -> LabelCounts:
        actual = Counter(span.label for own in decisions["true"] for span in own)
        predicted = Counter(span.label for own in decisions["found"] for span in own)
        hits = Counter(span.label for own in decisions for span in own["true"] if span in own["found"])
        labels = [*self.labels, *sorted(actual.keys() - set(self.labels))]

        def in_order(counts: Counter[str]) -> Int[np.ndarray, " labels"]:
            return np.array([counts[label] for label in labels])

        return LabelCounts(labels=labels, actual=in_order(actual), predicted=in_order(predicted), hits=in_order(hits))

    def confidence(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each span that is found is an answer. `judge` hands it the decisions."""
        scores, is_right = [], []
        for own in outputs:
            true = set(own["true"])
            scores += own["found"].values()
            is_right += [span in true for span in own["found"]]
        return np.array(scores, float), np.array(is_right, bool)

    def mistakes(self, inputs: Sequence[Text], decisions: np.ndarray, targets: np.ndarray) -> Listing:
        lines = []
        for own in decisions[worst_rows(self.row_errors(decisions, targets))]:
            text, true, found = own["text"], set(own["true"]), set(own["found"])
            lines.append(("; ".join(_in_words(text, true - found)), "; ".join(_in_words(text, found - true)), text))
        return Listing(title="texts with most wrong spans", columns=("Missed", "Wrongly found", "Text"), rows=lines)


def _compared(predictions: Sequence[TextSpans], spans: Sequence[list[Span]]) -> np.ndarray:
    decisions = np.zeros(len(spans), _DECISION)
    for row, (predicted, true) in enumerate(zip(predictions, spans, strict=True)):
        found = {Span(span["start"], span["end"], span["label"]): span["score"] for span in predicted}
        decisions[row] = predicted.text, found, true, len(found.keys() & true), len(found), len(true)
    return decisions


def _in_words(text: str, spans: Iterable[Span]) -> list[str]:
    return [f"{text[span.start : span.end]} ({span.label})" for span in sorted(spans)]


def words_of(targets: np.ndarray) -> list[Words]:
    return [target.words for target in targets]


def tags_of(targets: np.ndarray) -> Int[np.ndarray, " words"]:
    return np.concatenate([np.zeros(0, int), *(target.tags for target in targets)])


def _word_tags(words: Words, spans: list[Span], numbers: dict[str, int]) -> Int[np.ndarray, " words"]:
    """A span takes every word that it touches. A word that two spans touch goes to the first."""
    tags, taken = np.zeros(len(words.starts), int), 0
    for span in spans:
        first, stop = max(bisect_right(words.ends, span.start), taken), bisect_left(words.starts, span.end)
        if first < stop:
            tags[first] = 1 + numbers[span.label]
            tags[first + 1 : stop] = 1 + len(numbers) + numbers[span.label]
            taken = stop
    return tags


def _token_targets(target: Marked) -> Int[np.ndarray, "tokens 4"]:
    """For each token: its word's tag, that word's size in tokens, its own place in it, and the word's number."""
    of_token = np.array(target.words.of_token, int)
    tokens = np.flatnonzero(of_token >= 0)
    words = of_token[tokens]
    firsts = tokens[np.searchsorted(words, words)]
    columns = np.zeros((len(of_token), 4), np.int32)
    columns[tokens] = np.stack([target.tags[words], np.bincount(words)[words], tokens - firsts, words], axis=1)
    return columns


def _warn_of_misfits(marked: list[Marked]) -> None:
    misfits = []
    for target in marked:
        starts, ends = set(target.words.starts), set(target.words.ends)
        for span in target.spans:
            if span.start not in starts or span.end not in ends:
                misfits.append(target.words.text[span.start : span.end])
    if misfits:
        total = sum(len(target.spans) for target in marked)
        warnings.warn(
            f"{len(misfits):,} of {total:,} spans, such as {misfits[0]!r:.60}, start or end inside a word or a token, "
            "or lie past a text's cut; training widens a span to whole words, and scoring counts it as missed",
            GlotWarning,
            stacklevel=1,
        )
