"""What the tasks share that give one answer for a text, or for a pair of texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flax import nnx

from glot_jax.data.texts import Text, as_texts_or_pairs
from glot_jax.errors import GlotError, check_choice
from glot_jax.tasks.base import Task, TaskSettings
from glot_jax.tasks.output_layers import PAIR_PARTS, LinearOutput


@dataclass(frozen=True)
class Labelled(Task):
    # Of the output layer.
    count: int
    # How an example's two texts are read; None where it has one.
    pairs: str | None = None

    has_probe = True

    def checked_inputs(self, inputs: Any) -> Sequence[Text]:
        rows = as_texts_or_pairs(inputs)
        if rows and isinstance(rows[0], str) == self.predicts_pairs:
            kinds = ("single texts", "pairs of texts")
            trained, given = kinds[::-1] if self.predicts_pairs else kinds
            model = self.estimator.removeprefix("Text").lower()
            raise GlotError(f"the {model} is trained on {trained}, but these are {given}")
        return rows

    @property
    def predicts_pairs(self) -> bool:
        return self.pairs is not None

    @property
    def joins_pairs(self) -> bool:
        return self.pairs == "joint"

    @property
    def inputs_per_output(self) -> int:
        return 2 if self.pairs in PAIR_PARTS else 1

    def output_layer(self, width: int, rngs: nnx.Rngs) -> LinearOutput:
        return LinearOutput(width, self.count, self.pairs, rngs=rngs)

    def baseline_layer(self, width: int) -> LinearOutput:
        return self.output_layer(width, nnx.Rngs(0))


def way_of_reading(inputs: Sequence[Text], settings: TaskSettings) -> str | None:
    """For `Labelled.pairs`."""
    check_choice("pairs", settings.pairs, ("joint", *PAIR_PARTS))
    return None if isinstance(inputs[0], str) else settings.pairs
