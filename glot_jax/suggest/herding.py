"""Chooses rows to label, by herding: each one lies near many rows that are unsure and not yet covered."""

import heapq
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from glot_jax.text.vectors import normalised

Vectors = Float[np.ndarray, "rows width"]

# Rows are compared among this many at a time, which bounds the time and the memory of a choice.
_SHORTLIST, _CHOICES_A_SHORTLIST = 4096, 512


def doubts(probabilities: Float[np.ndarray, "rows classes"]) -> Float[np.ndarray, " rows"]:
    """One less the likeliest class's lead over the next."""
    second, first = np.sort(probabilities, axis=1)[:, -2:].T
    return 1 - (first - second)


def herd(vectors: Vectors, weights: Float[np.ndarray, " rows"], labelled: Vectors, seed: int) -> Iterator[int]:
    """All the rows' numbers, the most worth labelling first.

    A row is covered as far as cosine² with the nearest chosen or labelled row. The next choice adds the most to the
    weighted cover of the others; its own does not count, so an outlier is worth nothing.
    """
    centre = vectors.mean(0)
    units, known = (normalised(own - centre).astype(np.float32) for own in (vectors, labelled))
    # Priority sampling: heavy rows are the likelier to be shortlisted, and light ones that are stand for the rest.
    priorities = (weights + 1e-6) / (1 - np.random.default_rng([seed, len(labelled)]).random(len(units)))
    left = np.argsort(-priorities, kind="stable")
    while len(left):
        rows = left[:_SHORTLIST]
        least = priorities[left[_SHORTLIST]] if len(left) > _SHORTLIST else 0
        chosen = []
        for row in _greedy(units[rows], np.maximum(weights[rows], least).astype(np.float32), known):
            chosen.append(rows[row])
            yield int(rows[row])
        known, left = np.concatenate([known, units[chosen]]), left[~np.isin(left, chosen)]


def _greedy(units: Vectors, weights: Float[np.ndarray, " rows"], known: Vectors) -> Iterator[int]:
    """A gain can only fall as the cover grows, so just the best is computed anew."""
    cover = np.zeros(len(units), np.float32)
    for first in range(0, len(known), _SHORTLIST):
        cover = np.maximum(cover, _likeness(units, known[first : first + _SHORTLIST]).max(1))
    likeness = _likeness(units, units)
    np.fill_diagonal(likeness, 0)

    def cost(row: int) -> float:
        return -float((likeness[row] - cover).clip(min=0) @ weights)

    # Once all is covered, the rows' own order decides.
    heap = sorted((cost(row), row) for row in range(len(units)))
    for _ in range(min(len(units), _CHOICES_A_SHORTLIST)):
        while (best := (cost(heap[0][1]), heap[0][1])) != heap[0]:
            heapq.heapreplace(heap, best)
        row = heapq.heappop(heap)[1]
        yield row
        cover = np.maximum(cover, likeness[row])
        cover[row] = 1


def _likeness(units: Vectors, others: Vectors) -> Float[np.ndarray, "rows others"]:
    return (units @ others.T).clip(min=0) ** 2
