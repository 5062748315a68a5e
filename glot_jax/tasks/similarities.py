"""How alike each of some vectors is to each of others, by sentence-transformers' names. Higher is more alike."""

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy.spatial.distance import cdist

from glot_jax.errors import GlotError
from glot_jax.tasks.embedding import normalised

_DISTANCES = {"euclidean": "euclidean", "manhattan": "cityblock"}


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
    if function in _DISTANCES:
        distances = cdist(np.atleast_2d(a), np.atleast_2d(b), _DISTANCES[function])
        return -distances.reshape(a.shape[:-1] + b.shape[:-1]).astype(np.float32)
    return a @ b.T if function == "dot" else normalised(a) @ normalised(b).T
