"""Whatever a checkpoint's folder says about its result is honoured, or named in a refusal or a warning."""

import hashlib
import pickle
import shutil

import numpy as np
import peft
import pytest
import sentence_transformers
import torch
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

import glot_jax as gj
from glot_jax.backbones.checkpoint import Checkpoint
from glot_jax.backbones.model_files import files_digest
from tests import recipes, tiny

TEXT = "w1 w2 w3 good w4"


def save_adapter(base, folder, kind=AutoModel, vocabulary=None, **settings):
    """Gives PEFT's own model."""
    torch.manual_seed(0)
    config = peft.LoraConfig(**{"r": 2, "lora_alpha": 3, "target_modules": "all-linear"} | settings)
    model = kind.from_pretrained(base)
    model.resize_token_embeddings(vocabulary, mean_resizing=False)
    model = peft.get_peft_model(model, config).eval()
    with torch.no_grad():
        for weights in filter(lambda weights: weights.requires_grad, model.parameters()):
            weights += 0.2 * torch.randn_like(weights)
    model.save_pretrained(folder)
    return model.requires_grad_(False)


@pytest.mark.parametrize(
    ("family", "kind", "beside", "settings"),
    [
        ("bert", AutoModel, True, {"use_rslora": True, "rank_pattern": {"key": 4}, "alpha_pattern": {"0.*query": 9}}),
        ("bert", AutoModelForSequenceClassification, False, {"bias": "all", "modules_to_save": ["word_embeddings"]}),
        ("gpt2", AutoModelForCausalLM, False, {"fan_in_fan_out": True}),
        ("llama", AutoModel, True, {}),
    ],
)
def test_a_lora_adapter_is_merged(family, kind, beside, settings, tmp_path):
    base = (tiny.save_decoder if family in tiny.DECODERS else tiny.save_checkpoint)(tmp_path / "base", family)
    plain = gj.Backbone.from_pretrained(base)
    folder = base if beside else tmp_path / "adapter"
    theirs = save_adapter(base, folder, kind, **settings)
    merged = gj.Backbone.from_pretrained(folder)
    ids = torch.tensor([merged.tokenizer(TEXT).input_ids])
    expected = torch.cat(theirs(input_ids=ids, output_hidden_states=True).hidden_states)
    assert tiny.relative_error(merged.hidden_states([TEXT])[0], expected) < 1e-5
    assert tiny.relative_error(plain.hidden_states([TEXT])[0], expected) > 0.05
    assert merged.digest != plain.digest


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"peft_type": "IA3"}, "kind IA3"),
        ({"use_dora": True}, "use_dora"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"base_model_name_or_path": None}, "gives no base_model_name_or_path"),
    ],
)
def test_another_adapter_is_refused_by_name(settings, cause, checkpoint, tmp_path):
    save_adapter(checkpoint, tmp_path)
    tiny.edit_json(tmp_path / "adapter_config.json", **settings)
    with pytest.raises(gj.GlotError, match=cause):
        gj.Backbone.from_pretrained(tmp_path)


def test_a_tied_head_stays_the_base_s_when_an_adapter_brings_its_own_embeddings(llama, tmp_path):
    theirs = save_adapter(llama.name, tmp_path, AutoModelForCausalLM, modules_to_save=["embed_tokens"])
    ids = torch.tensor(llama.tokenizer(TEXT).input_ids)
    expected = theirs(input_ids=ids[None]).logits[0].log_softmax(1)[range(len(ids) - 1), ids[1:]]
    np.testing.assert_allclose(gj.LanguageModel(tmp_path).token_logprobs(TEXT), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {}),
        ("llama", {"modules_to_save": ["embed_tokens"]}),
        ("llama", {"target_modules": ["embed_tokens", "q_proj"]}),
        ("mistral", {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("gemma2", {"target_modules": ["embed_tokens", "lm_head"]}),
    ],
)
def test_an_adapter_with_added_tokens_matches_peft(family, settings, decoder_of, tmp_path):
    theirs = save_adapter(decoder_of(family).name, tmp_path, AutoModelForCausalLM, tiny.VOCABULARY + 2, **settings)
    tiny.save_tokenizer(tmp_path, [*tiny.WORDS, "<new>", "<newer>"], "<s> $A")
    ours, text = gj.LanguageModel(tmp_path), "w1 <newer> w2 <new> w3"
    ids = torch.tensor(ours.backbone.tokenizer(text).input_ids)
    assert ids.max() == tiny.VOCABULARY + 1
    theirs.set_attn_implementation("eager")  # The only one that has Gemma 2's cap.
    expected = theirs(input_ids=ids[None]).logits[0].log_softmax(1)[range(len(ids) - 1), ids[1:]]
    np.testing.assert_allclose(ours.token_logprobs(text), expected, atol=1e-4)


