"""Makes a summary of the training texts that is fit to be passed on. It needs no JAX."""

import heapq
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from glot_jax.rounding import rounded_statistics
from glot_jax.text.unfamiliarity import DOUBT_POWER, LEAST_ROWS, Summary
from glot_jax.text.vectors import normalised

Vectors = Float[np.ndarray, "texts width"]
RowNumbers = Int[np.ndarray, " rows"]

_MOST_NUMBERS = 4_000_000
_MOST_CENTRES, _LEAST_GROUP = 512, 3
# Rows with a higher cosine are one text, however often it occurs.
_NEAR_COPY = 0.9
# A row's trace is how much its own presence raises its cosine with its centre. These limits on it are tried in turn,
_MOST_TRACES = (0.3, 0.24, 0.19, 0.15, 0.12, 0.1)
# until the mean trace is at most this share of the spread of the rows' cosines with their centres.
_MOST_EXPOSURE = 0.75
# A merge that costs nearly as little as the cheapest is made at once, which saves most of the work.
_SLACK = 1.3
# A dimension that barely varies is not blown up past this share of the typical spread.
_SPREAD_FLOOR = 0.05


class Familiar(Summary):
    """A summary, with the ways to make one."""

    @classmethod
    def of_vectors(cls, vectors: Vectors) -> "Familiar":
        """Where no groups hide the rows, only their mean and scale are kept; and of a handful of rows, nothing."""
        most = _MOST_NUMBERS // vectors.shape[1]
        rows = np.asarray(vectors[np.random.default_rng(0).permutation(len(vectors))[:most]], np.float32)
        if _varies(rows):
            rows = rows[_distinct(normalised((rows - rows.mean(0)) / _spread(rows)))]
        least = np.array(max(_LEAST_GROUP, len(rows) // _MOST_CENTRES))
        no_centres = np.zeros((0, rows.shape[1]), np.float16)
        if len(rows) < LEAST_ROWS or not _varies(rows):
            zeros = np.zeros(rows.shape[1], np.float32)
            return cls(zeros, zeros, no_centres, least)
        mean, spread = rounded_statistics(rows)
        scale = 1 / spread
        units = normalised((rows - mean) * scale)
        for groups in _groupings(units, int(least)):
            if len(groups) > 1 and _exposure(units, groups) <= _MOST_EXPOSURE:
                return cls(mean, scale, np.array([_centre(units[group]) for group in groups], np.float16), least)
        return cls(mean, scale, no_centres, least)

    def with_doubt(self) -> "Familiar":
        """For a classifier with one label for each text."""
        return self._replace(doubt_power=np.array(DOUBT_POWER))

    def summarised(self) -> "Familiar":
        if self.least_group > 1:
            return self
        # The rows' lengths were not kept, and a standardised vector's is about √width.
        return self.of_vectors(self.mean + self.units.astype(np.float32) * len(self.mean) ** 0.5 / self.scale)


def _centre(units: Vectors) -> Float[np.ndarray, " width"]:
    """Only the signs and the length of their mean, since least squares would find the rows from the mean itself."""
    mean = units.mean(0)
    return np.sign(mean) * np.sqrt(np.mean(mean**2))


def _varies(rows: Vectors) -> bool:
    """By more than rounding."""
    return len(rows) > 1 and bool(np.std(rows - rows[0], axis=0).mean() > 1e-5 * np.abs(rows[0]).mean())


def _spread(rows: Vectors) -> Float[np.ndarray, " width"]:
    spread = rows.std(0)
    return spread.clip(min=_SPREAD_FLOOR * (np.median(spread) or spread.mean()))


def _distinct(units: Vectors) -> RowNumbers:
    """The first of each set of near-copies."""
    is_copy = units @ units.T > _NEAR_COPY
    is_kept = np.ones(len(units), bool)
    for row in range(len(units)):
        if is_kept[row]:
            is_kept[row + 1 :] &= ~is_copy[row, row + 1 :]
    return np.flatnonzero(is_kept)


def _groupings(units: Vectors, least: int) -> Iterator[list[RowNumbers]]:
    """Ever coarser, by Ward's clustering, in which a group seeks a partner only until its rows' traces are small.

    So unusual rows end in large groups. Two groups are always left, since the centre of all the rows is zero.
    """
    count = left = len(units)
    group_of, sizes = np.arange(count), np.ones(count)
    # Of each group's sum: its products with every row, its squared length, and that over its size.
    products = units @ units.T
    squares, weights = np.ones(count), np.ones(count)
    # A merge only raises the other groups' costs, so each of these is a lower bound.
    bounds = 1 - products.max(1, where=~np.eye(count, dtype=bool), initial=-1)

    def hides(group: int, most_trace: float) -> bool:
        if sizes[group] < least:
            return False
        with_row, without_row = _own_cosines(products[group, group_of == group])
        return (with_row - without_row).max() <= most_trace

    for most_trace in _MOST_TRACES:
        queue = sorted((float(bounds[group]), int(group)) for group in np.flatnonzero(sizes))
        while queue and left > 2:
            _, group = heapq.heappop(queue)
            if not sizes[group] or hides(group, most_trace):
                continue
            merged = squares[group] + squares + 2 * np.bincount(group_of, products[group], count)
            costs = weights[group] + weights - merged / (sizes[group] + sizes)
            costs[group] = np.inf
            partner = int(costs.argmin())
            if not queue or costs[partner] <= _SLACK * queue[0][0]:
                products[partner] += products[group]
                group_of[group_of == group] = partner
                sizes[partner], sizes[group] = sizes[partner] + sizes[group], 0
                squares[partner] = merged[partner]
                weights[partner], weights[group] = merged[partner] / sizes[partner], np.inf
                group, left = partner, left - 1
            bounds[group] = costs[partner]
            heapq.heappush(queue, (float(bounds[group]), group))
        yield [
            np.flatnonzero(group_of == group) for group in np.flatnonzero(sizes).tolist() if hides(group, most_trace)
        ]


def _own_cosines(products: Float[np.ndarray, " rows"]) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
    """Each row's cosine with its group's sum, and with the sum of the others; from its product with the sum."""
    square = products.sum()
    with_row = products / np.sqrt(square.clip(min=1e-6))
    without_row = (products - 1) / np.sqrt((square - 2 * products + 1).clip(min=1e-6))
    return with_row, without_row


def _exposure(units: Vectors, groups: list[RowNumbers]) -> float:
    """How far closeness to the centres sets a training row apart from a row like it, in standard deviations."""
    cosines = [_own_cosines(units[group] @ units[group].sum(0)) for group in groups]
    with_row, without_row = np.concatenate(cosines, axis=1)
    return float((with_row - without_row).mean() / without_row.std().clip(min=1e-6))
