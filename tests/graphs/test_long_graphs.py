"""Past one block of tokens, and past one run of edges."""

import jax
import jraph
import numpy as np

from glot_jax.graphs import edges, token_graph
from glot_jax.graphs.tokens import count_neighbours

TAU, CAP = 0.5, 16


def test_blocks_keep_each_tokens_closest_neighbours():
    states, segments = (
        np.random.default_rng(0).standard_normal((600, 8), np.float32),
        np.repeat([0, 1, -1], [90, 500, 10]),
    )
    units = states / np.linalg.norm(states.astype(np.float64), axis=1, keepdims=True)
    cosines = np.where((segments[:, None] == segments) & (segments >= 0), units @ units.T, -1)
    np.fill_diagonal(cosines, 2)
    expected = {(i, j) for i, row in enumerate(cosines) for j in np.argsort(-row)[:CAP].tolist() if row[j] > TAU}
    graph = jraph.unpad_with_graphs(token_graph(states, TAU, segments, max_neighbours=CAP))
    assert set(zip(graph.receivers.tolist(), graph.senders.tolist(), strict=True)) == expected
    assert count_neighbours(states, TAU, segments)[0].tolist() == ((cosines > TAU).sum(1) - 1).tolist()


def test_messages_in_runs_give_the_adjacency_matrixs_product_and_gradient(monkeypatch):
    monkeypatch.setattr(edges, "_EDGES_AT_ONCE", 16)
    generator = np.random.default_rng(0)
    senders, receivers = generator.integers(10, size=(2, 50))
    nodes, weights = generator.standard_normal((10, 4), np.float32), generator.standard_normal(50, np.float32)
    np.add.at(adjacency := np.zeros((10, 10)), (receivers, senders), weights)
    found, pull_back = jax.vjp(edges.ListedEdges(senders, receivers, 10).gather, nodes, weights)
    np.testing.assert_allclose(found, adjacency @ nodes, atol=1e-5)
    for_nodes, for_weights = pull_back(nodes)
    np.testing.assert_allclose(for_nodes, adjacency.T @ nodes, atol=1e-5)
    np.testing.assert_allclose(for_weights, (nodes[senders] * nodes[receivers]).sum(1), atol=1e-5)
