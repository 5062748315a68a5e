import json

import jax
import numpy as np
import pytest
import torch

import glot_jax as gj
from tests import oracles, tiny

pytestmark = pytest.mark.usefixtures("two_folds")

TEXTS = [*tiny.random_texts(4, shortest=8), "", " ".join(["w3", "w4"] * 30)]
SENTENCES = ["The committee, which met on Tuesday, could not agree on a date.", "Yes", "Größe zählt — 大小 🙂" * 3]
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 1.5, "original_max_position_embeddings": 64}


def our_layers_and_logits(backbone, texts):
    return [[*states, backbone.output_head(states[-1])] for states in backbone.hidden_states(texts)]


def their_layers_and_logits(name, texts, dtype=torch.float32, attention="eager"):
    model, tokenizer = oracles.open_decoder(name, dtype, attention)
    outputs = [model(torch.tensor([tokenizer(text).input_ids]), output_hidden_states=True) for text in texts]
    return [[array[0] for array in (*output.hidden_states, output.logits)] for output in outputs]


def worst_error(found, expected):
    return max(
        tiny.relative_error(*pair) for texts in zip(found, expected, strict=True) for pair in zip(*texts, strict=True)
    )


def assert_matches_transformers(backbone, texts=TEXTS):
    assert worst_error(our_layers_and_logits(backbone, texts), their_layers_and_logits(backbone.name, texts)) < 1e-4


def test_every_layer_and_the_logits_match_transformers(decoder):
    assert_matches_transformers(decoder)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {"tie_word_embeddings": False, "n_inner": 40}),
        ("gpt_neox", {"use_parallel_residual": False, "attention_bias": False}),
        ("llama", {"shard_size": "20KB", "tie_word_embeddings": False, "attention_bias": True, "mlp_bias": True}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0}, "head_dim": 16}),
        ("llama", {"rope_parameters": YARN | {"attention_factor": 1.5, "beta_fast": 4, "truncate": False}}),
        ("qwen3", {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}, "attention_bias": True}),
    ],
    ids=str,
)
def test_other_settings_match_transformers(family, settings, tmp_path):
    assert_matches_transformers(gj.Backbone.from_pretrained(tiny.save_decoder(tmp_path, family, **settings)))


@pytest.mark.parametrize(
    ("family", "without"),
    [
        ("mistral", {"sliding_window": None}),
        ("qwen2", {"use_sliding_window": False}),
        ("gemma2", {"sliding_window": 96}),
        ("gemma3_text", {"sliding_window": 96}),
        ("qwen3", {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("gemma2", {"final_logit_softcapping": None}),
        ("llama", {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}}),
    ],
    ids=str,
)
def test_the_texts_reach_the_windows_caps_and_rope_scaling(family, without, decoder_of, tmp_path):
    unlimited = their_layers_and_logits(tiny.save_decoder(tmp_path, family, **without), TEXTS)
    assert worst_error(unlimited, their_layers_and_logits(decoder_of(family).name, TEXTS)) > 1e-2


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M",
        pytest.param("openai-community/gpt2", marks=pytest.mark.large),
        pytest.param("HuggingFaceTB/SmolLM2-360M", marks=pytest.mark.large),
    ],
)
def test_real_checkpoints_match_transformers(name):
    assert_matches_transformers(gj.Backbone.from_pretrained(name), SENTENCES)


@pytest.mark.hub
@pytest.mark.parametrize("size", ["14m", "70m", pytest.param("410m", marks=pytest.mark.large)])
def test_pythia_is_as_close_to_float64_as_pytorch_is(size):
    """Its attention logits are so large that float32's rounding alone can exceed 1e-4."""
    name = f"EleutherAI/pythia-{size}"
    # Eager attention would take its softmax in float32.
    exact = their_layers_and_logits(name, SENTENCES, torch.float64, "sdpa")
    ours = worst_error(our_layers_and_logits(gj.Backbone.from_pretrained(name), SENTENCES), exact)
    theirs = worst_error(their_layers_and_logits(name, SENTENCES), exact)
    assert ours < max(1e-4, theirs)


def test_bfloat16_stays_close_to_float32(decoder):
    narrow = np.concatenate(gj.Backbone.from_pretrained(decoder.name, dtype="bfloat16").hidden_states(TEXTS), axis=1)
    assert narrow.dtype.name == "bfloat16"
    assert tiny.relative_error(narrow, np.concatenate(decoder.hidden_states(TEXTS), axis=1)) < 0.02


