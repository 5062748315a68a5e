"""A head's outputs → what users get: probabilities, labels, tags, numbers in their own unit, or vectors.

The tasks inherit these classes, and an exported folder holds their fields. A compiled step reads none of the fields, so
none is compared. `answers` takes JAX's arrays as well as NumPy's.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from glot_jax.errors import GlotError, check_choice
from glot_jax.text.reader import checked_prompt
from glot_jax.text.vectors import normalised

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    Outputs = Float[np.ndarray, "rows outputs"]

Kind = TypeVar("Kind")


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


HeadAnswers = ClassAnswers | TagAnswers | NumberAnswers | VectorAnswers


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
