import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import glot_jax as gj
from tests import tiny

SENTENCES = [
    "The committee, which met on Tuesday, could not agree.",
    "",
    "Yes",
    "Größe zählt — 大小 <pad> [PAD] 🙂" * 4,
]


def assert_matches_transformers(name, texts):
    model, tokenizer = AutoModel.from_pretrained(name, dtype=torch.float32).eval(), AutoTokenizer.from_pretrained(name)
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
        pytest.param("FacebookAI/roberta-base", marks=pytest.mark.large),
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.large),
    ],
)
def test_real_checkpoints_match_transformers(name):
    assert_matches_transformers(name, SENTENCES)


def test_bfloat16_stays_close_to_float32(checkpoint, backbone):
    texts = tiny.random_texts(4)
    narrow = np.concatenate(gj.Backbone.from_pretrained(checkpoint, dtype="bfloat16").hidden_states(texts), axis=1)
    assert narrow.dtype.name == "bfloat16"
    assert tiny.relative_error(narrow, np.concatenate(backbone.hidden_states(texts), axis=1)) < 0.02
