"""A backbone's products are at full precision unless JAX's own setting says otherwise."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import glot_jax as gj
from glot_jax.backbones.decoder import OutputHead
from glot_jax.backbones.layers import compiled_call, lowered_precision
from glot_jax.backbones.network import TokenRows

ROWS = TokenRows(*np.zeros((3, 1, 16), np.int32))
LEVELS = {None: "HIGHEST", "tensorfloat32": "HIGH", "bfloat16": "DEFAULT", "float32": "HIGHEST"}


def precisions(function, *arguments):
    program = function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo.dot_general.*", program)
    return {re.search(r"precision = \[(\w+)|$", product)[1] or "DEFAULT" for product in products}


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama"])
def test_a_loaded_backbone_follows_the_setting(family, backbone, decoder_of):
    network = (backbone if family == "bert" else decoder_of(family)).frozen_network
    states = jax.jit(lambda network: network.states(ROWS, [1]))
    for setting, level in LEVELS.items():
        with jax.default_matmul_precision(setting):
            assert precisions(states, network) == {level}


def test_the_output_head_follows_the_setting(llama):
    config = llama.frozen_network.config
    head = OutputHead(config, jnp.float32, nnx.Rngs(0))
    for setting, level in LEVELS.items():
        with jax.default_matmul_precision(setting):
            assert precisions(compiled_call, head, jnp.ones((4, config.width))) == {level}


def test_a_named_algorithm_reaches_every_product(llama):
    with jax.default_matmul_precision("TF32_TF32_F32"):
        traced = jax.jit(lambda network: network.states(ROWS, [1])).trace(llama.frozen_network)
        program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert program.count("lhs_precision_type = tf32") == program.count("stablehlo.dot_general") > 0


def test_the_token_graph_keeps_full_precision():
    with jax.default_matmul_precision("bfloat16"):
        assert precisions(jax.jit(lambda states: gj.graphs.token_mask(states, 0.5)), jnp.ones((8, 4))) == {"HIGHEST"}


@pytest.mark.parametrize(
    ("backend", "setting", "name"),
    [
        ("gpu", None, ""),
        ("gpu", "float32", ""),
        ("gpu", "F32_F32_F32", ""),
        ("gpu", "tensorfloat32", "high"),
        ("gpu", "high", "high"),
        ("tpu", "bfloat16", "default"),
        ("cpu", "bfloat16", ""),
        ("cpu", "BF16_BF16_F32", "BF16_BF16_F32"),
    ],
)
def test_a_lowered_precision_is_named(backend, setting, name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    with jax.default_matmul_precision(setting):
        assert lowered_precision() == name


def test_the_levels_change_nothing_on_a_cpu(backbone):
    if jax.default_backend() != "cpu":
        pytest.skip("needs a CPU")
    [full] = backbone.frozen_network.states(ROWS, [1])
    with jax.default_matmul_precision("bfloat16"):
        [lowered] = backbone.frozen_network.states(ROWS, [1])
    np.testing.assert_array_equal(lowered, full)
