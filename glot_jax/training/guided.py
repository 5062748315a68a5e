"""A floor for few labels or none: a linear probe that starts at the classes' names, and learns from unlabelled rows.

Its constants were set on Banking77, MTOP's domains, Emotion, GoEmotions and IMDB, and on thin and skewed samples of
the first two.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from glot_jax.devices import json_from_first_host
from glot_jax.runtime.vectors import normalised
from glot_jax.states.dataset import Dataset, Examples
from glot_jax.tasks.base import Outputs
from glot_jax.tasks.classification import Classification, class_weights
from glot_jax.training.calibration import best_temperature
from glot_jax.training.evaluate import ROWS_TO_TRUST, Score, score
from glot_jax.training.floor import Baseline, Vectors
from glot_jax.training.linear_probe import LogisticProbes, Mask, Probe, Sample, minimise
from glot_jax.training.splits import folds
from glot_jax.training.unlabelled import NeighbourGraph, Shares

NAMES, UNLABELLED, LABELLED = "class names", "unlabelled rows", Classification.baseline_name

# Texts cluster by class where the neighbours' agreement reaches this. Topics and intents have 0.6 to 0.8, and
# feelings 0.2 to 0.35.
_CLUSTERED = 0.55
_FEWEST_UNLABELLED = 32
# Scores on fewer labelled rows neither choose a candidate nor show that a temperature is right.
ROWS_TO_JUDGE = 30
# An unlabelled row weighs this much, or less, so that a class's together weigh no more than so many labelled rows.
_GUESS_WEIGHT, _GUESSES_A_CLASS = 0.15, 10
# Plain logistic regression never gives a class that has no row, which cross-validation cannot see.
_MOST_CLASSES_LACKING = 0.1
# The names' logits have a spread of 1, which is a weak prior. To start the guesses they are made surer.
_SURER, _SURER_WITH_NO_LABELS = 1.5, 4.5
# Names keep their full weight unless the labelled rows ask for a temperature above this.
_DOUBTED = 1.5
_BIAS_PENALTY, _TOLERANCE = 2.0, 1e-4


class Guide(NamedTuple):
    """What there is besides labelled rows."""

    names: Float[np.ndarray, "classes width"] | None
    unlabelled: Vectors


class GuidedBaseline(Baseline):
    """The best of three probes: from the names, with the unlabelled rows as well, and plain logistic regression."""

    def __init__(self, dataset: Dataset, vectors: Callable[[Examples], Vectors], guide: Guide) -> None:
        texts = np.concatenate([vectors(dataset.usable), guide.unlabelled])
        names = None if guide.names is None else normalised(guide.names)
        self._texts = texts if len(texts) > 1 or guide.names is None else guide.names
        self._unlabelled = guide.unlabelled
        length = np.linalg.norm(self._texts, axis=1).mean()
        super().__init__(dataset, vectors, None if names is None else length * names)

    @cached_property
    def probes(self) -> "GuidedProbes":  # type: ignore[override]
        assert isinstance(self._task, Classification)
        sample, examples = self._sample(), self._dataset.usable[self._rows]
        features = self._features(self._unlabelled), self._features(self._texts)
        return GuidedProbes(self._task, sample, examples, self.label_names, self._centre, *features)

    @cached_property
    def _centre(self) -> Float[np.ndarray, " width"]:
        return self._texts.mean(0)


class GuidedProbes:
    """`sample` holds the `examples`, and then any names as rows. All but `names` are less the `centre`.

    Attributes:
        agreement: Of the neighbours' guesses; or None where the unlabelled rows are too few to matter.
        scores: Each candidate's, on labelled rows that it was not fitted on.
        chosen: The name of the candidate that is fitted.
    """

    def __init__(
        self,
        task: Classification,
        sample: Sample,
        examples: Examples,
        names: Vectors | None,
        centre: Float[np.ndarray, " width"],
        unlabelled: Vectors,
        texts: Vectors,
    ) -> None:
        self._task, self._sample, self._examples, self._names = task, sample, examples, names
        self._centre, self._texts = centre, texts
        self._flags = np.eye(len(task.classes), dtype=np.float32)[sample.targets]
        self._pile = np.concatenate([sample.features[: len(examples)], unlabelled])
        # With few classes one row moves the boundaries further, so it is trusted less.
        self._penalty = (0.05 + 1.25 / len(task.classes)) * max(float(np.mean(texts**2)) * texts.shape[1], 1e-12)
        self._fits: dict[tuple[str, bytes], Probe] = {}

        # Labels may have been given to some classes only, which says nothing against the others. So labelled rows
        # compete less with a class that has none, and hardly at all once the other classes have many.
        counts = np.bincount(examples.targets, minlength=len(task.classes))
        self._handicaps = (counts == 0) * -2 * np.log(counts[counts > 0].mean() if len(examples) else 1)

        candidates = [NAMES] * (names is not None) + [LABELLED] * bool(np.mean(counts == 0) <= _MOST_CLASSES_LACKING)
        self.agreement = None
        if len(unlabelled) >= max(_FEWEST_UNLABELLED, len(examples)):
            self._graph = NeighbourGraph(self._pile)
            guesses = self._fit(NAMES, np.ones(len(sample.targets), bool))(self._pile).argmax(1)
            self.agreement = json_from_first_host(self._graph.agreement(guesses))
            candidates = [UNLABELLED] * (self.agreement >= _CLUSTERED) + candidates
        self.scores = {name: self._score(name) for name in candidates} if self._folds else {}
        self.chosen = json_from_first_host(self._choose(candidates))

    def fit(self, is_in: Mask) -> Probe:
        return self._fit(self.chosen, is_in)

    def out_of_fold(self, every_row: bool = False) -> Iterator[tuple[Mask, Outputs]]:
        return self._out_of_fold(self.chosen)

    def _choose(self, candidates: list[str]) -> str:
        """Few labelled rows cannot tell them apart, so the first stays until another beats it."""
        chosen, *others = candidates
        for other in others if np.sum(self._folds) >= ROWS_TO_JUDGE else ():
            if self.scores[other].beats(self.scores[chosen], "mcc" if self._task.class_weight else "accuracy"):
                chosen = other
        return chosen

    @cached_property
    def _folds(self) -> list[Mask]:
        """Only as many as it takes to score enough rows."""
        examples, found = self._examples, []  # type: ignore[var-annotated]
        for is_out in folds(examples.targets, examples.groups) if len(examples) else ():
            if np.sum(found) < ROWS_TO_TRUST:
                found.append(np.pad(is_out, (0, len(self._sample.targets) - len(is_out))))
        return found

    def _out_of_fold(self, name: str) -> Iterator[tuple[Mask, Outputs]]:
        return ((is_out, self._fit(name, ~is_out)(self._sample.features[is_out])) for is_out in self._folds)

    def _score(self, name: str) -> Score:
        masks, outputs = zip(*self._out_of_fold(name), strict=True)
        rows = np.concatenate([np.flatnonzero(is_out) for is_out in masks])
        return score(self._task, np.concatenate(outputs), self._examples[rows], scales=True)

    def _fit(self, name: str, is_in: Mask) -> Probe:
        if (key := (name, is_in.tobytes())) not in self._fits:
            if name == LABELLED:
                self._fits[key] = self._plain.fit(is_in)
            elif name == NAMES:
                self._fits[key] = self._from(self._prior(is_in), is_in)
            else:
                self._fits[key] = self._with_unlabelled(is_in)
        return self._fits[key]

    @cached_property
    def _plain(self) -> LogisticProbes:
        return LogisticProbes(self._task, self._sample)

    def _prior(self, is_in: Mask) -> Probe:
        """Its likeliest class is the name of the highest cosine. Labelled rows that belie the names weaken it."""
        if self._names is None:
            return Probe(np.zeros((len(self._centre), len(self._task.classes))), np.zeros(len(self._task.classes)))
        kernel = self._of_unit_spread(self._names)
        prior, labelled = Probe(kernel, self._centre @ kernel), self._labelled(is_in)
        features, targets, weights, _ = (column[labelled] for column in self._sample)
        trust = min(1.0, _DOUBTED / best_temperature(self._task, prior(features), targets, weights))
        return Probe(trust * prior.kernel, trust * prior.bias)

    def _from(self, prior: Probe, is_in: Mask) -> Probe:
        if not len(self._labelled(is_in)):
            return prior
        return self._near(prior, is_in, self._pile[:0], self._flags[:0], prior)

    def _near(self, prior: Probe, is_in: Mask, unlabelled: Vectors, guesses: Shares, start: Probe) -> Probe:
        features, _, weights, _ = (column[is_in] for column in self._sample)
        counts = np.concatenate([weights[:, None] * self._flags[is_in], guesses])
        offsets = (np.arange(len(counts)) < len(self._labelled(is_in)))[:, None] * self._handicaps
        return fit_near(prior, self._penalty, np.concatenate([features, unlabelled]), counts, offsets, start)

    def _with_unlabelled(self, is_in: Mask) -> Probe:
        """Guesses spread among neighbours, and the probe learns from them. A row that is left out is unlabelled."""
        labelled, classes = self._labelled(is_in), len(self._task.classes)
        labels, probe = self._flags[labelled], self._fit(NAMES, is_in)
        sureness = _SURER if len(labelled) else _SURER_WITH_NO_LABELS
        features, _, _, groups = (column[is_in] for column in self._sample)
        # A name counts as two rows.
        anchors = (self._flags[is_in] * np.where(groups < 0, 2, 1)[:, None]).T @ normalised(features)
        centres = self._graph.centres(anchors, sureness * probe(self._pile), labelled, labels)
        probe = self._from(Probe(self._of_unit_spread(centres), np.zeros(classes)), is_in)

        guesses = np.delete(self._graph.spread(sureness * probe(self._pile), labelled, labels), labelled, axis=0)
        guesses *= min(_GUESS_WEIGHT, _GUESSES_A_CLASS * classes / len(guesses))
        guesses *= class_weights(self._task, guesses.argmax(1))
        return self._near(self._prior(is_in), is_in, np.delete(self._pile, labelled, axis=0), guesses, probe)

    def _labelled(self, is_in: Mask) -> np.ndarray:
        return np.flatnonzero(is_in[: len(self._examples)])

    def _of_unit_spread(self, directions: Vectors) -> Float[np.ndarray, "width classes"]:
        """A kernel whose logits vary by 1 among the texts, so that no constant depends on the backbone's cosines."""
        kernel = (directions - directions.mean(0)).T
        return kernel / ((self._texts @ kernel).std() + 1e-6)


