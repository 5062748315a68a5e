"""A head's outputs → what users get: probabilities, labels, tags, spans, numbers in their own unit, or vectors.

The tasks inherit these classes, and an exported folder holds their fields. A compiled step reads none of the fields, so
none is compared. `answers` takes JAX's arrays as well as NumPy's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from glot_jax.errors import GlotError, check_choice
from glot_jax.text.reader import checked_prompt
from glot_jax.text.tag_sequences import TagSequences, first_words, runs_of
from glot_jax.text.tagged import TaggedTexts, TextSpans
from glot_jax.text.vectors import normalised
from glot_jax.text.words import Located, Words, first_tokens, single_tokens, whole_words, word_counts, word_means

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    Outputs = Float[np.ndarray, "rows outputs"]

Kind = TypeVar("Kind")

# Decoding holds several arrays of float64 as large as these texts' outputs.
_TEXTS_DECODED_TOGETHER = 256
# By a tagger's `decoding`.
_WORD_FINDERS = {"legal": whole_words, "first": first_tokens, "simple": single_tokens}


@dataclass(frozen=True, kw_only=True)
class Answers:
    kind: ClassVar[str]

    @property
    def activation(self) -> str:
        """What turns its outputs into scores, by transformers' name for it."""
        return "none"

    @property
    def labels(self) -> list[Any]:
        """In the order of the outputs."""
        return []

    @property
    def output_names(self) -> list[Any]:
        return self.labels

    def vectors(self, vectors: Outputs, normalise: bool, truncate_dim: int | None) -> Outputs:
        vectors = vectors[:, :truncate_dim]
        return normalised(vectors) if normalise else vectors


@dataclass(frozen=True, kw_only=True)
class LabelAnswers(Answers):
    """From a logit for each label."""

    classes: np.ndarray = field(compare=False)

    # In which its predictions come.
    form = "array"

    @property
    def labels(self) -> list[Any]:
        return self.classes.tolist()

    def answers(self, outputs: Any) -> Any:
        raise NotImplementedError

    def decisions(self, outputs: Outputs, targets: Any = None) -> np.ndarray:
        raise NotImplementedError

    def predictions(self, outputs: Outputs) -> Any:
        raise NotImplementedError

    def probabilities(self, outputs: Outputs) -> Float[np.ndarray, "rows classes"]:
        return self.answers(outputs.astype(np.float64))

    def is_given(self, outputs: Outputs) -> Bool[np.ndarray, "rows classes"]:
        """Whether each row gets each label."""
        raise NotImplementedError

    def row_confidences(self, outputs: Outputs) -> Float[np.ndarray, " rows"]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ClassAnswers(LabelAnswers):
    kind = "classification"
    activation = "softmax"

    def answers(self, outputs: Any) -> Any:
        return outputs.__array_namespace__().exp(log_softmax(outputs))

    def decisions(self, outputs: Outputs, targets: Any = None) -> Int[np.ndarray, " rows"]:
        return outputs.argmax(1)

    def predictions(self, outputs: Outputs) -> np.ndarray:
        return self.classes[self.decisions(outputs)]

    def is_given(self, outputs: Outputs) -> Bool[np.ndarray, "rows classes"]:
        return self.decisions(outputs)[:, None] == np.arange(len(self.classes))

    def row_confidences(self, outputs: Outputs) -> Float[np.ndarray, " rows"]:
        return self.probabilities(outputs).max(1)


