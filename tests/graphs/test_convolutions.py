import jax
import jax.numpy as jnp
import jraph
import numpy as np
import pytest
import torch
from flax import nnx
from torch_geometric import nn as geometric

from glot_jax.graphs import GAT, GCN, GIN
from tests.tiny import relative_error

NODES, INPUTS, OUTPUTS = 9, 6, 5


def gat_pair():
    # With every edge's attribute 1, PyTorch Geometric's edge term is the scalar c.
    theirs = geometric.GATConv(INPUTS, OUTPUTS, edge_dim=1, add_self_loops=False)
    theirs.lin_edge.weight.data = torch.eye(OUTPUTS, 1)
    weights = {
        "kernel": (theirs.lin.weight, lambda w: w.T),
        "a_sender": (theirs.att_src, lambda w: w[0, 0]),
        "a_receiver": (theirs.att_dst, lambda w: w[0, 0]),
        "c": (theirs.att_edge, lambda w: w[0, 0, 0]),
        "bias": (theirs.bias, lambda w: w),
    }
    return lambda x, edges: theirs(x, edges, torch.ones(edges.shape[1], 1)), weights


def gcn_pair():
    theirs = geometric.GCNConv(INPUTS, OUTPUTS, add_self_loops=False)
    return theirs, {"kernel": (theirs.lin.weight, lambda w: w.T), "bias": (theirs.bias, lambda w: w)}


def gin_pair():
    first, second = torch.nn.Linear(INPUTS, OUTPUTS), torch.nn.Linear(OUTPUTS, OUTPUTS)
    theirs = geometric.GINConv(torch.nn.Sequential(first, torch.nn.ReLU(), second), train_eps=True)
    return theirs, {
        "kernel": (first.weight, lambda w: w.T),
        "bias": (first.bias, lambda w: w),
        "later.0.kernel": (second.weight, lambda w: w.T),
        "later.0.bias": (second.bias, lambda w: w),
        "epsilon": (theirs.eps, lambda w: w[0]),
    }


CASES = {"gat": (GAT, {}, gat_pair), "gcn": (GCN, {}, gcn_pair), "gin": (GIN, {"learn_epsilon": True}, gin_pair)}


def as_edge_list(mask):
    receivers, senders = np.nonzero(mask)
    weights = None if mask.dtype == bool else mask[receivers, senders]
    return jraph.GraphsTuple(None, weights, receivers, senders, None, np.array([len(mask)]), np.array([len(senders)]))


def by_name(module):
    return {".".join(map(str, path)): weight for path, weight in nnx.to_flat_state(nnx.state(module, nnx.Param))}


@pytest.mark.parametrize("form", [np.asarray, as_edge_list], ids=["dense", "jraph"])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("seed", "is_weighted"), [(0, False), (1, False), (2, True)])
def test_value_and_gradients_match_pytorch_geometric(name, form, seed, is_weighted):
    generator = np.random.default_rng(seed)
    # Directed, so that swapping senders and receivers shows; and node 0 receives nothing.
    mask = generator.random((NODES, NODES)) < 0.5
    mask[0] = False
    x, direction = (generator.normal(size=(NODES, width)).astype(np.float32) for width in (INPUTS, OUTPUTS))
    kind, options, pair = CASES[name]
    ours = kind(INPUTS, OUTPUTS, **options, rngs=nnx.Rngs(0))
    theirs, weights = pair()
    assert weights.keys() == by_name(ours).keys()
    for path, weight in by_name(ours).items():
        weight[...] = jnp.asarray(generator.normal(size=weight.shape) * 0.5, jnp.float32)
        parameter, view = weights[path]
        view(parameter.data).copy_(torch.tensor(np.asarray(weight[...])))

    their_x = torch.tensor(x, requires_grad=True)
    edges = torch.tensor(np.stack(np.nonzero(mask)[::-1]))
    if not is_weighted:
        graph, expected = mask, theirs(their_x, edges)
    elif name == "gcn":
        graph = np.float32(mask * generator.uniform(0.1, 3, mask.shape))
        expected = theirs(their_x, edges, edge_weight=torch.tensor(graph[mask]))
    else:  # These take no `edge_weight` there, so an edge is repeated as often as its weight says.
        graph = mask * generator.integers(1, 4, mask.shape)
        expected = theirs(their_x, edges.repeat_interleave(torch.tensor(graph[mask]), dim=1))
    (expected * torch.tensor(direction)).sum().backward()
    found, pull_back = jax.vjp(jax.jit(lambda module, x: module(x, form(graph))), ours, jnp.asarray(x))
    gradients, x_gradient = pull_back(direction)

    assert relative_error(found, expected.detach()) < 1e-5
    assert relative_error(x_gradient, their_x.grad) < 1e-5
    for path, gradient in by_name(gradients).items():
        parameter, view = weights[path]
        np.testing.assert_allclose(gradient[...], view(parameter.grad), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("kind", [GAT, GCN, GIN])
def test_the_dense_form_takes_rows_of_graphs(kind):
    generator = np.random.default_rng(0)
    masks, x = generator.random((3, NODES, NODES)) < 0.4, generator.normal(size=(3, NODES, INPUTS)).astype(np.float32)
    convolution = kind(INPUTS, OUTPUTS, rngs=nnx.Rngs(0))
    one_by_one = [convolution(nodes, as_edge_list(mask)) for nodes, mask in zip(x, masks, strict=True)]
    assert relative_error(convolution(x, masks), one_by_one) < 1e-5


@pytest.mark.parametrize("kind", [GAT, GCN, GIN])
def test_a_listed_edge_of_weight_0_is_no_edge_and_features_are_no_weights(kind):
    generator = np.random.default_rng(0)
    mask, x = generator.random((NODES, NODES)) < 0.5, generator.normal(size=(NODES, INPUTS)).astype(np.float32)
    mask[0] = False
    convolution, every_pair = kind(INPUTS, OUTPUTS, rngs=nnx.Rngs(0)), as_edge_list(np.ones_like(mask))

    @jax.jit
    def results(weights):
        weighted, pull_back = jax.vjp(lambda weights: convolution(x, every_pair._replace(edges=weights)), weights)
        with_features = convolution(x, as_edge_list(mask)._replace(edges=np.zeros((mask.sum(), 1))))
        return weighted, with_features, convolution(x, mask), *pull_back(weighted)

    weighted, with_features, expected, gradient = results(np.float32(mask.ravel()))
    assert relative_error(weighted, expected) < 1e-5 and relative_error(with_features, expected) < 1e-5
    assert np.isfinite(gradient).all()
