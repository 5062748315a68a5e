"""A linear probe that starts at the cosine with each class's name, and that labelled rows move from there."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import gammaln, softmax

from glot_jax.baselines.linear_probe import Mask, Probe, Sample, minimise
from glot_jax.tasks.base import Task
from glot_jax.text.vectors import normalised

Vectors = Float[np.ndarray, "rows width"]
Shares = Float[np.ndarray, "rows classes"]

# What the names' logits, of spread 1, may have to be multiplied by; and how likely each factor is before any label.
_FACTORS = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 4])
_FACTOR_PRIOR = np.array([0.2, 0.05, 0.1, 0.2, 0.2, 0.15, 0.1, 0.05])
# Names keep their full weight from this factor on.
_FULL_TRUST = 0.5
# The penalty where the names say nothing, as a share of that where they are trusted.
_PENALTY_WITHOUT_TRUST = 0.3
# Rows that each class may be credited with beforehand. The more, the more even the shares.
_EVEN_ROWS = np.array([0.5, 2, 8, 32, 128])
_BIAS_PENALTY, _TOLERANCE = 2.0, 1e-4


class Belief(NamedTuple):
    """What labelled rows show of the names."""

    # The weight that they keep, from 0 to 1.
    trust: float
    # The probability that they say nothing.
    doubt: float


class NameProbes:
    """`names` and `texts` are less the `centre`, like the sample. `texts` are all that there are, labelled or not.

    With no names, its probes start at zero.
    """

    def __init__(
        self,
        task: Task,
        sample: Sample,
        names: Vectors | None,
        texts: Vectors,
        centre: Float[np.ndarray, " width"],
    ) -> None:
        self.task, self.sample, self.names, self.texts = task, sample, names, texts
        directions = np.zeros((len(task.strata), len(centre))) if names is None else normalised(names + centre)
        cosines = Probe(directions.T, directions @ centre)
        self.flags = np.eye(len(task.strata), dtype=np.float32)[sample.targets]
        self._centre = texts.mean(0)
        self._names = with_unit_spread(cosines, texts)
        # With few classes one row moves the boundaries further, so it is trusted less.
        self._penalty = (0.05 + 1.25 / len(task.strata)) * max(float(texts.var(0).sum()), 1e-12)

        # Labels may have been given to some classes only, which says nothing against the others. So labelled rows
        # compete less with a class that has none, and hardly at all once the other classes have many.
        counts = self.flags.sum(0)
        usual_count = counts[counts > 0].mean() if counts.any() else 1
        self._is_lacking = counts == 0
        self._handicaps = np.where(self._is_lacking, -2 * np.log(usual_count), 0)

    def fit(self, is_in: Mask) -> Probe:
        return self.fit_from(self.prior(is_in), is_in)

    def belief(self, is_in: Mask) -> Belief:
        """By Bayes' rule. The names get credit only for what they add to the classes' shares."""
        rows = self.sample.take(is_in)
        logits, shares = self._names(rows.features), np.log(rows.weights @ self.flags[is_in] + 1)
        losses = [rows.weights @ self.task.losses(factor * logits + shares, rows.targets) for factor in _FACTORS]
        posterior = softmax(np.log(_FACTOR_PRIOR) - losses)
        return Belief(trust=float(posterior @ np.minimum(_FACTORS / _FULL_TRUST, 1)), doubt=float(posterior[0]))

    def prior(self, is_in: Mask) -> Probe:
        """With no labelled rows, its likeliest class is the name of the highest cosine."""
        if not is_in.any():
            return self._names
        trust = self.belief(is_in).trust
        return Probe(trust * self._names.kernel, trust * self._names.bias + self._log_shares(is_in, trust))

    def fit_from(self, prior: Probe, is_in: Mask) -> Probe:
        if not is_in.any():
            return prior
        return self.fit_with_guesses(prior, is_in, self.texts[:0], self.flags[:0], start=prior)

    def fit_with_guesses(self, prior: Probe, is_in: Mask, texts: Vectors, guesses: Shares, start: Probe) -> Probe:
        """On the labelled rows, and on `texts`, each of which counts for each class by its guess."""
        rows, trust = self.sample.take(is_in), self.belief(is_in).trust
        if self.names is not None:  # A name is also a row of its class, so that other classes' rows do not bury it.
            texts = np.concatenate([texts, self.names])
            guesses = np.concatenate([guesses, trust * np.eye(len(self.names))])
        features = np.concatenate([rows.features, texts]) - self._centre
        counts = np.concatenate([rows.weights[:, None] * self.flags[is_in], guesses])
        offsets = np.zeros_like(counts)
        offsets[: len(rows.features)] = self._handicaps
        penalty = self._penalty * _PENALTY_WITHOUT_TRUST ** (1 - trust)
        prior, start = prior.about(self._centre), start.about(self._centre)
        return fit_near(prior, penalty, features, counts, offsets, start).about(-self._centre)

    def _log_shares(self, is_in: Mask, trust: float) -> Float[np.ndarray, " classes"]:
        """Of the labelled classes, drawn towards even shares as far as their counts allow (empirical Bayes)."""
        counts = self.sample.weights[is_in] @ self.flags[is_in]
        known = counts[~self._is_lacking]
        even = _EVEN_ROWS[:, None]
        evidence = (gammaln(known + even) - gammaln(even)).sum(1)
        evidence += gammaln(len(known) * _EVEN_ROWS) - gammaln(known.sum() + len(known) * _EVEN_ROWS)
        shares = softmax(evidence) @ np.log(counts + even)
        # A class with no row is as common as the usual one, as far as its name can be trusted to find it.
        shares[self._is_lacking] += trust * (shares[~self._is_lacking].mean() - shares[self._is_lacking])
        return shares


def with_unit_spread(probe: Probe, texts: Vectors) -> Probe:
    """Its logits have a mean of 0, and vary by 1 among the texts. So no constant depends on the backbone's cosines."""
    kernel = probe.kernel - probe.kernel.mean(1, keepdims=True)
    bias = probe.bias - probe.bias.mean()
    logits = texts @ kernel + bias
    # A few texts may lie close together by chance.
    spread = np.sqrt(logits.var(0).mean() + np.mean(logits**2) / len(texts)) + 1e-6
    return Probe(kernel / spread, bias / spread)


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
