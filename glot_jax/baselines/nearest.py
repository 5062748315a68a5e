"""Finds each row's nearest rows by cosine, in time and memory that grow in proportion to the rows."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from glot_jax.text.vectors import normalised

Vectors = Float[np.ndarray, "rows width"]
Rows = Int[np.ndarray, " some"]

# Each row is compared with about this many. Up to this many rows, the search is therefore exact.
COMPARED_ROWS = 4096
# The cosine of a place that no row fills.
NO_COSINE = -2.0
_ROWS_A_CELL, _SAMPLED_ROWS_A_CELL, _K_MEANS_ROUNDS = 256, 32, 5
_ROWS_AT_ONCE = 512


class Neighbours(NamedTuple):
    """Each row's neighbours, the nearest first. Where a row has too few, it fills the rest itself, at `NO_COSINE`."""

    rows: Int[np.ndarray, "rows nearest"]
    cosines: Float[np.ndarray, "rows nearest"]


def centred_units(vectors: Vectors) -> Vectors:
    """The vectors less their mean, at length 1. Without that, all of a decoder's cosines would be near 1."""
    return normalised(vectors - vectors.mean(0)).astype(np.float32)


def nearest_neighbours(
    units: Vectors, count: int, *, most_cosine: float = np.inf, compared_rows: int = COMPARED_ROWS
) -> Neighbours:
    """The `count` nearest other rows of each row.

    More than `compared_rows` rows are searched with an inverted file: k-means divides them into cells, and a row is
    compared with the rows of its nearest cells only. It may then miss a few of its true neighbours.

    Args:
        units: Vectors of length 1.
        count: How many neighbours to find.
        most_cosine: A row that is nearer than this is a near-copy, and is not taken as a neighbour.
        compared_rows: About how many rows each row is compared with.
    """
    units = np.asarray(units, np.float32)
    rows = np.repeat(np.arange(len(units))[:, None], count, axis=1)
    cosines = np.full(rows.shape, NO_COSINE, np.float32)
    for seekers, cell in _searches(units, compared_rows):
        members = units[cell]
        for some in _runs(seekers, _ROWS_AT_ONCE):
            found = units[some] @ members.T
            found[(found > most_cosine) | (some[:, None] == cell)] = -np.inf
            places = _largest(found, count)
            joined_rows = np.hstack([rows[some], cell[places]])
            joined_cosines = np.hstack([cosines[some], np.take_along_axis(found, places, 1)])
            best = _largest(joined_cosines, count)
            rows[some] = np.take_along_axis(joined_rows, best, 1)
            cosines[some] = np.take_along_axis(joined_cosines, best, 1)
    order = np.argsort(-cosines, axis=1, kind="stable")
    return Neighbours(rows=np.take_along_axis(rows, order, 1), cosines=np.take_along_axis(cosines, order, 1))


def _searches(units: Vectors, compared_rows: int) -> Iterator[tuple[Rows, Rows]]:
    """Some rows, and a cell in which they look for neighbours."""
    everyone = np.arange(len(units))
    if len(units) <= compared_rows:
        yield everyone, everyone
        return
    cells = _cells(units)
    centres = normalised(np.stack([units[cell].mean(0) for cell in cells]))
    count = max(1, compared_rows // _ROWS_A_CELL)
    nearest = np.concatenate([_largest(units[some] @ centres.T, count) for some in _runs(everyone, _ROWS_AT_ONCE)])
    seekers = _places_by_value(nearest.ravel(), len(cells))
    for places, cell in zip(seekers, cells, strict=True):
        yield places // nearest.shape[1], cell


def _cells(units: Vectors) -> list[Rows]:
    """A cluster that is too large, such as one of many copies, is cut into several cells."""
    count = max(1, len(units) // _ROWS_A_CELL)
    sample = np.random.default_rng(0).permutation(len(units))[: count * _SAMPLED_ROWS_A_CELL]
    k_means = KMeans(count, init="random", n_init=1, max_iter=_K_MEANS_ROUNDS, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Copies may leave a cluster empty.
        clusters = k_means.fit(units[sample]).predict(units)
    return [cell for rows in _places_by_value(clusters, count) for cell in _runs(rows, 2 * _ROWS_A_CELL)]


def _places_by_value(values: Rows, count: int) -> list[Rows]:
    ends = np.cumsum(np.bincount(values, minlength=count))
    return np.split(np.argsort(values, kind="stable"), ends[:-1])


def _runs(rows: Rows, length: int) -> list[Rows]:
    return [rows[first : first + length] for first in range(0, len(rows), length)]


def _largest(values: Float[np.ndarray, "rows columns"], count: int) -> Int[np.ndarray, "rows largest"]:
    """The columns of each row's largest values, in no order."""
    count = min(count, values.shape[1])
    return np.argpartition(values, -count, axis=1)[:, -count:].copy()  # A view would keep all the columns alive.
