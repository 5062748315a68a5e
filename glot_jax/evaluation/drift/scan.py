"""A permutation test of whether new texts lie where old ones do, which also finds the groups where they do not.

Neighbours and groups are found among the texts of both periods together. Three statistics look for a change:

- The greatest excess of new texts in any one group, as a likelihood ratio, finds a new topic of any size.
- The number of new texts among the 30 nearest neighbours, summed over the ten texts that have most, finds a small
  topic that no group holds cleanly.
- How often a text and its neighbours come from the same period finds a diffuse change, or a topic that has gone.

The periods are shuffled 999 times, keeping their sizes. The p-value is the fraction of shuffles whose best rank among
the three statistics is as good as the observed one. A group's own p-value is the fraction in which any group stands
out as much. A group is reported only if the odds that a text is new are at least twice as high in it as elsewhere.

Past 4,096 texts the search for neighbours is approximate, which does not affect the rate of false alarms.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.stats import rankdata

from glot_jax.baselines.nearest import Rows, Vectors, nearest_neighbours
from glot_jax.suggest.excess import excess
from glot_jax.suggest.grouping import NEIGHBOURS, GroupTree, neighbour_matrix, smoothed

# A column for each way of dealing the rows into periods: 1 for a new row, and 0 for an old one.
Dealings = Float[np.ndarray, "rows dealings"]
Counts = Float[np.ndarray, " groups"]

_SHUFFLES, _SHUFFLES_AT_ONCE = 999, 111
_CROWD, _FULLEST_CROWDS = 30, 10
# A group is about one thing if the mean of its smoothed unit vectors is this long. Two unrelated topics give 0.71.
_LEAST_COHERENCE = 0.75
_SMALLEST_GROUP = 5
# The odds that a row is new must be this many times higher in a group than in the rest. In a large file, smaller
# changes are beyond chance too, but their texts are not unlike the old ones.
_LEAST_ODDS_RATIO = 2


class Finding(NamedTuple):
    rows: Rows
    # The chance that, with no change, any group would stand out as much.
    p_value: float


class Scan:
    """The rows' neighbours and groups are found without their periods, so shuffling those gives the null distribution.

    Args:
        units: A vector of length 1 for each row.
        newness: 1 for a new row and 0 for an old one. For a text of both periods, the share of its copies that are new.

    Attributes:
        p_value: The chance of so strong a sign of change, by any of the three statistics, if there was none.
    """

    def __init__(self, units: Vectors, newness: Float[np.ndarray, " rows"]) -> None:
        # In a small file, more neighbours than this would reach across topics.
        neighbours = nearest_neighbours(units, int(np.clip(len(units) // 4, 1, _CROWD))).rows
        self._crowds = neighbour_matrix(neighbours)
        smooth = smoothed(units, neighbours[:, :NEIGHBOURS])
        self._tree = GroupTree(smooth)
        sizes = self._tree.sums(np.ones((len(units), 1)))[:, 0]
        coherence = np.linalg.norm(self._tree.sums(smooth), axis=1) / sizes
        self._groups = np.flatnonzero((coherence >= _LEAST_COHERENCE) & (sizes >= _SMALLEST_GROUP))
        self._sizes = sizes[self._groups]

        self._observed = newness.astype(np.float32)[:, None]
        generator = np.random.default_rng(0)
        shuffled = [self._statistics(self._shuffles(generator)) for _ in range(_SHUFFLES // _SHUFFLES_AT_ONCE)]
        statistics = np.hstack([self._statistics(self._observed), *shuffled])
        self._chance_excesses = statistics[0, 1:]
        self.p_value = _joint_p_value(statistics)

    def findings(self, most: int) -> list[Finding]:
        """Groups with far more than their share of new rows, the strongest first. None overlaps another."""
        excesses = self._excesses(self._observed)[:, 0]
        new = self._tree.sums(self._observed)[self._groups, 0]
        is_open = (excesses > 0) & is_far_commoner(new, self._sizes, self._observed[:, 0])

        starts, ends = self._tree.starts[self._groups], self._tree.ends[self._groups]
        found: list[Finding] = []
        while is_open.any() and len(found) < most:
            best = np.argmax(excesses * is_open)
            p_value = (1 + np.sum(self._chance_excesses >= excesses[best])) / (1 + len(self._chance_excesses))
            found.append(Finding(rows=self._tree.rows(self._groups[best]), p_value=float(p_value)))
            is_open &= (ends <= starts[best]) | (starts >= ends[best])
        return found

    def _shuffles(self, generator: np.random.Generator) -> Dealings:
        rows = len(self._observed)
        is_new = np.arange(rows) < round(float(self._observed.sum()))
        shuffles = generator.permuted(np.tile(is_new, (_SHUFFLES_AT_ONCE, 1)), axis=1)
        return np.ascontiguousarray(shuffles.T, np.float32)

    def _statistics(self, dealings: Dealings) -> Float[np.ndarray, "3 dealings"]:
        """The strongest group, for a new topic of any size; the rows with most new neighbours, for a small one whose
        group is blurred; and the likeness of each row's period to its neighbours', for a change that is spread thinly.
        """
        strongest_group = self._excesses(dealings).max(0, initial=0)
        new_neighbours = self._crowds @ dealings
        crowds = new_neighbours + dealings
        fullest_crowds = np.partition(crowds, -_FULLEST_CROWDS, axis=0)[-_FULLEST_CROWDS:].sum(0)
        share = dealings.mean(0)
        surplus = new_neighbours - self._crowds.sum(1)[:, None] * share
        likeness = np.sum((dealings - share) * surplus, axis=0)
        return np.stack([strongest_group, fullest_crowds, likeness])

    def _excesses(self, dealings: Dealings) -> Float[np.ndarray, "groups dealings"]:
        new = self._tree.sums(dealings)[self._groups]
        return excess(new, self._sizes[:, None], dealings.sum(0), len(dealings))


def is_far_commoner(new: Counts, sizes: Counts, newness: Float[np.ndarray, " rows"]) -> Bool[np.ndarray, " groups"]:
    """For groups of these sizes, with so many new rows."""
    old = sizes - new
    other_new = newness.sum() - new
    other_old = len(newness) - sizes - other_new
    return new * other_old >= _LEAST_ODDS_RATIO * old * other_new


def _joint_p_value(statistics: Float[np.ndarray, "kinds dealings"]) -> float:
    """The observed dealing comes first. Its best rank is held against each shuffle's best rank (Tippett's method)."""
    ranks: Int[np.ndarray, "kinds dealings"] = rankdata(-statistics, method="max", axis=1)
    best = ranks.min(0)
    return float(np.mean(best <= best[0]))
