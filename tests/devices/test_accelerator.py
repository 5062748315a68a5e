"""What only a GPU or TPU can show: parity at real sizes under JAX's default precision, and the attention kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers

import glot_jax as gj
from experiments.benchmarks.inputs import SIZES
from experiments.options import BERT, GPT2, PYTHIA
from glot_jax.backbones.row_attention import attention_form, chosen_form
from tests import oracles, tiny
from tests.attention_cases import Case

TEXTS = [*tiny.random_texts(6), *tiny.random_texts(2, shortest=300, longest=500)]
# For each model, its departures from the real size.
MODELS = {
    BERT: {},
    GPT2: {},
    PYTHIA: {},
    "HuggingFaceTB/SmolLM2-360M": {},
    "mistralai/Mistral-7B-v0.1": {"num_hidden_layers": 2},
}


@pytest.fixture(autouse=True)
def _as_users_run():
    if jax.default_backend() == "cpu":
        pytest.skip("needs a GPU or TPU")
    with jax.default_matmul_precision(None):
        yield


def save_random(folder, name):
    torch.manual_seed(0)
    kind = transformers.AutoModel if name == BERT else transformers.AutoModelForCausalLM
    config = transformers.AutoConfig.for_model(**SIZES[name] | MODELS[name], bos_token_id=0, eos_token_id=2)
    (model := kind.from_config(config)).save_pretrained(folder)
    tiny.save_tokenizer(folder)
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize("name", MODELS)
def test_real_sizes_match_transformers(name, tmp_path):
    model, tokenizer = save_random(tmp_path, name), transformers.AutoTokenizer.from_pretrained(tmp_path)

    def theirs(dtype):
        ids = (torch.tensor([tokenizer(text).input_ids]) for text in TEXTS)
        return [torch.cat(model.to(dtype)(row, output_hidden_states=True).hidden_states).float() for row in ids]

    def worst_error(found):
        return max(
            tiny.relative_error(*pair) for text in zip(found, exact, strict=True) for pair in zip(*text, strict=True)
        )

    def ours(dtype):
        return gj.Backbone.from_pretrained(tmp_path, dtype=dtype).hidden_states(TEXTS)

    exact = theirs(torch.float32)
    assert worst_error(ours("float32")) < 1e-4
    rounding = worst_error(theirs(torch.bfloat16))
    for form in ("auto", "plain"):
        with attention_form(form):
            assert worst_error(ours("bfloat16")) < 2 * rounding


def test_arach_at_gpt2s_size_matches_the_literal_form(tmp_path):
    save_random(tmp_path, GPT2)
    found = gj.LanguageModel(gj.Backbone.from_pretrained(tmp_path, dtype="float32"), gj.Arach(-0.5)).token_logprobs(
        TEXTS[-1]
    )
    np.testing.assert_allclose(found, oracles.with_extra_tokens(tmp_path, TEXTS[-1], "arach", -0.5)[0], atol=1e-4)


def test_rounding_flips_no_edge():
    states = np.random.default_rng(0).standard_normal((512, 768), np.float32) + 1
    units = states / np.linalg.norm(states.astype(np.float64), axis=1, keepdims=True)
    margins = units @ units.T - 0.5
    clear = np.abs(margins) > 1e-6
    np.testing.assert_array_equal(np.asarray(gj.graphs.token_mask(states, 0.5))[clear], margins[clear] > 0)


KERNEL_CASES = [
    Case(128, causal=False, heads=8, groups=8),
    Case(192, size=64),
    Case(192, size=80, window=9),
    Case(256, size=256, cap=2.0),
    Case(384, size=64, extra="hub"),
    Case(1024, size=128, heads=8),
    Case(3072, size=128, rows=1),
    Case(3072, size=64, window=1000),
    Case(3072, size=64, causal=False),
]


def skip_without_a_kernel(case):
    narrow = jax.ShapeDtypeStruct((1, case.rows, case.length, case.heads, case.size), jnp.bfloat16)
    if chosen_form(narrow, case.mask, case.cap, has_extra_key=bool(case.extra)) != jax.default_backend():
        pytest.skip("this device's kernel does not serve the case")


@pytest.mark.parametrize("case", KERNEL_CASES, ids=str)
def test_the_kernel_gives_the_formula_in_bfloat16(case):
    skip_without_a_kernel(case)
    inputs, cotangent = jax.tree.map(lambda x: x.astype(jnp.bfloat16), case.inputs())
    assert "custom_call" in jax.jit(case.attend).lower(*inputs).as_text()
    for found, expected in zip(jax.jit(case.results)(inputs, cotangent), case.expected(inputs, cotangent), strict=True):
        assert tiny.relative_error(found, expected) < 0.01


@pytest.mark.parametrize("case", KERNEL_CASES, ids=str)
def test_a_forced_kernel_keeps_float32_at_full_precision(case):
    if jax.default_backend() != "tpu":
        pytest.skip("cuDNN takes no float32")
    skip_without_a_kernel(case)
    inputs, cotangent = case.inputs()
    with attention_form(jax.default_backend()):
        results = jax.jit(case.results)(inputs, cotangent)
    for found, expected in zip(results, case.expected(inputs, cotangent), strict=True):
        assert tiny.relative_error(found, expected) < 1e-4