@dataclass(frozen=True, kw_only=True)
class TagAnswers(LabelAnswers):
    # In which the tags were given, and are predicted: "lists", "matrix" or "frame".
    form: str = field(default="lists", compare=False)
    # A tag is given where its probability is above its threshold.
    thresholds: Float[np.ndarray, " tags"] = field(compare=False)

    kind = "tags"
    activation = "sigmoid"

    def answers(self, outputs: Any) -> Any:
        return sigmoid(outputs)

    def decisions(self, outputs: Outputs, targets: Any = None) -> Bool[np.ndarray, "rows tags"]:
        with np.errstate(divide="ignore"):  # A threshold may be 0 or 1.
            return outputs > np.log(self.thresholds / (1 - self.thresholds))[None]

    def predictions(self, outputs: Outputs) -> list[list[Any]] | Int[np.ndarray, "rows tags"]:
        flags = self.decisions(outputs)
        return [self.classes[row].tolist() for row in flags] if self.form == "lists" else flags.astype(int)

    def is_given(self, outputs: Outputs) -> Bool[np.ndarray, "rows tags"]:
        return self.decisions(outputs)

    def row_confidences(self, outputs: Outputs) -> Float[np.ndarray, " rows"]:
        """The probability of the least sure of a row's decisions."""
        probabilities = self.probabilities(outputs)
        return np.where(self.decisions(outputs), probabilities, 1 - probabilities).min(1)


@dataclass(frozen=True, kw_only=True)
class NumberAnswers(Answers):
    """From standard scores."""

    target_mean: float = field(compare=False)
    target_spread: float = field(compare=False)
    # The output goes through a sigmoid first, as a cross-encoder's does. Earlier formats lack this field.
    is_logit: bool = field(default=False, compare=False, metadata={"optional": True})

    kind = "regression"

    @property
    def activation(self) -> str:
        return "sigmoid" if self.is_logit else "none"

    def answers(self, outputs: Any) -> Any:
        return self.in_units(self._standard_scores(outputs))

    def decisions(self, outputs: Outputs, targets: Any = None) -> Float[np.ndarray, " rows"]:
        return self._standard_scores(outputs[:, 0].astype(np.float64))

    def predictions(self, outputs: Outputs) -> Float[np.ndarray, " rows"]:
        return self.in_units(self.decisions(outputs))

    def in_units(self, standard_scores: Any) -> Any:
        return self.target_mean + self.target_spread * standard_scores

    def _standard_scores(self, outputs: Any) -> Any:
        return sigmoid(outputs) if self.is_logit else outputs


@dataclass(frozen=True, kw_only=True)
class VectorAnswers(Answers):
    """What a sentence encoder takes from the recipe that it follows, if any."""

    prompts: Mapping[str, str]
    # Not where one prompt serves all texts: the user's own, or the one that it was trained under.
    takes_named_prompts: bool = False
    similarity: str = "cosine"
    truncate_dim: int | None = None

    kind = "embedding"

    def vectors(self, vectors: Outputs, normalise: bool, truncate_dim: int | None) -> Outputs:
        return super().vectors(vectors, normalise, truncate_dim or self.truncate_dim)

    def prompt_for(self, role: str) -> str | None:
        """For "query" or "document"; None stands for the encoder's own."""
        return self.prompts[role] if self.takes_named_prompts else None

    def chosen_prompt(self, own: str, prompt: str | None, name: str | None) -> str:
        if name is None:
            return own if prompt is None else checked_prompt(prompt)
        if prompt is not None:
            raise GlotError("give prompt or prompt_name, not both")
        if not self.prompts:
            raise GlotError("this encoder has no named prompts; those of a checkpoint come with from_pretrained")
        check_choice("prompt_name", name, self.prompts)
        return self.prompts[name]


