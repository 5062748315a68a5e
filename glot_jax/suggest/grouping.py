"""Groups rows by topic: each vector is averaged with its neighbours', and Ward's method joins them into a tree.

The averaging uses the ten nearest neighbours, with most weight on mutual ones, and is repeated six times. Past 4,096
rows the tree is built on a sample, and each other row goes with its nearest sampled row.
"""

import warnings

import numpy as np
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from glot_jax.baselines.nearest import Rows, Vectors, nearest_neighbours
from glot_jax.text.vectors import normalised

NEIGHBOURS = 10
_ROUNDS = 6
# The weight of a neighbour that does not have the row among its own. Such links tend to join two topics.
_ONE_SIDED_WEIGHT = 0.2
# Ward's method needs all distances, so past this many rows it gets a sample, and the others join their nearest.
_MOST_LEAVES = 4096
_ROWS_AT_ONCE = 1024
_K_MEANS_ROUNDS = 20


def neighbour_matrix(neighbours: Int[np.ndarray, "rows nearest"]) -> csr_array:
    """[rows, rows], with 1 where the column is a neighbour of the row."""
    rows, nearest = neighbours.shape
    ones = np.ones(neighbours.size, np.float32)
    return csr_array((ones, neighbours.flatten(), np.arange(rows + 1) * nearest), shape=(rows, rows))


def smoothed(units: Vectors, neighbours: Int[np.ndarray, "rows nearest"]) -> Vectors:
    """What a row shares with its neighbours stays, and what is its own fades."""
    links = neighbour_matrix(neighbours)
    mutual = links.multiply(links.T)
    weights = _ONE_SIDED_WEIGHT * links + (1 - _ONE_SIDED_WEIGHT) * mutual
    for _ in range(_ROUNDS):
        units = normalised(units + weights @ units)
    return units


class GroupTree:
    """Nested groups of at least two unit vectors. The leaves stand in a line, in which every group is one run.

    Attributes:
        starts, ends: Each group's run.
    """

    def __init__(self, units: Vectors) -> None:
        sample = np.random.default_rng(0).permutation(len(units))[:_MOST_LEAVES]
        self._merges = _ward(units[sample])
        self._leaf_of_row = _nearest_leaves(units, sample)

        place_of_leaf = np.argsort(leaves_list(self._merges))
        self._place_of_row = place_of_leaf[self._leaf_of_row]
        runs = [(place, place + 1) for place in place_of_leaf]
        for left, right in self._merges[:, :2].astype(int):
            runs.append((runs[left][0], runs[right][1]))
        self.starts, self.ends = np.array(runs).T

    def sums(self, values: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "groups columns"]:
        rows = np.arange(len(values))
        # Each leaf's rows go one place later, so that the running totals start from 0.
        members = csr_array((np.ones(len(rows), np.float32), (self._place_of_row + 1, rows)))
        totals = np.cumsum(members @ values, axis=0, dtype=float)
        return totals[self.ends] - totals[self.starts]

    def rows(self, group: int) -> Rows:
        return np.flatnonzero((self.starts[group] <= self._place_of_row) & (self._place_of_row < self.ends[group]))

    def cut(self, count: int) -> Int[np.ndarray, " rows"]:
        """Each row's number, among at most `count` groups that do not overlap."""
        return fcluster(self._merges, count, "maxclust")[self._leaf_of_row]


def find_groups(units: Vectors, count: int) -> list[Rows]:
    """At most `count` groups, each with its most typical row first. k-means refines the tree's borders."""
    if len(units) <= count:
        return list(np.arange(len(units))[:, None])
    # More neighbours than half a group's rows would blur the groups together.
    nearest = int(np.clip(len(units) // count // 2, 1, NEIGHBOURS))
    smooth = smoothed(units, nearest_neighbours(units, nearest).rows)
    centres = np.stack([smooth[rows].mean(0) for rows in rows_by_number(GroupTree(smooth).cut(count))])
    k_means = KMeans(len(centres), init=centres, n_init=1, max_iter=_K_MEANS_ROUNDS)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Equal vectors leave groups empty.
        numbers = k_means.fit_predict(smooth)
    return [typical_first(units, rows) for rows in rows_by_number(numbers)]


def typical_first(units: Vectors, rows: Rows) -> Rows:
    """By the cosine with their mean."""
    members = units[rows]
    return rows[np.argsort(-members @ members.mean(0), kind="stable")]


def rows_by_number(numbers: Int[np.ndarray, " rows"]) -> list[Rows]:
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)


def _ward(units: Vectors) -> Float[np.ndarray, "merges 4"]:
    cosines = squareform(units @ units.T, checks=False)
    return linkage(np.sqrt((2 - 2 * cosines).clip(min=0)), "ward")


def _nearest_leaves(units: Vectors, sample: Rows) -> Int[np.ndarray, " rows"]:
    leaf_of_row = np.empty(len(units), int)
    leaf_of_row[sample] = np.arange(len(sample))
    leaves = units[sample]
    others = np.setdiff1d(np.arange(len(units)), sample)
    for some in np.array_split(others, 1 + len(others) // _ROWS_AT_ONCE):
        leaf_of_row[some] = (units[some] @ leaves.T).argmax(1)
    return leaf_of_row
