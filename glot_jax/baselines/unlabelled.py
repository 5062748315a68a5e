"""A linear probe that also learns from rows without a label, by its own guesses for them."""

import numpy as np
from jaxtyping import Float, Int

from glot_jax.baselines.linear_probe import Mask, Probe
from glot_jax.baselines.names import NameProbes, Shares, Vectors, with_unit_spread
from glot_jax.baselines.neighbours import NeighbourGraph
from glot_jax.text.vectors import normalised

# An unlabelled row weighs this much, or less, so that a class's together weigh no more than so many labelled rows.
_GUESS_WEIGHT, _GUESSES_A_CLASS = 0.15, 10
# The names' logits have a spread of 1, which is a weak prior. To start the guesses they are made surer.
_SURER, _SURER_WITH_NO_LABELS = 1.5, 4.5
# A class's centre stays tied to its labelled rows and its name, which counts as two of them.
_ANCHOR_WEIGHT, _ROWS_A_NAME = 0.25, 2
_CENTRE_ROUNDS, _CENTRE_SHARPNESS = 3, 30
# In the mean of the classes, one with this many guesses counts half.
_GUESSES_FOR_HALF = 3
# How far the classes' shares weigh on a guess, in a pile that is all of one class. In an even pile they do not.
_SKEW_WEIGHT = 4


class UnlabelledProbes:
    """Self-training: soft k-means finds the classes in the pile, and label propagation turns those into guesses.

    The pile is the `start`'s texts, of which the labelled rows come first. A row that is left out is unlabelled.

    Attributes:
        agreement: How often neighbours share a guess: 0 as by chance, and 1 always.
    """

    def __init__(self, start: NameProbes) -> None:
        self._start, self._pile = start, start.texts
        names, classes = start.names, len(start.task.strata)
        guesses = start.fit(np.ones(len(start.flags), bool))(self._pile).argmax(1)
        # Centred on the plain mean, a class that fills most of the pile would have no direction of its own.
        self._centre = _mean_of_classes(self._pile, guesses)
        self._units = normalised(self._pile - self._centre).astype(np.float32)
        self._names = np.zeros((classes, 1)) if names is None else normalised(names - self._centre)
        self._graph = NeighbourGraph(self._units)
        self.agreement = self._graph.agreement(guesses)
        largest_share = np.bincount(guesses).max() / len(guesses)
        self._skew = _SKEW_WEIGHT * (classes * largest_share - 1) / (classes - 1)

    def fit(self, is_in: Mask) -> Probe:
        start, labelled = self._start, np.flatnonzero(is_in)
        sureness = _SURER if len(labelled) else _SURER_WITH_NO_LABELS
        centres, lean = self._class_centres(sureness * start.fit(is_in)(self._pile), labelled)
        nearest_centre = with_unit_spread(Probe(centres.T, -centres @ self._centre), self._pile)
        probe = start.fit_from(nearest_centre, is_in)

        guesses = np.delete(self._spread(sureness * probe(self._pile) + lean, labelled), labelled, axis=0)
        guesses *= min(_GUESS_WEIGHT, _GUESSES_A_CLASS * guesses.shape[1] / len(guesses))
        guesses *= start.task.class_weights(guesses.argmax(1), np.arange(guesses.shape[1]))
        unlabelled = np.delete(self._pile, labelled, axis=0)
        return start.fit_with_guesses(start.prior(is_in), is_in, unlabelled, guesses, start=probe)

    def _class_centres(
        self, logits: Shares, labelled: Int[np.ndarray, " labelled"]
    ) -> tuple[Float[np.ndarray, "classes width"], Float[np.ndarray, " classes"]]:
        """By soft k-means from these guesses. It also gives the logits that the classes' shares add."""
        anchors = normalised(self._start.flags[labelled].T @ self._units[labelled] + _ROWS_A_NAME * self._names)
        for _ in range(_CENTRE_ROUNDS):
            shares = self._spread(logits, labelled)
            centres = normalised(_ANCHOR_WEIGHT * anchors + normalised(shares.T @ self._units))
            lean = self._skew * np.log(shares.sum(0) + 1)
            logits = _CENTRE_SHARPNESS * self._units @ centres.T.astype(np.float32) + lean
        return centres, lean

    def _spread(self, logits: Shares, labelled: Int[np.ndarray, " labelled"]) -> Shares:
        return self._graph.spread(logits, labelled, self._start.flags[labelled])


def _mean_of_classes(vectors: Vectors, guesses: Int[np.ndarray, " rows"]) -> Float[np.ndarray, " width"]:
    weights = 1 / (np.bincount(guesses)[guesses] + _GUESSES_FOR_HALF)
    return np.average(vectors, axis=0, weights=weights)
