"""What only a GPU or TPU can show: parity at real sizes under JAX's default precision, and cuDNN's attention."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers

import glot_jax as gj
from experiments.benchmarks.inputs import SIZES
from experiments.options import BERT, GPT2, PYTHIA
from glot_jax.backbones import row_attention
from tests import oracles, tiny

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
def test_real_sizes_match_transformers(name, tmp_path, monkeypatch):
    model, tokenizer = save_random(tmp_path, name), transformers.AutoTokenizer.from_pretrained(tmp_path)

    def theirs(dtype):
        ids = (torch.tensor([tokenizer(text).input_ids]) for text in TEXTS)
        return [torch.cat(model.to(dtype)(row, output_hidden_states=True).hidden_states).float() for row in ids]

    def worst_error(found):
        return max(
            tiny.relative_error(*pair) for text in zip(found, exact, strict=True) for pair in zip(*text, strict=True)
        )

    def ours(dtype):
        jax.clear_caches()  # The choice of attention is made while tracing.
        return gj.Backbone.from_pretrained(tmp_path, dtype=dtype).hidden_states(TEXTS)

    exact = theirs(torch.float32)
    assert worst_error(ours("float32")) < 1e-4
    rounding = worst_error(theirs(torch.bfloat16))
    for switch in "10":
        monkeypatch.setenv("GLOT_CUDNN", switch)
        assert worst_error(ours("bfloat16")) < 2 * rounding


def test_arach_at_gpt2s_size_matches_the_literal_form(tmp_path):
    save_random(tmp_path, GPT2)
    found = gj.LanguageModel(str(tmp_path), gj.Arach(-0.5)).token_logprobs(TEXTS[-1])
    np.testing.assert_allclose(found, oracles.with_extra_tokens(tmp_path, TEXTS[-1], "arach", -0.5)[0], atol=1e-4)


def test_rounding_flips_no_edge():
    states = np.random.default_rng(0).standard_normal((512, 768), np.float32) + 1
    units = states / np.linalg.norm(states.astype(np.float64), axis=1, keepdims=True)
    margins = units @ units.T - 0.5
    clear = np.abs(margins) > 1e-6
    np.testing.assert_array_equal(np.asarray(gj.graphs.token_mask(states, 0.5))[clear], margins[clear] > 0)


@pytest.mark.parametrize(("causal", "window"), [(False, None), (True, None), (True, 9)])
@pytest.mark.parametrize(("size", "key_heads"), [(32, 8), (64, 2), (128, 2)])
def test_cudnn_gives_our_own_attention(causal, window, size, key_heads):
    segments, generator = np.repeat([[0, 1, 2, -1], [3, 3, 3, 4]], [5, 90, 27, 6], axis=1), np.random.default_rng(0)
    query, keys, values = (
        jnp.asarray(generator.standard_normal((1, *segments.shape, heads, size)) * scale, jnp.bfloat16)
        for heads, scale in ((8, size**-0.5), (key_heads, 1), (key_heads, 1))
    )
    if row_attention._fused_kernel(query, values) is None:
        pytest.skip("needs an Ampere or later GPU")
    attend = jax.jit(
        lambda *inputs: row_attention.attend_in_rows(*inputs, row_attention.Sight(segments, causal, window))
    )
    assert "cudnn" in attend.lower(query, keys, values).as_text()
    expected = attend(*(x.astype(jnp.float32) for x in (query, keys, values)))
    assert tiny.relative_error(attend(query, keys, values), expected) < 0.01
