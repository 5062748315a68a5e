"""What the rest of the library knows of a task. Nothing outside this package asks which kind it is."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from glot_jax.data.tables import Table
from glot_jax.data.texts import Text
from glot_jax.tasks.classes import ClassWeight
from glot_jax.tasks.diagnosis import Confidence, Listing
from glot_jax.tasks.output_layers import OutputLayer
from glot_jax.tasks.probes import Recipe, Sample
from glot_jax.tasks.split import RowNumbers, group_numbers, hold_out_groups

# A head's outputs for the backbone's inputs, in their order.
Outputs = Float[np.ndarray, "rows outputs"]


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
    class_weight: ClassWeight = None
    projection: bool = True
    lowest_cosine: float = 0.0
    temperature: float = 0.07
    batch_size: int = 32


class Answering(NamedTuple):
    """How `glot predict` is to answer, where there are probabilities."""

    # Give this many of the likeliest answers.
    top: int | None = None
    # Give none whose probability is below this.
    abstain: float = 0.0


class Task:
    """A frozen dataclass. The compiled step is specialised on the fields that it compares, and reads no others."""

    # As `--objective` spells it.
    name: ClassVar[str]
    # The estimator that trains it.
    estimator: ClassVar[str]
    # That estimator's arguments which not every task has.
    options: ClassVar[tuple[str, ...]] = ()
    # After each epoch, and in a comparison. The first of each is the default.
    epoch_metrics: ClassVar[tuple[str, ...]]
    reported_metrics: ClassVar[tuple[str, ...]]
    # Times the pooler's own learning rate.
    rate_factor: ClassVar[float] = 1.0
    gives_probabilities: ClassVar[bool] = False
    # What the floor under a head is called, and whether it has to be fitted.
    baseline_name: ClassVar[str]
    has_probe: ClassVar[bool] = False

    @property
    def usual_metric(self) -> str:
        """What tells the better of two models, unless the user names a metric."""
        return self.epoch_metrics[0]

    @property
    def guessing_loss(self) -> float:
        """The loss of a model that knows nothing, or infinity where the loss is bounded anyway."""
        return np.inf

    # Rows.

    @staticmethod
    def read(table: Table) -> Rows:
        """A table's rows, to train on."""
        raise NotImplementedError

    @classmethod
    def for_rows(cls, rows: Rows, settings: TaskSettings) -> Self:
        """The task that these training rows pose."""
        raise NotImplementedError

    def for_part(self, rows: Rows, settings: TaskSettings) -> Self:
        """The same task, where only these of its checked rows are to be trained on."""
        return self.for_rows(rows, settings)

    def read_more(self, table: Table) -> Rows:
        """A table's rows, to score a model of this task on."""
        raise NotImplementedError

    def checked(self, rows: Rows, name: str = "texts") -> Rows:
        """As lists. Rows that do not suit this task are refused."""
        raise NotImplementedError

    def groups(self, rows: Rows, identify: Callable[[str], str] = str) -> RowNumbers:
        """Rows of one group stay on one side of a split."""
        return group_numbers(frozenset(map(identify, texts_of(row))) for row in rows.inputs)

    def split(self, rows: Rows, groups: RowNumbers, share: float, seed: int) -> tuple[RowNumbers, RowNumbers]:
        """The rows that stay, and the share that is held out."""
        return hold_out_groups(groups, share, seed)

    # Reading.

    @property
    def predicts_pairs(self) -> bool:
        """Whether `predictions` are for pairs of texts."""
        raise NotImplementedError

    @property
    def encodes_pairs(self) -> bool:
        """Whether the estimator's `encode` and `explain` take pairs."""
        return self.predicts_pairs

    @property
    def joins_pairs(self) -> bool:
        """Whether a pair goes through the backbone as one input."""
        return False

    @property
    def inputs_per_output(self) -> int:
        """How many of the backbone's inputs give one row of the output layer."""
        return 1

    def backbone_inputs(self, inputs: Sequence[Any]) -> list[Text]:
        """What the backbone reads of these rows."""
        return list(inputs) if self.joins_pairs else [text for row in inputs for text in texts_of(row)]

    # Training.

    def targets(self, rows: Rows, entries: Int[np.ndarray, "examples texts_each"]) -> np.ndarray:
        """What `losses` takes. Zeros stand for an empty slot."""
        raise NotImplementedError

    def weights(self, targets: np.ndarray) -> Float[np.ndarray, " examples"]:
        return np.ones(len(targets))

    def output_layer(self, width: int, rngs: nnx.Rngs) -> OutputLayer:
        raise NotImplementedError

    def losses(self, outputs: Float[Array, "rows outputs"], targets: Any) -> Float[Array, " examples"]:
        raise NotImplementedError

    def answers(self, outputs: Float[Array, "rows outputs"], targets: Any) -> Array:
        """What `metrics` needs of each example."""
        raise NotImplementedError

    def metrics(self, answers: np.ndarray, targets: Any) -> dict[str, float]:
        """Higher is better in each of `epoch_metrics`."""
        raise NotImplementedError

    # The floor.

    def baseline_layer(self, width: int) -> OutputLayer:
        """What turns mean vectors into outputs. A probe is filled in later."""
        raise NotImplementedError

    def tune_probe(self, sample: Sample, groups: RowNumbers) -> Recipe:
        raise NotImplementedError

    def blend_scale(self, means: Float[np.ndarray, "texts width"], outputs: Outputs) -> float:
        """Brings a head's outputs to the baseline's unit."""
        return 1.0

    def label_names(self) -> Rows | None:
        """Each label as a text, where labels are words."""
        return None

    # Probabilities.

    def calibration(self, sample: Sample, scales: bool) -> dict[str, Any]:
        """Any "temperature" and "thresholds", from outputs for rows that the model was not fitted on."""
        return {}

    def calibrated(self, calibration: dict[str, Any]) -> Self:
        """With its thresholds. The temperature goes into the head."""
        return self

    def by_class(self, rows: Rows, answers: np.ndarray) -> Listing:
        raise NotImplementedError

    def confidence(self, rows: Rows, outputs: Outputs) -> Confidence:
        raise NotImplementedError

    def suspects(self, rows: Rows, outputs: Outputs) -> Listing:
        """The rows whose labels are most probably wrong, by a model that was not fitted on them."""
        raise NotImplementedError

    # Comparing.

    def truth(self, rows: Rows) -> np.ndarray:
        """One value for each unit that is scored, and that a bootstrap resamples."""
        raise NotImplementedError

    def reported_answers(self, rows: Rows, outputs: Outputs) -> np.ndarray:
        raise NotImplementedError

    def reported_scores(self, answers: np.ndarray, truth: np.ndarray) -> dict[str, float]:
        return self.metrics(answers, truth)

    def mistakes(self, rows: Rows, answers: np.ndarray) -> Listing:
        raise NotImplementedError

    # Using a trained model.

    def predictions(self, outputs: Outputs, answering: Answering = Answering()) -> dict[str, list[Any]]:
        """The columns that `glot predict` adds."""
        raise NotImplementedError

    def exported(self, outputs: Float[Array, "rows outputs"]) -> Float[Array, "rows outputs"]:
        """What an exported model returns."""
        return outputs

    def explained(self, output: Float[np.ndarray, " outputs"]) -> tuple[Any, float | None]:
        """The prediction and its probability, where one text has such."""
        return None, None

    def lost(self, output: Float[np.ndarray, " outputs"], changed: Outputs) -> Float[np.ndarray, " rows"]:
        """How much of an output each changed one has lost."""
        raise NotImplementedError

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Its part of a saved model."""
        raise NotImplementedError


def texts_of(row: str | Sequence[str]) -> Sequence[str]:
    return [row] if isinstance(row, str) else row


def one_line(row: str | Sequence[str]) -> str:
    return "  ↔  ".join(texts_of(row))
