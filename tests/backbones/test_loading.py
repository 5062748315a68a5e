import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import glot_jax as gj
from tests import tiny


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "model")


def change_config(folder, **settings):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def test_all_faulty_weights_are_named_at_once(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["encoder.layer.1.output.dense.bias"]
    weights["embeddings.LayerNorm.weight"] = np.ones(7, np.float32)
    weights["embeddings.LayerNorm.bias"] = np.ones(32, np.int8)
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(gj.GlotError) as error:
        gj.Backbone.from_pretrained(folder)
    for fault in ("layer.1.output.dense.bias is missing", "LayerNorm.weight has shape (7,)", "unsupported type I8"):
        assert fault in str(error.value)


def test_old_names_for_a_norms_weights_load(folder, backbone):
    weights = load_file(folder / "model.safetensors")
    old = {n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): w for n, w in weights.items()}
    save_file(old, folder / "model.safetensors")
    np.testing.assert_array_equal(
        gj.Backbone.from_pretrained(folder).hidden_states(["w1"]), backbone.hidden_states(["w1"])
    )


@pytest.mark.parametrize(
    ("setting", "value"),
    [("position_embedding_type", "relative_key"), ("hidden_act", "mish"), ("is_decoder", True), ("model_type", "t5")],
)
def test_an_unsupported_setting_is_named(folder, setting, value):
    change_config(folder, **{setting: value})
    with pytest.raises(gj.GlotError, match=f"{setting}.*{value}"):
        gj.Backbone.from_pretrained(folder)


@pytest.mark.parametrize(
    ("file", "cause"),
    [("model.safetensors", "safetensors only"), ("config.json", "config.json"), ("tokenizer.json", "no tokenizer")],
)
def test_a_missing_file_is_named(folder, file, cause):
    (folder / file).unlink()
    with pytest.raises(gj.GlotError, match=cause):
        gj.Backbone.from_pretrained(folder)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_truncated_file_is_refused(folder, file):
    (folder / file).write_bytes((folder / file).read_bytes()[:100])
    with pytest.raises(gj.GlotError, match="cannot load the model"):
        gj.Backbone.from_pretrained(folder)


def test_a_path_that_does_not_exist_is_refused(tmp_path):
    with pytest.raises(gj.GlotError, match="no such folder"):
        gj.Backbone.from_pretrained(tmp_path / "absent")


def test_a_token_without_an_embedding_is_named(folder):
    tiny.save_tokenizer(folder, [*tiny.WORDS, "extra"])
    with pytest.raises(gj.GlotError, match="'extra'"):
        gj.Backbone.from_pretrained(folder).hidden_states(["w1 extra"])
