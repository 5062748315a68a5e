"""What the tasks of a sentence encoder share."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from glot_jax.data.tables import Table
from glot_jax.errors import GlotError
from glot_jax.tasks.base import Answering, Outputs, Rows, Task
from glot_jax.tasks.output_layers import Projection


@dataclass(frozen=True)
class Embedding(Task):
    """Vectors that are compared by their cosine. By itself, the task of an encoder that is not being trained."""

    projection: bool

    estimator = "SentenceEncoder"
    # A square map that starts as the identity is soon lost at a classifier's rate.
    rate_factor = 0.2
    baseline_name = "untrained mean"

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> Self:
        return cls(saved["projection"])

    def describe(self) -> dict[str, Any]:
        return {"projection": self.projection}

    def read_more(self, table: Table) -> Rows:
        """An encoder can be scored on pairs with or without scores, whichever it was trained on."""
        return Rows(*table.encoder_rows())

    @property
    def predicts_pairs(self) -> bool:
        return True

    @property
    def encodes_pairs(self) -> bool:
        return False

    def output_layer(self, width: int, rngs: nnx.Rngs) -> Projection:
        return Projection(width, self.projection, rngs=rngs)

    def baseline_layer(self, width: int) -> Projection:
        return Projection(width, learned=False, rngs=nnx.Rngs(0))

    def blend_scale(self, means: Float[np.ndarray, "texts width"], outputs: Outputs) -> float:
        return float(np.linalg.norm(means) / np.maximum(np.linalg.norm(outputs), 1e-12))

    def predictions(self, outputs: Outputs, answering: Answering = Answering()) -> dict[str, list[Any]]:
        return {"similarity": pair_cosines(outputs).tolist()}

    def lost(self, output: Float[np.ndarray, " width"], changed: Outputs) -> Float[np.ndarray, " rows"]:
        """1 − the cosine with the true vector."""
        return 1 - normalised(changed) @ normalised(output)


def check_two_pairs(count: int) -> None:
    if count < 2:
        raise GlotError(f"training needs at least two pairs; found {count}")


def pair_cosines(vectors: Float[np.ndarray, "texts width"]) -> Float[np.ndarray, " pairs"]:
    """Rounded only at the end, so that all pairs of identical texts tie in a ranking."""
    units = normalised(vectors.astype(np.float64))
    return np.sum(units[::2] * units[1::2], axis=1).astype(np.float32)


def normalised(vectors: Float[np.ndarray, "*texts width"]) -> Float[np.ndarray, "*texts width"]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def differentiable_units(vectors: Float[Array, "slots width"]) -> Float[Array, "slots width"]:
    """`jnp.linalg.norm` has no gradient at an empty slot's zeros."""
    return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, axis=1, keepdims=True) + 1e-12)