def fit_near(prior: Probe, penalty: float, features: Vectors, counts: Shares, offsets: Shares, start: Probe) -> Probe:
    """Minimises −Σ counts · log softmax(logits + offsets) + penalty / 2 · ‖kernel − the prior's‖².

    The bias is held near the prior's in the same way.
    """
    inputs = np.pad(features, ((0, 0), (0, 1)), constant_values=1).astype(np.float32)
    centre, origin = (np.vstack(probe, dtype=np.float32) for probe in (prior, start))
    counts, offsets = counts.astype(np.float32), offsets.astype(np.float32)
    weights = counts.sum(1, keepdims=True)
    penalties = np.append(np.full(features.shape[1], penalty), _BIAS_PENALTY).astype(np.float32)[:, None]
    likely = softmax(inputs @ origin, axis=1)
    stride = (penalties + (inputs**2).T @ (weights * (likely * (1 - likely) + 0.1 / counts.shape[1]))) ** -0.5

    def loss_and_gradient(strides: np.ndarray) -> tuple[float, np.ndarray]:
        solution = origin + stride * strides
        logits, pull = inputs @ solution + offsets, penalties * (solution - centre)
        logits -= logits.max(1, keepdims=True)
        odds = np.exp(logits)
        totals = odds.sum(1, keepdims=True)
        loss = np.vdot(weights, np.log(totals)) - np.vdot(counts, logits) + np.vdot(pull, solution - centre) / 2
        return float(loss), stride * (inputs.T @ (weights / totals * odds - counts) + pull)

    solution = origin + stride * minimise(loss_and_gradient, np.zeros_like(origin), _TOLERANCE)
    return Probe(solution[:-1], solution[-1])
