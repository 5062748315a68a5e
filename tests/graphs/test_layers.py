import jraph
import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path

import glot_jax as gj
from glot_jax.graphs.layers import cayley_mask

GENERATORS = np.array([[[1, 1], [0, 1]], [[1, -1], [0, 1]], [[1, 0], [1, 1]], [[1, 0], [-1, 1]]])


def adjacency(graph):
    counts = np.zeros((graph.n_node[0],) * 2)
    np.add.at(counts, (graph.receivers, graph.senders), 1)
    return counts


def as_set(matrices):
    return set(map(tuple, np.reshape(matrices, (-1, 4)).tolist()))


@pytest.mark.parametrize(
    ("n", "nodes", "degree", "diameter", "gap"),
    [
        (2, 6, 2, 3, 1),
        (3, 24, 4, 4, 1.268),
        (4, 48, 4, 6, 1.172),
        (5, 120, 4, 6, 0.764),
        (6, 144, 4, 6, 0.955),
        (7, 336, 4, 7, 0.586),
    ],
)
def test_size_degree_diameter_and_spectral_gap(n, nodes, degree, diameter, gap):
    graph = gj.graphs.cayley_graph(n)
    counts = adjacency(graph)
    assert isinstance(graph, jraph.GraphsTuple)
    assert (graph.n_node[0], graph.n_edge[0], counts.max(), np.trace(counts)) == (nodes, nodes * degree, 1, 0)
    assert (counts == counts.T).all() and (counts.sum(1) == degree).all()
    distances = shortest_path(counts, unweighted=True)
    assert distances.max() == diameter
    assert (np.diff(distances[0]) >= 0).all()
    assert np.diff(np.linalg.eigvalsh(counts))[-1] == pytest.approx(gap, abs=5e-4)


@pytest.mark.parametrize("n", range(2, 8))
def test_the_nodes_are_the_group_and_the_edges_its_generators(n):
    graph = gj.graphs.cayley_graph(n)
    group, (a, b, c, d) = graph.nodes, np.indices((n,) * 4).reshape(4, -1)
    assert as_set(group) == as_set(np.stack([a, b, c, d], 1)[(a * d - b * c) % n == 1])
    products = group[:, None] @ group[None] % n
    assert as_set(products) == as_set(group)
    assert (group[0] == np.eye(2)).all()
    assert ((products == group[0]).all((2, 3)).sum(1) == 1).all()
    for node, element in enumerate(group):
        assert as_set(group[graph.senders[graph.receivers == node]]) == as_set(element @ GENERATORS % n)
    assert n == 2 or (group[1:5] == GENERATORS % n).all()


def test_any_depth_gets_the_smallest_graph_that_fits():
    sizes = {1: 6, 6: 6, 7: 24, 25: 48, 49: 120, 121: 144, 145: 336, 337: 384}
    assert {layers: len(cayley_mask(layers)) for layers in sizes} == sizes
    with pytest.raises(gj.GlotError, match="n must be from 2"):
        gj.graphs.cayley_graph(1)
