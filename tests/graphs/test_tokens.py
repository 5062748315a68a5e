from functools import partial

import jax
import jraph
import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from glot_jax.graphs import token_graph, token_mask
from glot_jax.graphs.tokens import tau_for_density

SEGMENTS = np.array([0] * 7 + [2] * 1 + [1] * 9 + [-1] * 3)


def random_states(seed, tokens=20):
    return np.random.default_rng(seed).normal(size=(tokens, 4)).astype(np.float32)


def as_mask(graph):
    graph = jraph.unpad_with_graphs(graph)
    counts = np.zeros((len(graph.nodes),) * 2, int)
    np.add.at(counts, (graph.receivers, graph.senders), 1)
    return counts


@pytest.mark.parametrize("tau", [-1.0, 0.0, 0.6, 1.0])
@pytest.mark.parametrize("seed", range(3))
def test_both_forms_follow_the_definition(tau, seed):
    states = random_states(seed)
    same_text = (SEGMENTS[:, None] == SEGMENTS) & (SEGMENTS >= 0)
    expected = (cosine_similarity(states) > tau) & same_text | np.eye(20, dtype=bool)
    np.testing.assert_array_equal(token_mask(states, tau, SEGMENTS), expected)
    np.testing.assert_array_equal(as_mask(jax.jit(token_graph)(states, tau, SEGMENTS)), expected)


def test_a_capped_token_keeps_itself_and_its_closest_neighbours():
    states = random_states(0)
    closest = np.argsort(-cosine_similarity(states), axis=1)[:, :3]
    found = as_mask(jax.jit(partial(token_graph, max_neighbours=3))(states, -1.0))
    np.testing.assert_array_equal(np.nonzero(found)[1].reshape(20, 3), np.sort(closest, axis=1))


def test_zero_vectors_have_only_their_self_loops():
    np.testing.assert_array_equal(token_mask(np.zeros((3, 4), np.float32), 0.5), np.eye(3))


@pytest.mark.parametrize("density", [0.0, 0.05, 0.5, 1.0])
@pytest.mark.parametrize("common_direction", [0, 20])
def test_tau_gives_the_density_however_alike_the_tokens_are(density, common_direction):
    states, segments = random_states(0, 100)[None] + common_direction, np.zeros((1, 100), int)
    mask = token_mask(states, tau_for_density([(states, segments)], density), segments)
    assert (mask.sum() - 100) / (100 * 99) == pytest.approx(density, abs=0.002)
