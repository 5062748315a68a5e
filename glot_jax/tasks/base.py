"""What training knows of a task: its targets, output layer, loss, metrics and answers.

`losses` and `answers` take NumPy's arrays as well as JAX's, so that scoring on the host compiles nothing.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from glot_jax.data.texts import Text, as_inputs
from glot_jax.errors import check_choice
from glot_jax.graphs.weights import constant

Outputs = Float[np.ndarray, "rows outputs"]
# For each way of reading a pair's texts apart, how many vectors' width the output layer reads.
PAIR_PARTS = {"concat": 2, "compare": 4}


class Rows(NamedTuple):
    """Users' rows, as `fit` takes them."""

    inputs: Any
    targets: Any

    def take(self, rows: Iterable[int]) -> "Rows":
        inputs = [self.inputs[row] for row in rows]
        return Rows(inputs, None if self.targets is None else [self.targets[row] for row in rows])


class TaskSettings(NamedTuple):
    """Each kind of task takes those that concern it."""

    pairs: str = "joint"
    class_weight: Any = None
    classes: Sequence[Any] | None = None
    projection: bool = True
    lowest_cosine: float = 0.0
    temperature: float = 0.07
    batch_size: int = 32


class OutputLayer(nnx.Module):
    output_width: int

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "rows outputs"]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Task:
    """Its fields are what a saved model holds of it. The compiled step reads only those that it compares."""

    # How an example's two texts are read by a model that gives one answer for both; otherwise None.
    pairs: str | None = field(default=None, compare=False)

    # As `--objective` spells it.
    name: ClassVar[str]
    # The estimator that trains it, and that one's arguments which not every task has.
    estimator: ClassVar[str]
    options: ClassVar[tuple[str, ...]] = ()
    # Those that can choose a model, with the usual one first. Higher is better.
    metric_names: ClassVar[tuple[str, ...]]
    # Times the pooler's own learning rate.
    rate_factor: ClassVar[float] = 1.0
    # What the floor under a head is called.
    baseline_name: ClassVar[str]

    @classmethod
    def from_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        """The task that these training rows pose."""
        raise NotImplementedError

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        """As lists. Rows that do not suit this task are refused."""
        raise NotImplementedError

    def targets(self, rows: Rows, entries: Int[np.ndarray, "examples texts_each"] | None = None) -> np.ndarray:
        """From checked rows, what `losses` and `metrics` take. Zeros stand for an empty slot."""
        raise NotImplementedError

    def output_layer(self, width: int, rngs: nnx.Rngs) -> OutputLayer:
        raise NotImplementedError

    def losses(self, outputs: Any, targets: Any) -> Any:
        """One for each example."""
        raise NotImplementedError

    def answers(self, outputs: Any) -> Any:
        """What users get: probabilities, numbers in their own unit, or vectors."""
        return outputs

    def decisions(self, outputs: Outputs, targets: np.ndarray) -> np.ndarray:
        """What `metrics` needs of each example, and what a bootstrap resamples."""
        raise NotImplementedError

    def metrics(self, decisions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        raise NotImplementedError


class LinearOutput(OutputLayer):
    """Logits, or a number, from a vector or from a pair's two."""

    def __init__(self, width: int, outputs: int, pairs: str | None, *, rngs: nnx.Rngs) -> None:
        self.pairs = pairs
        self.output_width = outputs
        inputs = width * PAIR_PARTS.get(pairs or "", 1)
        self.linear = nnx.Linear(inputs, outputs, kernel_init=_zeros, bias_init=_zeros, rngs=rngs)

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "examples outputs"]:
        return self.linear(pair_features(vectors, self.pairs))


def _zeros(key: Array, shape: tuple[int, ...], dtype: object = None) -> Array:
    return constant(0, shape)


def pair_features(vectors: Any, pairs: str | None) -> Any:
    """z as it is; or, for each two slots, [z_a; z_b] or [z_a; z_b; |z_a − z_b|; z_a ⊙ z_b]."""
    if pairs not in PAIR_PARTS:
        return vectors
    a, b = vectors[::2], vectors[1::2]
    return vectors.__array_namespace__().concat([a, b, abs(a - b), a * b][: PAIR_PARTS[pairs]], axis=1)


def slots_per_output(pairs: str | None) -> int:
    return 2 if pairs in PAIR_PARTS else 1


def way_of_reading(inputs: Sequence[Text], settings: TaskSettings) -> str | None:
    check_choice("pairs", settings.pairs, ("joint", *PAIR_PARTS))
    return None if not inputs or isinstance(inputs[0], str) else settings.pairs


def checked_inputs(task: Task, inputs: Any) -> Sequence[Text]:
    return as_inputs(inputs, task.pairs is not None, task.estimator.removeprefix("Text").lower())
