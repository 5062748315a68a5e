import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import glot_jax as gj
from glot_jax.backbones import attention
from glot_jax.backbones.row_attention import attention_form
from tests import tiny

SENTENCES = [
    "The committee, which met on Tuesday, could not agree.",
    "",
    "Yes",
    "Größe zählt — 大小 <pad> [PAD] 🙂" * 4,
]


def assert_matches_transformers(name, texts):
    model = AutoModel.from_pretrained(name, dtype=torch.float32, attn_implementation="eager").eval()
    tokenizer = AutoTokenizer.from_pretrained(name)
    for text, states in zip(texts, gj.Backbone.from_pretrained(name).hidden_states(texts), strict=True):
        with torch.no_grad():
            expected = model(torch.tensor([tokenizer(text).input_ids]), output_hidden_states=True).hidden_states
        for ours, theirs in zip(states, expected, strict=True):
            assert tiny.relative_error(ours, theirs[0]) < 1e-4


@pytest.mark.parametrize("family", tiny.ENCODERS)
def test_every_layer_matches_transformers(family, tmp_path):
    texts = [*tiny.random_texts(6), "", "w1 <pad> w2", " ".join(["w3"] * 92)]
    assert_matches_transformers(tiny.save_checkpoint(tmp_path, family), texts)


@pytest.mark.parametrize(
    "options",
    [{"head": "AutoModelForMaskedLM"}, {"shard_size": "20KB"}, {"hidden_act": "gelu_new"}, {"layer_norm_eps": 0.1}],
    ids=str,
)
def test_other_ways_of_saving_and_settings_match_transformers(options, tmp_path):
    assert_matches_transformers(tiny.save_checkpoint(tmp_path, **options), tiny.random_texts(3))


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "distilbert/distilbert-base-uncased",
        pytest.param("google-bert/bert-base-uncased", marks=pytest.mark.large),
        pytest.param("sentence-transformers/all-mpnet-base-v2", marks=pytest.mark.large),
        pytest.param("answerdotai/ModernBERT-base", marks=pytest.mark.large),
        pytest.param("FacebookAI/roberta-base", marks=pytest.mark.large),
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.large),
    ],
)
def test_real_checkpoints_match_transformers(name):
    assert_matches_transformers(name, SENTENCES)


BOTH_WAYS = {
    "mpnet": {"max_position_embeddings": 200},
    "modernbert": {"norm_bias": True, "attention_bias": True, "mlp_bias": True, "head": "AutoModelForMaskedLM"},
    "gemma3_text": {"use_bidirectional_attention": True, "sliding_window": 8},
    "mistral": {"is_causal": False},
    "gpt2": {"is_causal": False},
}


@pytest.mark.parametrize(
    ("family", "form"),
    [
        *((family, "plain") for family in BOTH_WAYS),
        *(("mpnet", "blockwise"), ("mpnet", "tpu"), ("modernbert", "blockwise"), ("modernbert", "gpu")),
        ("gemma3_text", "tpu"),
    ],
)
def test_biases_and_two_sided_windows_match_transformers_in_every_form(family, form, tmp_path, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK", 16)
    longest = 180 if family == "mpnet" else 40  # MPNet's farthest bucket begins at 128 tokens.
    texts = tiny.random_texts(2) + tiny.random_texts(1, shortest=longest, longest=longest)
    with attention_form(form, interpret=True):
        assert_matches_transformers(tiny.save_checkpoint(tmp_path, family, **BOTH_WAYS[family]), texts)


def test_a_decoder_that_attends_both_ways_does_not_generate(tmp_path):
    with pytest.raises(gj.GlotError, match="only a causal decoder"):
        gj.LanguageModel(tiny.save_decoder(tmp_path, "llama", is_causal=False))


@pytest.mark.large
@pytest.mark.parametrize(
    ("family", "pooler", "adapt"),
    [("mpnet", "cayley", "full"), ("modernbert", "fusion", "top:1"), ("qwen3", "cls", "lora")],
)
def test_a_new_family_adapts_and_is_saved(family, pooler, adapt, tmp_path):
    texts, labels = tiny.reviews(32)
    training = gj.Training(max_epochs=3, held_out=0)
    backbone = tiny.save_checkpoint(tmp_path / "backbone", family)
    model = gj.TextClassifier(backbone, pooler, adapt=adapt, training=training).fit(texts, labels)
    assert model.history_[-1]["train_loss"] < model.history_[0]["train_loss"]
    model.save(tmp_path / "run")
    np.testing.assert_array_equal(gj.load(tmp_path / "run").predict_proba(texts[:3]), model.predict_proba(texts[:3]))


def test_bfloat16_stays_close_to_float32(checkpoint, backbone):
    texts = tiny.random_texts(4)
    narrow = np.concatenate(gj.Backbone.from_pretrained(checkpoint, dtype="bfloat16").hidden_states(texts), axis=1)
    assert narrow.dtype.name == "bfloat16"
    assert tiny.relative_error(narrow, np.concatenate(backbone.hidden_states(texts), axis=1)) < 0.02
