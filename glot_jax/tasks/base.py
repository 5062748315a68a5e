"""A kind of task answers for itself: its rows, output layer, loss, baseline, calibration, metrics, words and JSON.

`losses` and `answers` take NumPy's arrays as well as JAX's, so that scoring on the host compiles nothing.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from glot_jax.errors import GlotError, check_choice
from glot_jax.graphs.weights import constant
from glot_jax.tables.beir import Collection
from glot_jax.tables.table import Table
from glot_jax.tasks.calibration import Calibration
from glot_jax.text.answers import fields_as_json, from_json_fields
from glot_jax.text.inputs import Text, as_inputs, texts_of
from glot_jax.text.reader import TextReader

Outputs = Float[np.ndarray, "rows outputs"]
# For each way of reading a pair's texts apart, how many vectors' width the output layer reads.
PAIR_PARTS = {"concat": 2, "compare": 4}
MISTAKES_SHOWN = 10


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


class Listing(NamedTuple):
    """A table of a report."""

    title: str
    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]

    def records(self) -> list[dict[str, Any]]:
        """For JSON."""
        names = [column.lower().replace(" ", "_") for column in self.columns]
        return [dict(zip(names, row, strict=True)) for row in self.rows]


class Prediction(NamedTuple):
    """Of one example, as an explanation shows it."""

    value: Any = None
    probability: float | None = None


class Answerer(NamedTuple):
    """A model that is being evaluated, whether it was saved or exported."""

    # With the methods that an estimator and an export share, such as `predict` and `encode`.
    model: Any
    # From checked inputs.
    outputs: Callable[[Sequence[Text]], Outputs]


class Judged(NamedTuple):
    """Labelled rows, beside a model's answers for them. Its arrays have an entry for each of those rows."""

    # The one that scores them. It has all of the rows' labels, even those that the model lacks.
    task: "Task"
    inputs: Sequence[Text]
    # Each one's place among the rows that were given, of which some may have had no label.
    places: Int[np.ndarray, " rows"]
    decisions: np.ndarray
    targets: np.ndarray
    # What `Task.confidence` reads, where it gives any.
    outputs: np.ndarray | None = None
    unknown_labels: Sequence[Any] = ()

    def figures(self, rows: Int[np.ndarray, " chosen"] | slice = slice(None)) -> dict[str, float]:
        return self.task.metrics(self.decisions[rows], self.targets[rows])


class LabelCounts(NamedTuple):
    """How often each label is the true one, is the answer, and is both."""

    labels: Sequence[Any]
    actual: Int[np.ndarray, " labels"]
    predicted: Int[np.ndarray, " labels"]
    hits: Int[np.ndarray, " labels"]


class Shown(NamedTuple):
    """Each row's target and decision as a user would write them, in values that JSON can hold."""

    truths: list[Any]
    answers: list[Any]


