"""The numerics under a fit with few labels, on made-up vectors."""

from itertools import islice

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import kneighbors_graph

from glot_jax.baselines.linear_probe import Probe
from glot_jax.baselines.names import fit_near
from glot_jax.baselines.neighbours import NeighbourGraph
from glot_jax.suggest import herding
from glot_jax.text.vectors import normalised


def clusters(rows, classes, noise, seed=0):
    random = np.random.default_rng(seed)
    truth = np.arange(rows) % classes
    vectors = random.normal(size=(classes, 24))[truth] + noise * random.normal(size=(rows, 24))
    return (vectors - vectors.mean(0)).astype(np.float32), truth


def test_a_probe_near_its_prior_minimises_the_formula():
    random = np.random.default_rng(0)
    features, counts, offsets = random.normal(size=(30, 4)), *random.random((2, 30, 3))
    prior = Probe(random.normal(size=(4, 3)), random.normal(size=3))

    def loss(flat):
        kernel, bias = flat[:12].reshape(4, 3), flat[12:]
        pull = 0.7 * np.sum((kernel - prior.kernel) ** 2) + 2 * np.sum((bias - prior.bias) ** 2)
        return -np.sum(counts * log_softmax(features @ kernel + bias + offsets, axis=1)) + pull / 2

    found = fit_near(prior, 0.7, features, counts, offsets, prior)
    assert loss(np.append(*found)) == pytest.approx(minimize(loss, np.zeros(15)).fun, rel=1e-3)


def test_agreement_is_that_of_scikit_learns_neighbours():
    vectors, truth = clusters(600, 4, noise=2.0)
    rows, neighbours = kneighbors_graph(vectors, 7, metric="cosine").nonzero()
    expected = (np.mean(truth[rows] == truth[neighbours]) - 0.25) / 0.75
    assert NeighbourGraph(normalised(vectors)).agreement(truth) == pytest.approx(expected)


def test_copies_do_not_raise_the_agreement():
    vectors, _ = clusters(800, 1, noise=1.0)
    guesses = np.random.default_rng(1).integers(4, size=800)
    assert abs(NeighbourGraph(np.tile(normalised(vectors), (8, 1))).agreement(np.tile(guesses, 8))) < 0.1


def test_spreading_mends_wrong_guesses_and_keeps_labels():
    vectors, truth = clusters(300, 3, noise=0.4)
    guesses = np.where(np.arange(300) % 10 == 0, (truth + 1) % 3, truth)
    shares = NeighbourGraph(normalised(vectors)).spread(2 * np.eye(3)[guesses], np.array([1]), np.eye(3)[[2]]).argmax(1)
    assert shares[1] == 2 != truth[1]
    np.testing.assert_array_equal(np.delete(shares, 1), np.delete(truth, 1))


@pytest.mark.parametrize("seed", range(3))
def test_herding_is_the_greedy_choice_written_out(seed):
    vectors, _ = clusters(60, 5, noise=1.0, seed=seed)
    pile, labelled, weights = vectors[3:], vectors[:3], np.random.default_rng(seed).random(57)
    likeness = cosine_similarity(vectors - pile.mean(0)).clip(min=0)[:, 3:] ** 2
    chosen = [0, 1, 2]
    for _ in range(8):
        gains = (likeness - likeness[chosen].max(0)).clip(min=0)
        np.fill_diagonal(gains[3:], 0)
        chosen.append(int((gains @ weights).argmax()))
    assert [3 + row for row in islice(herding.herd(pile, weights, labelled, seed), 8)] == chosen[3:]


def test_herding_visits_every_cluster_first_and_every_row_once(monkeypatch):
    monkeypatch.setattr(herding, "_SHORTLIST", 64)
    monkeypatch.setattr(herding, "_CHOICES_A_SHORTLIST", 16)
    vectors, truth = clusters(200, 6, noise=0.3)
    order = list(herding.herd(vectors, np.ones(200), vectors[:0], 0))
    assert sorted(truth[order[:6]]) == list(range(6))
    assert sorted(order) == list(range(200))
