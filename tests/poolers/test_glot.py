import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import glot_jax as gj
from glot_jax.poolers import Glot, GlotConfig
from tests.tiny import relative_error


def test_it_gives_the_authors_output(reference):
    saved = np.load(reference("glot_gat.npz"))
    pooler = Glot(16, GlotConfig(tau=float(saved["tau"]), gnn_width=8), rngs=nnx.Rngs(0))
    for number, gat in enumerate(pooler.convolutions):
        for ours, theirs in {
            "kernel": "W",
            "a_sender": "a_sender",
            "a_receiver": "a_receiver",
            "c": "c",
            "bias": "bias",
        }.items():
            weight = getattr(gat, ours)
            weight[...] = jnp.asarray(saved[f"gat{number}_{theirs}"]).reshape(weight.shape)
    for kernel, part in zip(pooler.readout.kernels, np.split(saved["score_W"], [16, 24]), strict=True):
        kernel[...] = jnp.asarray(part)
    pooler.readout.bias[...], pooler.readout.v[...] = jnp.asarray(saved["score_b"]), jnp.asarray(saved["score_v"])
    segments = np.where(np.arange(12) < saved["lengths"][:, None], np.arange(4)[:, None], -1)
    np.testing.assert_allclose(pooler(saved["states"], segments, 4), saved["pooled"], rtol=0, atol=1e-5)


def written_out(pooler, x):
    """The paper's four steps for one text, a token at a time."""

    def softmax(scores):
        return np.exp(scores) / np.exp(scores).sum()

    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    neighbours = [np.flatnonzero(unit @ token > pooler.config.tau) for token in unit]
    hidden = [x]
    for gat in pooler.convolutions:
        kernel, receiver, sender, c, bias = (
            np.asarray(w[...]) for w in (gat.kernel, gat.a_receiver, gat.a_sender, gat.c, gat.bias)
        )
        z = hidden[-1] @ kernel
        logits = [receiver @ z[i] + z[js] @ sender + c for i, js in enumerate(neighbours)]
        mixed = [softmax(np.maximum(e, 0.2 * e)) @ z[js] for e, js in zip(logits, neighbours, strict=True)]
        hidden.append(np.maximum(np.array(mixed) + bias, 0))
    u = {"cat": np.hstack(hidden), "max": np.max(hidden[1:], 0), "mean": np.mean(hidden[1:], 0)}[
        pooler.config.jumping_knowledge
    ]
    kernel = np.vstack([part[...] for part in pooler.readout.kernels])
    weights = softmax(np.tanh(u @ kernel + np.asarray(pooler.readout.bias[...])) @ np.asarray(pooler.readout.v[...]))
    return weights @ u, weights


@pytest.mark.parametrize("jumping_knowledge", ["cat", "max", "mean"])
def test_it_follows_the_formulas(jumping_knowledge):
    config = GlotConfig(tau=0.2, gnn_layers=3, gnn_width=8, jumping_knowledge=jumping_knowledge)
    generator = np.random.default_rng(0)
    pooler = Glot(6, config, rngs=nnx.Rngs(0))
    nnx.update(pooler, jax.tree.map(lambda w: w + 0.2 * generator.normal(size=w.shape), nnx.state(pooler, nnx.Param)))
    x, segments = generator.normal(size=(1, 11, 6)).astype(np.float32), np.zeros((1, 11), int)
    vector, weights = written_out(pooler, x[0])
    assert relative_error(pooler(x, segments, 1)[0], vector) < 1e-5
    assert relative_error(pooler.token_weights(x, segments, 1)[0], weights) < 1e-5


@pytest.mark.parametrize("convolution", ["gat", "gcn", "gin"])
def test_short_and_long_rows_agree_in_value_and_gradient(convolution):
    pooler = Glot(6, GlotConfig(tau=0.3, gnn_width=8, convolution=convolution), rngs=nnx.Rngs(0))
    states = np.random.default_rng(0).normal(size=(1, 520, 6)).astype(np.float32)
    segments = np.array([[0] * 30 + [1] * 10 + [-1] * 480])

    @jax.jit
    def run(states, segments):
        gradients = nnx.grad(lambda pooler: jnp.sum(pooler(states, segments, 2) ** 2))(nnx.clone(pooler))
        return pooler(states, segments, 2), jnp.concatenate([jnp.ravel(g) for g in jax.tree.leaves(gradients)])

    for listed, dense in zip(run(states, segments), run(states[:, :40], segments[:, :40]), strict=True):
        assert relative_error(listed, dense) < 1e-5


def test_a_fixed_tau_is_not_calibrated():
    pooler = Glot(4, GlotConfig(tau=0.25), rngs=nnx.Rngs(0))
    pooler.calibrate([(np.random.default_rng(0).normal(size=(1, 9, 4)), np.zeros((1, 9), int))])
    assert pooler.tau[...] == 0.25


@pytest.mark.parametrize(
    "settings",
    [{"tau": 0.5, "density": 0.1}, {"tau": 2.0}, {"density": float("nan")}, {"convolution": "sage"}, {"gnn_layers": 0}],
    ids=str,
)
def test_an_impossible_setting_is_named(settings):
    with pytest.raises(gj.GlotError, match=next(iter(settings))):
        GlotConfig(**settings)
