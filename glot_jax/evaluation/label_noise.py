"""Infers each row's true label from evidence that owes nothing to the label that the row was given.

    P(true = k | text) = softmax(Σ_e weight_e · evidence_e[k] + bias[k])
    P(given = j | text) = Σ_k P(true = k | text) · transitions[k, j]

The transitions say how often a text of class k is labelled j. So a habit, such as filing every unclear text under one
class, is taken for noise, though a classifier would learn it. All three are fitted to the given labels, in turns.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import softmax

# Each source's log-probabilities.
Evidence = Float[np.ndarray, "sources rows classes"]
Probabilities = Float[np.ndarray, "rows classes"]
Transitions = Float[np.ndarray, "true given"]
# The sources' weights, and then the classes' biases.
Coefficients = Float[np.ndarray, " coefficients"]

_ROUNDS, _SOLVER_STEPS, _TRANSITION_STEPS = 12, 4, 3
_FIRST_NOISE, _FIRST_WEIGHT = 0.1, 0.75
# Each class's transitions are drawn towards even noise, as if by this many rows, or by enough to hold this many errors.
_PRIOR_ROWS, _PRIOR_ERRORS = 20, 2
# The likelihood cannot tell errors at the classes' borders from unclear texts, and would often find no noise at all.
# So every transition is at least what it would be if this share of the labels were drawn without regard to the text.
_CARELESS_SHARE = 0.05


class NoisyLabels(NamedTuple):
    evidence: Evidence
    given: Int[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]

    def true_label_probabilities(self) -> Probabilities:
        """P(true | text, given)."""
        sources, _, classes = self.evidence.shape
        coefficients = np.concatenate([np.full(sources, _FIRST_WEIGHT), np.zeros(classes)])
        transitions = _even_noise(classes, _FIRST_NOISE)
        options = {"maxiter": _SOLVER_STEPS}
        for _ in range(_ROUNDS):
            coefficients = minimize(self.loss, coefficients, (transitions,), "L-BFGS-B", jac=True, options=options).x
            by_text = self._by_text(coefficients)
            for _ in range(_TRANSITION_STEPS):
                posterior, _ = self._with_given(by_text, transitions)
                transitions = self._transitions(posterior)
        return posterior

    def loss(self, coefficients: Coefficients, transitions: Transitions) -> tuple[float, Coefficients]:
        """The given labels' negative log-likelihood, with a unit normal prior on the coefficients; and its gradient."""
        by_text = self._by_text(coefficients)
        posterior, likelihoods = self._with_given(by_text, transitions)
        slopes = (by_text - posterior) * self.weights[:, None].astype(by_text.dtype)
        gradient = np.concatenate([np.tensordot(self.evidence, slopes, 2), slopes.sum(0)])
        loss = -self.weights @ np.log(likelihoods, dtype=np.float64)
        return loss + coefficients @ coefficients / 2, gradient + coefficients

    def _by_text(self, coefficients: Coefficients) -> Probabilities:
        weights, biases = np.split(coefficients.astype(self.evidence.dtype), [len(self.evidence)])
        return softmax(np.tensordot(weights, self.evidence, 1) + biases, axis=1)

    def _with_given(
        self, by_text: Probabilities, transitions: Transitions
    ) -> tuple[Probabilities, Float[np.ndarray, " rows"]]:
        """Bayes' rule. It also gives each label's likelihood."""
        joint = by_text * transitions.T.astype(by_text.dtype)[self.given]
        likelihoods = joint.sum(1)
        return joint / likelihoods[:, None], likelihoods

    def _transitions(self, posterior: Probabilities) -> Transitions:
        rows, classes = posterior.shape
        by_label = csr_array((self.weights, (self.given, np.arange(rows))), shape=(classes, rows))
        counts = (by_label @ posterior).T
        noise = (counts.sum() - np.trace(counts) + 1) / (counts.sum() + 2)  # Laplace's rule, which never gives 0.
        counts += max(_PRIOR_ROWS, _PRIOR_ERRORS / noise) * _even_noise(classes, noise)
        least = _CARELESS_SHARE * by_label.sum(1) / self.weights.sum()
        transitions = np.maximum(counts / counts.sum(1, keepdims=True), least)
        return transitions / transitions.sum(1, keepdims=True)


def _even_noise(classes: int, noise: float) -> Transitions:
    return np.where(np.eye(classes, dtype=bool), 1 - noise, noise / (classes - 1))
