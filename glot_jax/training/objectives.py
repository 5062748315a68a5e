"""What a head is trained to do. The loop knows an objective only through `Objective`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from glot_jax.training.metrics import classification_metrics, similarity_metrics
from glot_jax.training.tops import ClassMap, Projection, Top


class Objective(Protocol):
    """Hashable, since the compiled step is specialised on it. An empty slot's targets are zeros."""

    # The first is what `score` gives.
    metric_names: ClassVar[tuple[str, ...]]
    # Times the pooler's own learning rate.
    rate_factor: ClassVar[float]

    def top(self, width: int, rngs: nnx.Rngs) -> Top: ...

    def losses(self, outputs: Float[Array, "rows outputs"], targets: Any) -> Float[Array, " examples"]: ...

    def answers(self, outputs: Float[Array, "rows outputs"], targets: Any) -> Array:
        """What `metrics` needs of each example."""

    def metrics(self, answers: np.ndarray, targets: Any) -> dict[str, float]:
        """Higher is better in each."""


@dataclass(frozen=True)
class Classification:
    """Cross-entropy."""

    classes: int
    # How an example's two texts are read; None where it has one.
    pairs: str | None = None

    metric_names: ClassVar[tuple[str, ...]] = ("accuracy", "f1", "mcc")
    rate_factor: ClassVar[float] = 1.0

    def top(self, width: int, rngs: nnx.Rngs) -> ClassMap:
        return ClassMap(width, self.classes, self.pairs, rngs=rngs)

    def losses(self, outputs: Float[Array, "rows classes"], targets: Int[Array, " rows"]) -> Float[Array, " rows"]:
        return optax.softmax_cross_entropy_with_integer_labels(outputs, targets)

    def answers(self, outputs: Float[Array, "rows classes"], targets: Any) -> Int[Array, " rows"]:
        return outputs.argmax(1)

    def metrics(self, answers: Int[np.ndarray, " rows"], targets: Int[np.ndarray, " rows"]) -> dict[str, float]:
        return classification_metrics(targets, answers, self.classes)


@dataclass(frozen=True)
class Embedding:
    """What the objectives of a sentence encoder share."""

    projection: bool

    # A square map that starts as the identity is soon lost at a classifier's rate.
    rate_factor: ClassVar[float] = 0.2

    def top(self, width: int, rngs: nnx.Rngs) -> Projection:
        return Projection(width, self.projection, rngs=rngs)


@dataclass(frozen=True)
class Similarity(Embedding):
    """The squared error of a pair's cosine, for targets from 0 to 1, in units of the usual scale of 0 to 5."""

    # The cosine that a target of 0 asks for.
    lowest_cosine: float = 0.0

    metric_names: ClassVar[tuple[str, ...]] = ("spearman", "pearson")

    def losses(self, outputs: Float[Array, "slots width"], targets: Float[Array, " pairs"]) -> Float[Array, " pairs"]:
        predicted = (self.answers(outputs, targets) - self.lowest_cosine) / (1 - self.lowest_cosine)
        return (5 * (predicted - targets)) ** 2

    def answers(self, outputs: Float[Array, "slots width"], targets: Any) -> Float[Array, " pairs"]:
        units = _unit(outputs)
        return jnp.sum(units[::2] * units[1::2], axis=1)

    def metrics(self, answers: Float[np.ndarray, " pairs"], targets: Float[np.ndarray, " pairs"]) -> dict[str, float]:
        return similarity_metrics(targets, answers)


@dataclass(frozen=True)
class Contrastive(Embedding):
    """Symmetric InfoNCE within a batch. An example is an anchor, its positive, and any hard negatives.

    Its targets number those texts from 1, identical texts alike; 0 stands for no text. No text counts against an anchor
    that it repeats, or that some row of the batch pairs it with.
    """

    temperature: float = 0.07

    metric_names: ClassVar[tuple[str, ...]] = ("accuracy",)

    def losses(self, outputs: Float[Array, "slots width"], targets: Int[Array, "rows texts"]) -> Float[Array, " rows"]:
        forward, backward = (-jnp.diagonal(jax.nn.log_softmax(logits)) for logits in self._logits(outputs, targets))
        return (forward + backward) / 2

    def answers(self, outputs: Float[Array, "slots width"], targets: Int[Array, "rows texts"]) -> Bool[Array, " rows"]:
        """Whether the anchor is nearest to its positive."""
        return self._logits(outputs, targets)[0].argmax(1) == jnp.arange(len(targets))

    def metrics(self, answers: Bool[np.ndarray, " rows"], targets: Any) -> dict[str, float]:
        return {"accuracy": float(answers.mean())}

    def _logits(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """Anchors against the positives and then the negatives; and positives against the anchors."""
        rows, ids = len(targets), targets.T
        units = _unit(outputs).reshape(rows, len(ids), -1).swapaxes(0, 1)
        logits = units[0] @ units[1:].reshape(-1, units.shape[-1]).T / self.temperature
        return (
            _only_true_negatives(logits, ids[0], ids[1], ids[1:].ravel()),
            _only_true_negatives(logits[:, :rows].T, ids[1], ids[0], ids[0]),
        )


def _only_true_negatives(logits: Array, queries: Array, partners: Array, candidates: Array) -> Array:
    """Row i's right answer is candidate i."""

    def same(first: Array, second: Array) -> Array:
        return first[:, None] == second[None, :]

    paired = same(queries, queries).astype(jnp.float32) @ same(partners, candidates).astype(jnp.float32) > 0
    reversed_pair = same(queries, partners).astype(jnp.float32) @ same(queries, candidates).astype(jnp.float32) > 0
    negative = ~(paired | reversed_pair | same(queries, candidates)) & (candidates > 0)[None]
    return jnp.where(negative | jnp.eye(len(queries), len(candidates), dtype=bool), logits, jnp.finfo(logits.dtype).min)


def _unit(vectors: Array) -> Array:
    """`jnp.linalg.norm` has no gradient at an empty slot's zeros."""
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=1, keepdims=True) + 1e-12)


@dataclass(frozen=True)
class Examples:
    # Indices into the corpus, or −1 for an empty slot. In a batch, each example's texts take consecutive slots.
    texts: Int[np.ndarray, "examples texts_each"]
    targets: np.ndarray
    weights: Float[np.ndarray, " examples"]

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(self.texts[rows], self.targets[rows], self.weights[rows])