def test_a_lone_adapter_pins_its_base(checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(checkpoint.parent)
    save_adapter(checkpoint.name, tmp_path)
    merged = gj.Backbone.from_pretrained(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert pickle.loads(pickle.dumps(merged)).digest == merged.digest


def test_generation_settings_in_an_old_config_are_named(llama, tmp_path):
    folder = shutil.copytree(llama.name, tmp_path / "model")
    (folder / "generation_config.json").unlink()
    tiny.edit_json(folder / "config.json", no_repeat_ngram_size=1)
    with pytest.warns(gj.GlotWarning, match="no_repeat_ngram_size=1"):
        gj.LanguageModel(folder).generate(TEXT, 1)


def test_a_decoder_that_attends_both_ways_keeps_a_pair_s_texts_apart(tmp_path):
    backbone = gj.Backbone.from_pretrained(tiny.save_decoder(tmp_path, "qwen2", is_causal=False))
    backbone.tokenizer.add_tokens(["\n"])
    backbone.tokenizer.save_pretrained(tmp_path)
    with pytest.raises(gj.GlotError, match=r"gives the token '\\n'"):
        gj.Backbone.from_pretrained(tmp_path).tokenize([("1", "2")])


def test_an_adapter_of_another_base_is_refused(checkpoint, tmp_path):
    save_adapter(checkpoint, tiny.save_checkpoint(tmp_path, num_hidden_layers=1))
    with pytest.raises(gj.GlotError, match=r"layer\.1.* fits none"):
        gj.Backbone.from_pretrained(tmp_path)


def test_a_head_of_format_1_keeps_the_states_that_it_was_trained_on(decoder_of, tmp_path):
    plain = decoder_of("llama")
    folder = shutil.copytree(plain.name, tmp_path / "model")
    save_adapter(folder, folder)
    tiny.edit_json(folder / "config.json", is_causal=False)
    hashed = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    pin = plain.pin | {"name": str(folder), "digest": files_digest([folder / name for name in hashed])}
    for use_dora in (False, True):
        tiny.edit_json(folder / "adapter_config.json", use_dora=use_dora)
        np.testing.assert_array_equal(gj.Backbone.from_pin(pin).hidden_states([TEXT]), plain.hidden_states([TEXT]))
    (folder / "adapter_config.json").unlink()
    assert Checkpoint.find(folder).digest != pin["digest"]


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}),
    ],
)
def test_code_of_its_own_is_refused_unless_a_head_was_saved_on_it(file, settings, backbone, tmp_path):
    folder = shutil.copytree(backbone.name, tmp_path / "model")
    tiny.edit_json(folder / file, **settings)
    with pytest.raises(gj.GlotError, match=f"its {file} names code of its own"):
        gj.Backbone.from_pretrained(folder)
    hashed = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    pin = backbone.pin | {"name": str(folder), "digest": files_digest([folder / name for name in hashed])}
    np.testing.assert_array_equal(gj.Backbone.from_pin(pin).hidden_states([TEXT]), backbone.hidden_states([TEXT]))


def test_a_tokenizer_that_cuts_from_the_left_is_named(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    tiny.edit_json(folder / "tokenizer_config.json", truncation_side="left")
    with pytest.raises(gj.GlotError, match="truncation_side"):
        gj.SentenceEncoder.from_pretrained(folder)
    assert gj.SentenceEncoder(folder, "recipe", long_texts="windows").encode("w1").any()


@pytest.mark.parametrize("prompts", [{"passage": "w1 ", "corpus": "w2 "}, recipes.PROMPTS])
def test_a_recipe_has_the_prompts_that_sentence_transformers_picks(prompts, checkpoint, tmp_path):
    recipes.save_new_layout(checkpoint, tmp_path)
    tiny.edit_json(tmp_path / "config_sentence_transformers.json", prompts=prompts)
    recipe = gj.Backbone.from_pretrained(tmp_path).recipe
    theirs = sentence_transformers.SentenceTransformer(str(tmp_path), device="cpu")
    theirs.tokenizer.pad_token = "<pad>"
    np.testing.assert_array_equal(theirs.encode(TEXT, prompt=recipe.prompts["query"]), theirs.encode_query(TEXT))
    np.testing.assert_array_equal(theirs.encode(TEXT, prompt=recipe.prompts["document"]), theirs.encode_document(TEXT))


@pytest.mark.parametrize("is_xet", [False, True])
def test_weights_in_the_hubs_cache_are_not_read_to_be_hashed(is_xet, checkpoint, tmp_path, monkeypatch):
    weights = (checkpoint / "model.safetensors").read_bytes()
    expected = files_digest([checkpoint / "model.safetensors"])
    blob = tmp_path / "models--a--b/blobs" / hashlib.sha256(weights).hexdigest()
    file = tmp_path / "models--a--b/snapshots/0/model.safetensors"
    for path in (blob, file):
        path.parent.mkdir(parents=True)
    blob.write_bytes(weights)
    file.symlink_to(f"../../blobs/{blob.name}")
    if is_xet:
        place = {"blob_path": str(blob), "cache_dir": tmp_path}
        assert publish_blob_to_shared_store(**place, xet_hash="a" * 64, expected_size=len(weights))
    monkeypatch.delattr(hashlib, "file_digest")
    assert files_digest([file]) == expected


def test_weights_that_changed_since_opening_are_not_read(tmp_path):
    rewritten, changed = (gj.Backbone.from_pretrained(tiny.save_checkpoint(tmp_path)) for _ in range(2))
    assert rewritten.hidden_states([TEXT])[0].shape == (3, 7, 32)
    tiny.save_checkpoint(tmp_path, seed=1)
    with pytest.raises(gj.GlotError, match="changed since it was opened"):
        gj.SentenceEncoder(changed).keep_states([TEXT])


def test_a_pickle_pins_its_backbone(tmp_path):
    encoder = gj.SentenceEncoder(tiny.save_checkpoint(tmp_path / "model"))
    encoder.encode(TEXT)
    pickled = pickle.dumps(encoder)
    tiny.save_checkpoint(tmp_path / "model", seed=1)
    with pytest.raises(gj.GlotError, match="differs in weights"):
        pickle.loads(pickled)
    shutil.rmtree(tmp_path / "model")
    with pytest.raises(gj.GlotError, match=r"backbone= .*--model"):
        pickle.loads(pickled)