class OutputLayer(nnx.Module):
    output_width: int

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "rows outputs"]:
        raise NotImplementedError

    def assign(self, kernel: Float[np.ndarray, "width outputs"], bias: Float[np.ndarray, " outputs"]) -> None:
        """Makes it this linear map."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Task:
    """Its fields are what a saved model holds of it. The compiled step reads only those that it compares.

    A subclass supplies the methods that raise `NotImplementedError`. The others have a default that suits most tasks.
    """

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
    # The plain baseline under a head. `baselines` fits it by this name.
    baseline_name: ClassVar[str]
    # Its outputs are a vector for each text, and not an answer for each example.
    gives_vectors: ClassVar[bool] = False
    # Its outputs have a row for each token, with the texts end to end. It trains by `token_losses`.
    answers_tokens: ClassVar[bool] = False
    gives_probabilities: ClassVar[bool] = False
    # Each row has one class, or none where it is not labelled.
    has_one_label: ClassVar[bool] = False
    # Outputs of different folds' models can be scored together.
    pools_folds: ClassVar[bool] = True
    # What one of its labels is called.
    noun: ClassVar[str] = "Label"
    # What has a label, and is counted for it.
    counted: ClassVar[str] = "Rows"
    # What `shown` gives are numbers, which can be plotted against each other.
    shows_numbers: ClassVar[bool] = False

    # Rows

    @classmethod
    def rows_to_train(cls, table: Table) -> Rows:
        raise NotImplementedError

    def rows_to_score(self, table: Table) -> Rows:
        raise NotImplementedError

    def inputs_in(self, table: Table) -> list[Any]:
        """What to give answers for."""
        return table.inputs(self.takes_pairs)

    @classmethod
    def from_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        """The task that these training rows pose."""
        raise NotImplementedError

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        """As lists. Rows that do not suit this task are refused."""
        raise NotImplementedError

    def aligned(self, rows: Rows, reader: TextReader) -> Rows:
        """Checked rows, with any targets that depend on how their texts are tokenized."""
        return rows

    def targets(self, rows: Rows, entries: Int[np.ndarray, "examples texts_each"] | None = None) -> np.ndarray:
        """From checked rows, what `losses` and `metrics` take. Zeros stand for an empty slot."""
        raise NotImplementedError

    def numeric_targets(self, targets: np.ndarray) -> np.ndarray:
        """As they go to the device. With `answers_tokens` there is a row for each token."""
        return targets

    def output_ends(self, outputs: Outputs, targets: np.ndarray) -> Int[np.ndarray, " examples"]:
        """Where each example's rows of the outputs end."""
        return np.arange(1, len(targets) + 1) * (len(outputs) // len(targets))

    @property
    def takes_pairs(self) -> bool:
        """Whether it gives an answer for a pair of texts, and not for one."""
        return self.pairs is not None

    @classmethod
    def telling_texts(cls, row: Text) -> Sequence[Text]:
        """Those by which two rows are copies."""
        return texts_of(row)

    @property
    def strata(self) -> list[Any]:
        """With `has_one_label`, the classes that the targets number, and by which a split is stratified."""
        return []

    def class_weights(self, training_targets: np.ndarray, targets: np.ndarray) -> Float[np.ndarray, " examples"]:
        """What the examples with these targets weigh, besides any weights of the user's."""
        return np.ones(len(targets))

    # Training

    def output_layer(self, width: int, rngs: nnx.Rngs) -> OutputLayer:
        raise NotImplementedError

    def floor_layer(self, width: int) -> OutputLayer:
        """Which the baseline's weights go into."""
        return self.output_layer(width, nnx.Rngs(0))

    def prepare_output_layer(self, layer: OutputLayer, targets: np.ndarray) -> None:
        """Before the first step, from the training examples' targets."""

    def losses(self, outputs: Any, targets: Any) -> Any:
        """One for each example."""
        raise NotImplementedError

    def token_losses(self, outputs: Float[Array, "rows length outputs"], targets: Array) -> Float[Array, "rows length"]:
        """With `answers_tokens`: on packed rows, the parts of which `losses` are each text's sum."""
        raise NotImplementedError

    def guessing_loss(self, targets: np.ndarray, weights: Float[np.ndarray, " examples"]) -> float:
        """Of a model that knows nothing; or infinity, where the loss is bounded anyway."""
        return math.inf

    # Judging

    def calibrate(
        self, outputs: Outputs, targets: np.ndarray, weights: Float[np.ndarray, " examples"], scales: bool
    ) -> tuple[Calibration, np.ndarray]:
        """It also gives each row's decision, which owes nothing to its target. `scales` allows a temperature."""
        return Calibration(), self.decisions(outputs, targets)

    def calibrated(self, calibration: Calibration) -> Self:
        """With any thresholds. The temperature goes into the model's weights."""
        return self

    def blend_scale(self, baseline: Outputs, head: Outputs, calibration: Calibration) -> float:
        """What brings a head's outputs to its baseline's unit. The `calibration` is the head's."""
        return 1 / calibration.temperature

    def decisions(self, outputs: Outputs, targets: np.ndarray) -> np.ndarray:
        """What `metrics` needs of each example, and what a bootstrap resamples."""
        raise NotImplementedError

    def metrics(self, decisions: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        raise NotImplementedError

    @property
    def deciding_metric(self) -> str:
        """What must rise for one model to be clearly better than another, unless the user names a metric."""
        return self.metric_names[0]

    def report(self, decisions: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        """Its own entries in `report_`, from the held-out rows, of which there may be none."""
        return {}

    # Evaluating

    def judge(self, answerer: Answerer, rows: Rows) -> Judged:
        """Asks the model about users' unchecked rows. A label that it lacks counts as its error."""
        rows = self.checked(rows)
        check_some_rows(rows.inputs)
        return self.judged(rows.inputs, answerer.outputs(rows.inputs), self.targets(rows))

    def judge_search(self, answerer: Answerer, collection: Collection) -> Judged:
        raise GlotError("a collection is for retrieval, which needs a sentence encoder, and this model is not one")

    def judged(self, inputs: Sequence[Text], outputs: Outputs, targets: np.ndarray) -> Judged:
        """From outputs that are at hand."""
        decisions = self.decisions(outputs, targets)
        places = np.arange(len(inputs))
        return Judged(task=self, inputs=inputs, places=places, decisions=decisions, targets=targets, outputs=outputs)

    def row_errors(self, decisions: np.ndarray, targets: np.ndarray) -> Float[np.ndarray, " rows"]:
        """How wrong each answer is, from 0 upwards, in a unit that two models share."""
        raise NotImplementedError

    def shown(self, decisions: np.ndarray, targets: np.ndarray) -> Shown:
        raise NotImplementedError

    def numbered_alike(self, own: Judged, other: Judged) -> tuple[Judged, Judged] | None:
        """Two models' answers under one task, so that they can be swapped; None where they have no labels to share."""
        return None

    def label_counts(self, decisions: np.ndarray, targets: np.ndarray) -> LabelCounts | None:
        """For each label's precision and recall; None where there are no labels."""
        return None

    def confidence(self, outputs: Outputs, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Each prediction's probability, and whether it was right; None without probabilities."""
        return None

    # Answering

    def answers(self, outputs: Any) -> Any:
        """What users get: probabilities, numbers in their own unit, or vectors."""
        return outputs

    def prediction(self, output: Float[np.ndarray, " outputs"]) -> Prediction:
        return Prediction()

    def explained_direction(self, output: Float[np.ndarray, " outputs"]) -> Float[np.ndarray, " outputs"]:
        """The weights on the outputs whose sum an explanation divides among the tokens."""
        raise NotImplementedError

    def lost(self, output: Float[np.ndarray, " outputs"], changed: Outputs) -> Float[np.ndarray, " rows"]:
        """How much of this output's answer each of the changed ones has lost."""
        return (output.astype(np.float64) - changed) @ self.explained_direction(output)

    def mistakes(self, inputs: Sequence[Text], decisions: np.ndarray, targets: np.ndarray) -> Listing:
        """The few that tell most."""
        raise NotImplementedError

    # Saving

    def to_json(self) -> dict[str, Any]:
        return fields_as_json(self, type(self))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return from_json_fields(cls, saved)


class LinearOutput(OutputLayer):
    """Logits, or a number, from a vector or from a pair's two."""

    def __init__(self, width: int, outputs: int, pairs: str | None, *, rngs: nnx.Rngs) -> None:
        self.pairs = pairs
        self.output_width = outputs
        inputs = width * PAIR_PARTS.get(pairs or "", 1)
        self.linear = nnx.Linear(inputs, outputs, kernel_init=_zeros, bias_init=_zeros, rngs=rngs)

    def __call__(self, vectors: Float[Array, "slots width"]) -> Float[Array, "examples outputs"]:
        return self.linear(pair_features(vectors, self.pairs))

    def assign(self, kernel: Float[np.ndarray, "width outputs"], bias: Float[np.ndarray, " outputs"]) -> None:
        assert self.linear.bias is not None
        self.linear.kernel.set_value(constant(kernel))
        self.linear.bias.set_value(constant(bias))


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


def check_some_rows(inputs: Sequence[Text]) -> None:
    if not inputs:
        raise GlotError("there are no texts to evaluate on")


def worst_rows(errors: Float[np.ndarray, " rows"], count: int = MISTAKES_SHOWN) -> list[int]:
    return [row for row in np.argsort(-errors, kind="stable")[:count] if errors[row] > 0]


def one_line(row: Text) -> str:
    return "  ↔  ".join(texts_of(row))