@dataclass(frozen=True, kw_only=True)
class SpanAnswers(Answers):
    """From a logit for each token and tag. The rows of the outputs are tokens, with the texts end to end."""

    # Such as O, B-city and I-city; or plain ones, such as city.
    tags: np.ndarray = field(compare=False)
    # "legal" finds the likeliest legal sequence of words' tags, which must then be in the order of `iob_tags`. "simple"
    # and "first" are transformers' strategies: each token, or each word by its first token, takes its likeliest tag.
    decoding: str = field(default="legal", compare=False)

    kind = "spans"

    @property
    def labels(self) -> list[str]:
        return sorted(set(self._tag_labels) - {""})

    @property
    def output_names(self) -> list[str]:
        return self.tags.tolist()

    def answers(self, outputs: Any) -> Any:
        """Each token's probability of each tag, by itself."""
        return outputs.__array_namespace__().exp(log_softmax(outputs))

    def words(self, texts: Sequence[Located]) -> list[Words]:
        return list(map(_WORD_FINDERS[self.decoding], texts))

    def sequences(self, outputs: Outputs, texts: Sequence[Words]) -> TagSequences:
        return TagSequences(_word_log_probabilities(outputs, texts), word_counts(texts))

    def spans(self, outputs: Outputs, texts: Sequence[Words]) -> TaggedTexts:
        found, first_token = TaggedTexts(), 0
        for first in range(0, len(texts), _TEXTS_DECODED_TOGETHER):
            some = texts[first : first + _TEXTS_DECODED_TOGETHER]
            tokens = sum(len(words.of_token) for words in some)
            found += self._decoded(outputs[first_token : first_token + tokens], some)
            first_token += tokens
        return found

    def _decoded(self, outputs: Outputs, texts: Sequence[Words]) -> list[TextSpans]:
        logs, counts = _word_log_probabilities(outputs, texts), word_counts(texts)
        sequences = TagSequences(logs, counts)
        tags = sequences.likeliest() if self.decoding == "legal" else logs.argmax(1)
        firsts, lasts = runs_of(self._label_numbers[tags], self._begins[tags] | first_words(counts))
        if self.decoding == "legal":
            scores = sequences.span_probabilities(tags, firsts, lasts)
        else:
            sums = np.append(0, np.cumsum(np.exp(logs.max(1))))
            scores = (sums[lasts + 1] - sums[firsts]) / (lasts + 1 - firsts)

        found = [TextSpans(text=words.text) for words in texts]
        starts = [start for words in texts for start in words.starts]
        ends = [end for words in texts for end in words.ends]
        owners = np.searchsorted(np.cumsum(counts), firsts, side="right")
        for owner, first, last, score in zip(owners, firsts, lasts, scores.tolist(), strict=True):
            start, end, label = starts[first], ends[last], self._tag_labels[tags[first]]
            text = texts[owner].text[start:end]
            found[owner].append({"start": start, "end": end, "label": label, "text": text, "score": score})
        return found

    @cached_property
    def _tag_labels(self) -> list[str]:
        """O's is empty."""
        labels = [tag[2:] if tag.startswith(("B-", "I-")) else tag for tag in self.output_names]
        return ["" if tag == "O" else label for tag, label in zip(self.output_names, labels, strict=True)]

    @cached_property
    def _label_numbers(self) -> Int[np.ndarray, " tags"]:
        """O's is −1."""
        numbers = {label: number for number, label in enumerate(self.labels)}
        return np.array([numbers.get(label, -1) for label in self._tag_labels])

    @cached_property
    def _begins(self) -> Bool[np.ndarray, " tags"]:
        return np.array([tag.startswith("B-") for tag in self.output_names])


def _word_log_probabilities(outputs: Outputs, texts: Sequence[Words]) -> Float[np.ndarray, "words tags"]:
    return log_softmax(word_means(outputs.astype(np.float64), texts))


HeadAnswers = ClassAnswers | TagAnswers | NumberAnswers | VectorAnswers | SpanAnswers


def sigmoid(logits: Any) -> Any:
    xp = logits.__array_namespace__()
    return xp.exp(-xp.logaddexp(0.0, -logits))


def log_softmax(logits: Any) -> Any:
    xp = logits.__array_namespace__()
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(1, keepdims=True))


def fields_as_json(answers: Any, kind: type) -> dict[str, Any]:
    """Those that this dataclass has. A task has more than its answers need."""
    values = {own.name: getattr(answers, own.name) for own in fields(kind)}
    return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in values.items()}


def from_json_fields(kind: type[Kind], saved: Mapping[str, Any]) -> Kind:
    values = {}
    for own in fields(kind):  # type: ignore[arg-type]
        if own.name in saved or not own.metadata.get("optional"):
            values[own.name] = saved[own.name]
    return kind(**{name: np.array(value) if isinstance(value, list) else value for name, value in values.items()})
