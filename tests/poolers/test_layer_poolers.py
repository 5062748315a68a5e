import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from scipy.special import erf, softmax
from torch_geometric import nn as geometric

import glot_jax as gj
from glot_jax.poolers.base import as_config
from glot_jax.poolers.parts import dropout
from glot_jax.rounding import rounded_statistics
from glot_jax.saving.fitted import named_arrays
from tests.tiny import relative_error

TEXTS, LAYERS, WIDTH = 3, 7, 5
MEANS = np.random.default_rng(0).normal(size=(TEXTS, LAYERS, WIDTH)).astype(np.float32)


def build(config):
    """With random weights throughout, since zero biases and unit norms would hide a mix-up of them."""
    pooler, generator = as_config(config).build(WIDTH, LAYERS, rngs=nnx.Rngs(0)), np.random.default_rng(1)
    for _, weight in nnx.to_flat_state(nnx.state(pooler, nnx.Param)):
        weight.set_value(jnp.asarray(generator.normal(0, 0.5, weight.shape), jnp.float32))
    return pooler, named_arrays(pooler)


def in_pytorch_geometric(config, weights):
    if config.name == "cayley":
        graph = gj.graphs.cayley_graph(3)
        nodes, edges = 24, np.stack([graph.senders, graph.receivers])
    else:
        nodes, edges = LAYERS, np.stack(np.nonzero(1 - np.eye(LAYERS)))
    edges, vectors = torch.tensor(edges).long(), []
    for means in torch.tensor(MEANS):
        x = torch.cat([means, torch.zeros(nodes - LAYERS, WIDTH)])
        x = (x @ weights["projection.kernel"] + weights["projection.bias"]).relu()
        for k in range(config.gnn_layers):
            own = {name.split(".", 2)[2]: w for name, w in weights.items() if name.startswith(f"convolutions.{k}.")}
            if config.convolution == "gin":
                x = (geometric.GINConv(torch.nn.Identity())(x, edges) + own["epsilon"] * x) @ own["kernel"] + own[
                    "bias"
                ]
                x = (x.relu() @ own["later.0.kernel"] + own["later.0.bias"] if config.mlp_layers == 2 else x).relu()
            else:
                parameters = {"lin.weight": own["kernel"].T, "bias": own["bias"]}
                x = torch.func.functional_call(geometric.GCNConv(8, 8), parameters, (x, edges))
            x = torch.nn.functional.layer_norm(x, (8,), weights[f"norms.{k}.scale"], weights[f"norms.{k}.bias"])
            x = x.relu() if config.convolution == "gcn" else x
        vectors.append(getattr(x[:LAYERS], config.readout)(0))
    return torch.stack(vectors)


@pytest.mark.parametrize("kind", [gj.poolers.CayleyConfig, gj.poolers.FullyConnectedConfig])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"form": "dense"},
        {"gnn_layers": 2, "mlp_layers": 2, "readout": "sum"},
        {"convolution": "gcn", "gnn_layers": 2},
    ],
    ids=str,
)
def test_graph_encoders_match_pytorch_geometric_in_value_and_gradient(kind, settings):
    pooler, arrays = build(config := kind(hidden_width=8, **settings))
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    expected = in_pytorch_geometric(config, weights)
    (expected**3).sum().backward()
    assert relative_error(jax.jit(lambda pooler: pooler(MEANS))(pooler), expected.detach()) < 1e-5
    gradients = named_arrays(jax.jit(jax.grad(lambda pooler: jnp.sum(pooler(MEANS) ** 3)))(pooler))
    for name in ("projection.kernel", "projection.bias", "convolutions.0.kernel", "norms.0.scale"):
        assert relative_error(gradients[name], weights[name].grad) < 1e-4


def test_epsilon_is_learned_for_cayley_alone():
    assert [isinstance(build(name)[0].convolutions[0].epsilon, nnx.Param) for name in ("cayley", "fc")] == [True, False]


def dense(w, name, x):
    return np.maximum(x @ w[f"{name}.kernel"] + w[f"{name}.bias"], 0)


def dwatt(w):
    def linear(name, x, at):
        return x @ w[f"{name}.kernel"][at] + w[f"{name}.bias"][at]

    def norm(name, x, at):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return unit * w[f"{name}.scale"][at] + w[f"{name}.bias"][at]

    def f(name, x, at):
        x = linear(f"{name}.down", x, at)
        return linear(f"{name}.up", norm(f"{name}.norm", x * (1 + erf(x / 2**0.5)) / 2, at), at)

    z = linear("projection", MEANS, ...).swapaxes(0, 1)
    values = np.stack([norm("values.layers.1", f("values.layers.0", z[at], at), at) for at in range(LAYERS)], 1)
    query = z[-1] + f("query", z[-1], ...)
    attention = softmax(np.where(query > 0, 1 + query, np.exp(query)) @ (w["positions"] @ w["key.kernel"]).T, axis=1)
    return z[-1] + (attention[..., None] * values).sum(1)


@pytest.mark.parametrize(
    ("config", "formula"),
    [
        ("set", lambda w: dense(w, "rho", dense(w, "phi", MEANS).sum(1))),
        (
            gj.poolers.DeepSetConfig(maps_before=0, readout="mean", maps_after=2),
            lambda w: dense(w, "rho_1", dense(w, "rho", MEANS.mean(1))),
        ),
        ("weighted", lambda w: softmax(w["logits"]) @ MEANS),
        ("all-layers", lambda w: MEANS.reshape(TEXTS, -1)),
        (gj.poolers.BestLayerConfig(layer=2), lambda w: MEANS[:, 2]),
        (gj.poolers.MlpConfig(mlp_layers=2), lambda w: dense(w, "hidden.1", dense(w, "hidden.0", MEANS[:, -1]))),
        (gj.poolers.DWAttConfig(hidden_width=8), dwatt),
    ],
    ids=["set", "set, other depths", "weighted", "all-layers", "best-layer", "mlp", "dwatt"],
)
def test_the_others_follow_their_formulas(config, formula):
    pooler, weights = build(config)
    assert relative_error(jax.jit(lambda pooler: pooler(MEANS))(pooler), formula(weights)) < 1e-5


def test_each_layer_is_standardised_at_its_own_scale_unless_switched_off():
    means = np.random.default_rng(0).normal(3, 1, (200, LAYERS, WIDTH)) * np.logspace(-3, 3, LAYERS)[:, None]
    standardised, plain = (build(gj.poolers.AllLayersConfig(standardise=on))[0] for on in (True, False))
    standardised.calibrate(means)
    plain.calibrate(means)
    mean, spread = rounded_statistics(means)
    np.testing.assert_allclose(standardised(means), ((means - mean) / spread).reshape(200, -1), atol=1e-4)
    assert np.abs(np.log(spread / means.std(0))).max() < 0.09  # Half a step of the rounding.
    np.testing.assert_allclose(plain(means), means.reshape(200, -1), rtol=1e-6)


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = np.asarray(dropout(jnp.ones((301, 333)), 0.25, jax.random.key(0)))
    assert ((dropped == 0).mean(), dropped.mean()) == pytest.approx((0.25, 1), abs=0.01)
    np.testing.assert_array_equal(dropout(jnp.array(MEANS), 0.25, None), MEANS)
