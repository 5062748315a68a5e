"""Whether neighbouring texts tend to share a class, and how guesses spread among them."""

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array
from scipy.special import softmax

from glot_jax.baselines.nearest import nearest_neighbours

Vectors = Float[np.ndarray, "rows width"]
Shares = Float[np.ndarray, "rows classes"]

_NEIGHBOURS = 7
# A row as close as this is a near-copy, which would agree whatever the classes are.
_COPY_COSINE = 0.97
# An edge weighs cosine⁴, and a row's own guess weighs 1. So in a thin pile, rows mostly keep their own.
_EDGE_POWER = 4
_STEPS, _SHARPENING = 10, 3


class NeighbourGraph:
    """Joins each row to its nearest by cosine. The vectors are centred, and of length 1."""

    def __init__(self, vectors: Vectors) -> None:
        self._neighbours, cosines = nearest_neighbours(
            vectors, _NEIGHBOURS, most_cosine=_COPY_COSINE, compared_rows=len(vectors)
        )
        starts = np.arange(len(vectors) + 1) * _NEIGHBOURS
        weights = cosines.clip(min=0).ravel() ** _EDGE_POWER
        edges = csr_array((weights, self._neighbours.flatten(), starts), shape=(len(vectors),) * 2)
        self._edges = edges + edges.T

    def agreement(self, guesses: Int[np.ndarray, " rows"]) -> float:
        """How often neighbours share a guess: 0 as by chance, and 1 always."""
        chance = np.sum((np.bincount(guesses) / len(guesses)) ** 2)
        found = np.mean(guesses[self._neighbours] == guesses[:, None])
        return float((found - chance) / max(1 - chance, 1e-9))

    def spread(self, logits: Shares, labelled: Int[np.ndarray, " labelled"], labels: Shares) -> Shares:
        """Label propagation: each row's guess moves towards its neighbours', while labelled rows hold their labels."""
        own = softmax(logits.astype(np.float32), axis=1)
        shares, totals = own.copy(), 1 + self._edges.sum(1)[:, None]
        for _ in range(_STEPS):
            shares[labelled] = labels
            shares = (own + self._edges @ shares) / totals
        shares[labelled] = labels
        # Smaller shares would become denormal numbers, with which a product is many times slower.
        shares = shares.clip(min=1e-6) ** _SHARPENING
        return shares / shares.sum(1, keepdims=True)
