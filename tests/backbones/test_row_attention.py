import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import glot_jax as gj
from glot_jax.backbones import row_attention
from glot_jax.backbones.attention import ExtraKey
from glot_jax.backbones.row_attention import Sight, attend_in_rows
from tests import oracles, tiny

SEGMENTS = np.repeat([[0, 1, 2, -1], [3, 3, 3, 4]], [5, 30, 9, 4], axis=1)


def random_inputs(streams):
    generator = np.random.default_rng(0)
    return [generator.standard_normal((streams, *SEGMENTS.shape, heads, 8), np.float32) for heads in (4, 2, 2)]


def written_out(query, keys, values, sight, offset=None, cap=None):
    """With an offset, each position also sees its own key of the last stream."""
    keys, values = (np.repeat(x.astype(np.float64), 2, axis=3) for x in (keys, values))
    behind = np.subtract.outer(*[np.arange(SEGMENTS.shape[1])] * 2)
    visible = SEGMENTS[:, :, None] == SEGMENTS[:, None]
    if sight.causal:
        visible &= (behind >= 0) & (behind < (sight.window or np.inf))
    logits, own = np.einsum("srqhd,rkhd->srhqk", query, keys[0]), np.einsum("srqhd,rqhd->srhq", query, keys[-1])
    if cap:
        logits, own = cap * np.tanh(logits / cap), cap * np.tanh(own / cap)
    weights, on_own = np.exp(logits) * visible[:, None], 0 * own if offset is None else np.exp(own + offset)
    sums = np.einsum("srhqk,rkhd->srqhd", weights, values[0]) + np.einsum("srhq,rqhd->srqhd", on_own, values[-1])
    return sums / (weights.sum(-1) + on_own).swapaxes(2, 3)[..., None]


@pytest.mark.parametrize(
    ("causal", "window", "offset", "cap"),
    [(False, None, None, None), (True, None, -0.5, None), (True, 9, None, None), (True, 10, -0.5, 2.0)],
)
def test_blocks_give_the_formula(causal, window, offset, cap, monkeypatch):
    monkeypatch.setattr(row_attention, "_LONGEST_WHOLE", 8)
    monkeypatch.setattr(row_attention, "_BLOCK", 8)
    query, keys, values = random_inputs(1 if offset is None else 2)
    sight, extra = Sight(SEGMENTS, causal, window), offset and ExtraKey(keys[-1], values[-1], offset)
    found = jax.jit(lambda: attend_in_rows(query, keys, values, sight, extra, cap))()
    np.testing.assert_allclose(found, written_out(query, keys, values, sight, offset, cap), atol=1e-5)


@pytest.mark.parametrize(("causal", "window"), [(False, None), (True, 9)])
def test_the_fused_kernel_is_given_the_same_attention(causal, window, monkeypatch):
    """XLA's implementation stands in for cuDNN's, behind the same call."""
    monkeypatch.setattr(row_attention, "_fused_kernel", lambda *_: "xla")
    inputs, sight = random_inputs(1), Sight(SEGMENTS, causal, window)
    found = jax.jit(lambda: attend_in_rows(*inputs, sight))()
    np.testing.assert_allclose(found, written_out(*inputs, sight), atol=1e-5)


@pytest.mark.parametrize(
    ("capability", "dtype", "head_size", "switch", "kernel"),
    [
        ("9.0", jnp.bfloat16, 128, "", "cudnn"),
        ("10.0", jnp.bfloat16, 64, "", "cudnn"),
        ("7.5", jnp.bfloat16, 128, "", None),
        ("gfx942", jnp.bfloat16, 128, "", None),
        ("9.0", jnp.float32, 128, "", None),
        ("9.0", jnp.bfloat16, 256, "", None),
        ("9.0", jnp.bfloat16, 128, "0", None),
    ],
)
def test_cudnn_is_asked_only_for_what_it_supports(capability, dtype, head_size, switch, kernel, monkeypatch):
    monkeypatch.setenv("GLOT_CUDNN", switch)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(compute_capability=capability)])
    assert row_attention._fused_kernel(*[jax.ShapeDtypeStruct((1, 1, 64, 2, head_size), dtype)] * 2) == kernel


def test_a_long_text_matches_transformers(tmp_path):
    folder = tiny.save_decoder(tmp_path, "qwen2", max_position_embeddings=4096, sliding_window=700)
    text, (model, tokenizer) = "".join(map(str, range(800))), oracles.open_decoder(folder, attention="sdpa")
    expected = model(torch.tensor([tokenizer(text).input_ids]), output_hidden_states=True).hidden_states[-1][0]
    assert len(expected) > row_attention._LONGEST_WHOLE
    assert tiny.relative_error(gj.Backbone.from_pretrained(folder).hidden_states([text])[0][-1], expected) < 1e-4


def test_bfloat16_attention_takes_its_softmax_in_float32():
    narrow = [x.astype(jnp.bfloat16) for x in random_inputs(1)]
    program = jax.jit(lambda *inputs: attend_in_rows(*inputs, Sight(SEGMENTS, True))).lower(*narrow).as_text()
    assert set(re.findall(r"stablehlo.(?:exponential|divide) .*x(\w+)>", program)) == {"f32"}