@pytest.mark.parametrize(
    "pooler",
    [
        pytest.param("glot", marks=pytest.mark.large),
        pytest.param("adapool", marks=pytest.mark.large),
        "mean",
        pytest.param("max", marks=pytest.mark.large),
        "cls",
    ],
)
def test_every_pooler_trains_on_a_decoder(pooler, llama):
    texts, labels = tiny.reviews(168)
    texts = [f"{label} {text}" for text, label in zip(texts, labels, strict=True)]  # Now every token sees the label.
    classifier = gj.TextClassifier(llama, pooler, training=gj.Training(max_epochs=50)).fit(texts[:128], labels[:128])
    assert classifier.score(texts[128:], labels[128:]) >= 0.9


def test_cls_is_the_last_token_of_a_decoder(llama):
    classifier = gj.TextClassifier(llama, "cls", training=gj.Training(max_epochs=1)).fit(*tiny.reviews(8))
    assert (
        tiny.relative_error(classifier.encode(TEXTS), [states[-1, -1] for states in llama.hidden_states(TEXTS)]) < 1e-5
    )


def test_a_text_of_no_tokens_gives_finite_results(tmp_path):
    tiny.save_tokenizer(tiny.save_decoder(tmp_path, "gpt2"), template="$A")
    backbone = gj.Backbone.from_pretrained(tmp_path)
    assert backbone.hidden_states([""])[0].shape == (3, 0, 32)
    texts, labels = tiny.reviews(8)
    classifier = gj.TextClassifier(backbone, training=gj.Training(max_epochs=1)).fit([*texts, ""], [*labels, "bad"])
    assert np.isfinite(classifier.predict_proba(["", "w1"])).all()
    assert np.isfinite(classifier.predict_proba([""])).all()


def test_a_head_in_the_file_counts_though_the_config_says_that_it_is_tied(tmp_path):
    tiny.save_decoder(tmp_path, "llama", tie_word_embeddings=False)
    tiny.edit_json(tmp_path / "config.json", tie_word_embeddings=True)
    assert_matches_transformers(gj.Backbone.from_pretrained(tmp_path))


def test_a_checkpoint_without_a_head_pools_but_does_not_score(tmp_path):
    backbone = gj.Backbone.from_pretrained(tiny.save_decoder(tmp_path, "mistral", head="AutoModel"))
    assert backbone.hidden_states(["w1"])[0].shape == (3, 2, 32)
    with pytest.raises(gj.GlotError, match=r"no output head.*lm_head\.weight is missing"):
        gj.LanguageModel(backbone).perplexity("w1 w2")


@pytest.mark.parametrize(
    ("family", "setting", "value", "named"),
    [
        ("gpt2", "scale_attn_by_inverse_layer_idx", True, "scale_attn_by_inverse_layer_idx"),
        ("llama", "rope_parameters", {"rope_type": "dynamic", "rope_theta": 100.0, "factor": 2.0}, "rope_type"),
        ("gemma3_text", "attn_logit_softcapping", 1.0, "attn_logit_softcapping"),
        ("llama", "transformers_weights", "other.safetensors", "transformers_weights"),
    ],
)
def test_an_unsupported_setting_is_named(family, setting, value, named, tmp_path):
    config = tiny.save_decoder(tmp_path, family) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {setting: value}))
    with pytest.raises(gj.GlotError, match=named):
        gj.Backbone.from_pretrained(tmp_path)


def test_a_text_past_the_learned_positions_is_refused_also_under_jit(decoder_of):
    backbone = decoder_of("gpt2")
    network, limit = backbone.network, backbone.max_length
    strategy = gj.Arach(-0.5).strategy(network)

    def one_text(tokens, length=limit):
        is_text = np.arange(length)[None] < tokens
        return gj.TokenRows(is_text * 5, is_text * np.arange(length), is_text - 1)

    def last_layer(network, rows):
        return network(rows, strategy=strategy)

    compiled = jax.jit(last_layer)
    np.testing.assert_allclose(
        *(run(network, one_text(limit - 1)) for run in (compiled, last_layer)), atol=1e-5, equal_nan=False
    )
    with pytest.raises(gj.GlotError, match=f"max_length={limit - 1}"):
        last_layer(network, one_text(limit))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=f"max_length={limit - 1}"):
        compiled(network, one_text(limit)).block_until_ready()
    with pytest.raises(gj.GlotError, match=f"max_length={limit}"):
        network(one_text(limit + 1, limit + 1))
    assert "callback" not in str(compiled.trace(network, one_text(4, limit - 1)).jaxpr)
    jax.eval_shape(jax.grad(lambda *inputs: last_layer(*inputs).sum()), network, one_text(limit - 1))
