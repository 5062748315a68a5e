"""Names and unlabelled rows never leave a model far behind a simple baseline. The vectors are made up."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from glot_jax.baselines.candidates import NAMES, UNLABELLED, Guide, candidates
from glot_jax.baselines.linear_probe import Sample
from glot_jax.tasks.classification import Classification
from glot_jax.text.vectors import normalised

WIDTH = 64


def topics(counts, seed, noise=1.0):
    """Unit vectors that share a direction, as a sentence encoder's do; their classes; and rough names."""
    generator = np.random.default_rng(seed)
    centres = generator.normal(size=(len(counts), WIDTH)) + generator.normal(size=WIDTH)
    truth = generator.permutation(np.repeat(np.arange(len(counts)), counts))
    vectors = normalised(centres[truth] + noise * generator.normal(size=(len(truth), WIDTH)))
    return vectors.astype(np.float32), truth, normalised(centres + generator.normal(size=centres.shape))


def fitted(vectors, labels, names, pile):
    """Each candidate's answers, by name."""
    sample = Sample(vectors, labels, np.ones(len(labels)), np.arange(len(labels)))
    task = Classification(classes=np.arange(len(names)))
    probes, _ = candidates(task, sample, np.zeros(WIDTH, np.float32), Guide(names, pile), folds=[])
    return {name: own.fit(np.ones(len(labels), bool)) for name, own in probes.items()}


@pytest.mark.parametrize("seed", range(5))
def test_a_skewed_pile_does_not_drag_the_names_down(seed):
    vectors, truth, names = topics([280, 10, 10], seed)
    probe = fitted(vectors[:0], truth[:0], names, vectors)[UNLABELLED]
    assert np.mean(probe(vectors).argmax(1) == truth) >= np.mean((vectors @ names.T).argmax(1) == truth) - 0.02


def test_names_that_say_nothing_do_not_hold_labelled_rows_back():
    leads = []
    for seed in range(10):
        vectors, truth, _ = topics([100] * 4, seed, noise=3.0)
        codes = normalised(np.random.default_rng([seed, 1]).normal(size=(4, WIDTH)))
        probe, *_ = fitted(vectors[:20], truth[:20], codes, vectors[:0]).values()
        weakly_penalised = LogisticRegression().fit(vectors[:20], truth[:20], sample_weight=np.full(20, 30))
        reference = weakly_penalised.score(vectors[20:], truth[20:])
        leads.append(np.mean(probe(vectors[20:]).argmax(1) == truth[20:]) - reference)
    assert np.mean(leads) > -0.02


def test_names_that_many_labels_belie_are_no_candidate():
    vectors, truth, names = topics([40, 40], 0)
    assert list(fitted(vectors, truth, names, vectors[:0])) == [NAMES, "logistic regression"]
    assert list(fitted(vectors, truth, names[::-1], vectors[:0])) == ["logistic regression"]


def test_logistic_regression_stays_out_while_a_class_has_no_row():
    vectors, truth, names = topics([20] * 12, 0)
    known = truth > 0
    (probe,) = fitted(vectors[known], truth[known], names, vectors[:0]).values()
    assert np.mean(probe(vectors[~known]).argmax(1) == 0) > 0.5
