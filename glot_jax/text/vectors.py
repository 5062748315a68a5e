"""Compares sentence vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from glot_jax.errors import GlotError

if TYPE_CHECKING:
    from jaxtyping import ArrayLike, Float

_NORMS = {"euclidean": 2, "manhattan": 1}


def similarities(
    a: Float[ArrayLike, "*a width"], b: Float[ArrayLike, "*b width"], function: str = "cosine"
) -> Float[np.ndarray, "..."]:
    """Compares each of some vectors with each of others. Higher is more alike, and a vector of zeros has cosine 0.

    Args:
        a: [m, width], or one vector.
        b: [n, width], or one vector.
        function: "cosine", "dot", "euclidean" or "manhattan". An encoder passes its own `similarity_fn_name`.

    Returns:
        An array [m, n], without the axis of an argument that is one vector.
    """
    a, b = np.asarray(a), np.asarray(b)
    if not all(x.dtype.kind in "fiu" and x.ndim in (1, 2) for x in (a, b)) or a.shape[-1] != b.shape[-1]:
        raise GlotError(
            f"similarity takes vectors of one width, from encode; got {a.dtype} {a.shape} and {b.dtype} {b.shape}"
        )
    if function in _NORMS:
        b = b.astype(np.result_type(a, b, np.float32))
        distances = [np.linalg.norm(b - row, _NORMS[function], axis=-1) for row in np.atleast_2d(a)]
        return -np.array(distances, np.float32).reshape(a.shape[:-1] + b.shape[:-1])
    return a @ b.T if function == "dot" else normalised(a) @ normalised(b).T


def pair_cosines(vectors: Float[np.ndarray, "texts width"]) -> Float[np.ndarray, " pairs"]:
    """Rounded only at the end, so that all pairs of identical texts tie in a ranking."""
    units = normalised(vectors.astype(np.float64))
    return np.sum(units[::2] * units[1::2], axis=1).astype(np.float32)


def normalised(vectors: Float[np.ndarray, "*texts width"]) -> Float[np.ndarray, "*texts width"]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
