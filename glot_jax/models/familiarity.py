"""How far a text lies from the training texts: one minus its cosine with the nearest of them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from glot_jax.heads.head import Head
from glot_jax.poolers.standardiser import Standardiser
from glot_jax.tasks.embedding import normalised
from glot_jax.training.trainer import Trainer

Vectors = Float[np.ndarray, "texts width"]

_MOST_ROWS, _MOST_NUMBERS = 4096, 4_000_000
# Through an adapter, each row costs a pass of the blocks.
_MOST_ROWS_TO_COMPUTE = 512
_ROWS_AT_ONCE = 4096


class Familiar(NamedTuple):
    """A sample of the training rows, as standardised unit vectors."""

    mean: Float[np.ndarray, " width"]
    scale: Float[np.ndarray, " width"]
    units: Float[np.ndarray, "rows width"]

    @classmethod
    def of(cls, trainer: Trainer, head: Head) -> "Familiar":
        """The floor's mean vectors if it has them, since training forgets what does not tell its classes apart."""
        problem = trainer.problem
        width = problem.task.inputs_per_output * (head.pooler.output_width if head.floor is None else head.floor.width)
        most = min(_MOST_ROWS if trainer.adapt is None else _MOST_ROWS_TO_COMPUTE, _MOST_NUMBERS // width)
        sample = problem.usable[np.random.default_rng(0).permutation(len(problem.usable))[:most]]
        if head.floor is None:
            vectors = trainer.reading(sample).vectors(head).reshape(-1, width)
        else:
            vectors = problem.corpus.mean_vectors(sample.entries).reshape(-1, width)
        standardiser = Standardiser(width)
        standardiser.calibrate(vectors)
        mean, scale = np.asarray(standardiser.mean[...]), np.asarray(standardiser.scale[...])
        return cls(mean, scale, normalised((vectors - mean) * scale).astype(np.float16))

    def distances(self, vectors: Vectors) -> Float[np.ndarray, " texts"]:
        units = normalised((vectors.reshape(-1, len(self.mean)) - self.mean) * self.scale)
        known = self.units.astype(np.float32)
        parts = np.array_split(units, 1 + len(units) // _ROWS_AT_ONCE)
        return np.concatenate([1 - (part @ known.T).max(1) for part in parts]).clip(min=0)
