"""Every form of attention gives the formula's values and gradients. The kernels run as array code."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import glot_jax as gj
from glot_jax.backbones import attention, kernels
from glot_jax.backbones.row_attention import attention_form, chosen_form
from tests import oracles, tiny
from tests.attention_cases import Case, assert_all_close

ON_BOTH_KERNELS = [
    Case(48, size=24, extra="sink"),
    Case(64, size=128, window=64),
    Case(192, size=64, causal=False, groups=1),
    Case(2100, heads=1, groups=1, rows=1),
]
ON_THE_GPU_KERNEL = [
    Case(96, size=64, extra="hub", offset_by_head=True),
    Case(70, size=20, causal=False, window=10),
]
TEXT_BY_TEXT = [
    Case(70, causal=False),
    Case(128, window=10),
    Case(70, window=10, extra="hub"),
]
ON_THE_TPU_KERNEL = [
    Case(96, cap=2.0, window=10, extra="hub", offset_by_head=True),
    Case(140, causal=False, window=10, heads=2, rows=1),
    Case(1024, window=130, cap=2.0, heads=2, groups=1, rows=1),
]
IN_BLOCKS = [
    Case(48, causal=False),
    Case(48, window=1),
    Case(45, causal=False, window=10),
    Case(45, window=10, cap=2.0, extra="hub", offset_by_head=True),
    Case(45, window=44, extra="sink"),
]


def assert_gives_the_formula(form, case):
    inputs, cotangent = case.inputs()
    with attention_form(form, interpret=True):
        assert chosen_form(inputs[0], case.mask, case.cap) == form
        found = jax.jit(case.results)(inputs, cotangent)
    assert_all_close(found, case.expected(inputs, cotangent))


@pytest.mark.parametrize(
    "case", [Case(48, causal=False), Case(300, window=70, cap=2.0, extra="hub", offset_by_head=True)], ids=str
)
def test_the_plain_form_gives_the_formula(case):
    assert_gives_the_formula("plain", case)


@pytest.mark.parametrize("case", IN_BLOCKS, ids=str)
def test_blocks_give_the_formula(case, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK", 8)
    assert_gives_the_formula("blockwise", case)


@pytest.mark.parametrize("case", ON_BOTH_KERNELS + ON_THE_GPU_KERNEL, ids=str)
def test_the_gpu_kernel_gives_the_formula(case):
    assert_gives_the_formula("gpu", case)


@pytest.mark.parametrize("case", TEXT_BY_TEXT, ids=str)
def test_the_gpu_kernel_gives_the_formula_in_long_rows(case, monkeypatch):
    monkeypatch.setattr(kernels, "LONGEST_WHOLE", 64)
    assert_gives_the_formula("gpu", case)


@pytest.mark.parametrize("offset", [-0.5, -np.inf])
def test_a_log_sum_exp_in_bfloat16_does_not_blur_the_extra_keys_share(offset):
    """With every logit near 100, bfloat16's steps are 0.5 apart."""
    case = Case(64, extra="hub")
    (query, keys, values, extra), cotangent = case.inputs()
    query[..., 0] = keys[..., 0] = extra.key[..., 0] = 10
    inputs = jax.tree.map(lambda x: x.astype(jnp.bfloat16), (query, keys, values, extra))
    inputs = (*inputs[:3], inputs[3]._replace(offset=np.float32(offset)))
    with attention_form("gpu", interpret=True):
        found = jax.jit(case.attend)(*inputs)
    assert tiny.relative_error(found, case.expected(inputs, cotangent)[0]) < jnp.finfo(jnp.bfloat16).eps


@pytest.mark.parametrize("case", ON_BOTH_KERNELS + ON_THE_TPU_KERNEL, ids=str)
def test_the_tpu_kernel_gives_the_formula(case):
    assert_gives_the_formula("tpu", case)


@pytest.mark.parametrize("form", ["gpu", "tpu"])
def test_a_kernel_in_bfloat16_is_within_its_rounding(form):
    case = Case(96)
    inputs, cotangent = jax.tree.map(lambda x: x.astype(jnp.bfloat16), case.inputs())
    with attention_form(form, interpret=True):
        found = jax.jit(case.results)(inputs, cotangent)
    for ours, theirs in zip(found, case.expected(inputs, cotangent), strict=True):
        assert ours.dtype == jnp.bfloat16
        assert tiny.relative_error(ours, theirs) < jnp.finfo(jnp.bfloat16).eps


@pytest.mark.parametrize("form", ["blockwise", "gpu", "tpu"])
def test_a_form_runs_under_vmap(form, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK", 8)
    case = Case(16, groups=4)
    first = case.inputs()
    second = jax.tree.map(np.flip, first)
    with attention_form(form, interpret=True):
        found = jax.jit(jax.vmap(case.results))(*jax.tree.map(lambda *both: np.stack(both), first, second))
    assert_all_close([x[0] for x in found], case.expected(*first))
    assert_all_close([x[1] for x in found], case.expected(*second))


def test_blocks_in_the_future_or_past_the_window_never_run(monkeypatch):
    """A block that ran would spread a NaN, since its hidden values would be multiplied by weights of 0."""
    monkeypatch.setattr(attention, "_BLOCK", 8)
    case = Case(48, window=17)
    (query, keys, values, _), cotangent = case.inputs()
    values[:, :, 8:16] = np.nan
    with attention_form("blockwise"):
        attended, query_gradient, *_ = jax.jit(case.results)((query, keys, values, None), cotangent)
    for found in (attended, query_gradient):
        assert np.isfinite(found[:, :, :8]).all()
        assert np.isfinite(found[:, :, 32:]).all()
    assert np.isnan(attended[:, :, 8:32]).all()


def test_the_gradient_of_blocks_needs_memory_in_proportion_to_the_length():
    def scratch_bytes(length):
        case = Case(length, heads=1, groups=1, rows=1)
        with attention_form("plain"):
            return jax.jit(case.results).lower(*case.inputs()).compile().memory_analysis().temp_size_in_bytes

    assert scratch_bytes(32768) < 4 * scratch_bytes(8192)


def test_a_long_text_matches_transformers(tmp_path):
    folder = tiny.save_decoder(tmp_path, "qwen2", max_position_embeddings=4096, sliding_window=700)
    text = "".join(map(str, range(800)))
    model, tokenizer = oracles.open_decoder(folder, attention="sdpa")
    expected = model(torch.tensor([tokenizer(text).input_ids]), output_hidden_states=True).hidden_states[-1][0]
    assert len(expected) > attention.LONGEST_WHOLE
    assert tiny.relative_error(gj.Backbone.from_pretrained(folder).hidden_states([text])[0][-1], expected) < 1e-4


def test_bfloat16_attention_takes_its_softmax_in_float32():
    case = Case(48)
    narrow = jax.tree.map(lambda x: x.astype(jnp.bfloat16), case.inputs()[0])
    with attention_form("plain"):
        program = jax.jit(case.attend).lower(*narrow).as_text()
    assert set(re.findall(r"stablehlo.(?:exponential|divide) .*x(\w+)>", program)) == {"f32"}
