import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.special import softmax

from glot_jax.poolers.base import as_config
from tests.tiny import relative_error

NAMES = ["glot", "adapool", "mean", "max", "cls", "rolling-max"]
# Slot 2 is empty, and slot 3 has one token.
SEGMENTS = np.array([[1, 1, 1, 1, 3, -1], [4, 4, 0, 0, 0, 0], [-1] * 6])
STATES = np.random.default_rng(0).normal(size=(3, 6, 5)).astype(np.float32)
FILLED = [0, 1, 3, 4]


def build(name, causal=False):
    return as_config(name).build(5, causal=causal, rngs=nnx.Rngs(0))


@pytest.mark.parametrize("name", NAMES)
def test_a_vector_depends_on_its_own_text_alone(name):
    pooler = build(name)
    pooler.calibrate([(STATES, SEGMENTS)])
    run = jax.jit(lambda states, segments: pooler(states, segments, 5))
    packed = run(STATES, SEGMENTS)
    assert packed.shape == (5, pooler.output_width)
    for slot in FILLED:
        text = STATES[slot == SEGMENTS][None]
        assert relative_error(packed[slot], run(text, np.zeros(text.shape[:2], int))[0]) < 1e-5


@pytest.mark.parametrize("name", NAMES)
def test_empty_slots_and_zero_states_have_finite_values_and_gradients(name):
    total = jax.jit(jax.value_and_grad(lambda pooler, x: jnp.sum(pooler(x, SEGMENTS, 5) ** 2), argnums=(0, 1)))
    for states in (STATES, 0 * STATES):
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(total(build(name), states)))


@pytest.mark.parametrize(
    ("name", "causal", "formula"),
    [
        ("mean", False, lambda x: x.mean(0)),
        ("max", False, lambda x: x.max(0)),
        ("cls", False, lambda x: x[0]),
        ("cls", True, lambda x: x[-1]),
    ],
)
def test_fixed_poolers_follow_their_formulas(name, causal, formula):
    found = np.asarray(build(name, causal)(STATES, SEGMENTS, 5))[FILLED]
    assert relative_error(found, [formula(STATES[slot == SEGMENTS]) for slot in FILLED]) < 1e-6


def test_adapool_follows_its_formula():
    pooler, x = build("adapool"), STATES[SEGMENTS == 1]
    kernel, bias, v = (np.asarray(w[...]) for w in (*pooler.readout.kernels, pooler.readout.bias, pooler.readout.v))
    assert relative_error(pooler(STATES, SEGMENTS, 5)[1], softmax(np.tanh(x @ kernel + bias) @ v) @ x) < 1e-6


def test_a_pooler_works_under_vmap():
    pooler = build("glot")
    mapped = jax.jit(jax.vmap(lambda states: pooler(states, SEGMENTS, 5)))(np.stack([STATES, -STATES]))
    assert relative_error(mapped[1], pooler(-STATES, SEGMENTS, 5)) < 1e-5
