"""How unlike the training texts a text is: by a summary of them, and by a classifier's own doubt."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from glot_jax.errors import GlotError
from glot_jax.text.answers import log_softmax
from glot_jax.text.vectors import normalised

if TYPE_CHECKING:
    from jaxtyping import Float, Int

    Vectors = Float[np.ndarray, "texts width"]

# Of its arrays' names in a saved model.
PREFIX = "familiar."
LEAST_ROWS = 8
NO_SUMMARY = (
    "unfamiliarity needs a summary of the training texts, and there is none for a checkpoint's own head or for a model "
    "of format 1; train a model on your own labelled rows"
)
# The distance tells strangers where classes are topics, and the doubt where they are not. At this power, both count.
DOUBT_POWER = 0.2
_ROWS_AT_ONCE = 4096


class Summary(NamedTuple):
    """Each of `units` is the rounded mean of a group of training rows, taken as standardised unit vectors."""

    mean: Float[np.ndarray, " width"]
    scale: Float[np.ndarray, " width"]
    units: Float[np.ndarray, "groups width"]
    # The fewest rows in a group. It is 1 in a model of format 2, which holds the rows themselves.
    least_group: Int[np.ndarray, ""]
    # It is 0 for tags and numbers, in a model of format 3 or earlier, and in an export of version 1.
    doubt_power: Float[np.ndarray, ""] = np.array(0.0)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self | None:
        """From all the arrays of a saved model, of any format."""
        own = {name.removeprefix(PREFIX): array for name, array in arrays.items() if name.startswith(PREFIX)}
        return cls(**{"least_group": np.array(1)} | own) if own else None

    def arrays(self) -> dict[str, np.ndarray]:
        return {PREFIX + name: array for name, array in self._asdict().items()}

    def scores(self, vectors: Vectors, outputs: Float[np.ndarray, "texts outputs"]) -> Float[np.ndarray, " texts"]:
        """distance · (1 − the top probability) ^ doubt_power."""
        distances = self.distances(vectors)
        if not self.doubt_power:
            return distances
        # From the other classes' share, since the top probability itself may round to 1.
        others = np.sort(log_softmax(outputs.astype(np.float64)), axis=1)[:, :-1]
        log_doubts = np.logaddexp.reduce(others, axis=1)
        return (distances * np.exp(self.doubt_power * log_doubts)).astype(distances.dtype)

    def distances(self, vectors: Vectors) -> Float[np.ndarray, " texts"]:
        """√radius · the least (1 − cosine) · √length over the centres; for rows, just the least 1 − cosine.

        The radius is the standardised vector's root mean square, and tells strangers where the texts have no topics.
        A loose group has a short centre, and so a wider reach.
        """
        if not self.scale.any():
            raise GlotError(
                f"unfamiliarity needs a model fitted on at least {LEAST_ROWS} clearly different texts, "
                "since a summary of fewer would give them away; fit it on more"
            )
        standardised = (vectors.reshape(-1, len(self.mean)) - self.mean) * self.scale
        centres = self.units.astype(np.float32)
        if self.least_group == 1:
            return _nearest(standardised, centres, np.ones(len(centres), np.float32))
        radii = np.sqrt(np.mean(standardised**2, axis=1))
        nearest = _nearest(standardised, centres, np.linalg.norm(centres, axis=1)) if len(centres) else 1
        return radii**0.5 * nearest


def _nearest(vectors: Vectors, centres: Vectors, lengths: Float[np.ndarray, " centres"]) -> Float[np.ndarray, " texts"]:
    parts = np.array_split(normalised(vectors), 1 + len(vectors) // _ROWS_AT_ONCE)
    return np.concatenate([((1 - part @ centres.T / lengths) * lengths**0.5).min(1) for part in parts]).clip(min=0)
