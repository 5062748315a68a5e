import json
import shutil

import jax
import numpy as np
import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import glot_jax as gj
from glot_jax.backbones.packing import packed_calls
from glot_jax.language.generation import Sampler, prefill, read_token
from glot_jax.language.runner import DecoderRunner
from tests import oracles, tiny

PROMPTS = [*tiny.random_texts(3, shortest=3), ""]


def assert_greedy_matches_transformers(backbone, prompts, new_tokens):
    model, tokenizer = oracles.open_decoder(backbone.name)
    for prompt, text in zip(prompts, gj.LanguageModel(backbone).generate(prompts, new_tokens), strict=True):
        ids = torch.tensor([tokenizer(prompt).input_ids])
        whole = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=new_tokens, do_sample=False)
        assert tokenizer.decode(ids[0], skip_special_tokens=True) + text == tokenizer.decode(
            whole[0], skip_special_tokens=True
        )


def test_greedy_text_matches_transformers(decoder):
    assert_greedy_matches_transformers(decoder, PROMPTS, 20)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "EleutherAI/pythia-70m",
        pytest.param("openai-community/gpt2", marks=pytest.mark.large),
        pytest.param("HuggingFaceTB/SmolLM2-360M", marks=pytest.mark.large),
    ],
)
def test_greedy_text_of_real_checkpoints_matches_transformers(name):
    assert_greedy_matches_transformers(gj.Backbone.from_pretrained(name), ["The river rose, and", "In 1905"], 16)


@pytest.mark.parametrize("plugin", [None, gj.Arach([-2, 1, 0, -0.5]), gj.SinkOffset(-0.5)], ids=repr)
@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
def test_cached_decoding_equals_a_full_pass(decoder_of, family, plugin):
    model = DecoderRunner(decoder_of(family), plugin).causal_lm
    sequences = np.random.default_rng(0).integers(tiny.VOCABULARY, size=(2, 16), dtype=np.int32)
    ((rows, spans),) = packed_calls(list(sequences))
    (states,) = model.decoder.states(rows, [2], model.strategy)
    full = np.stack([model.head(states.reshape(-1, 32)[spans[row]]) for row in range(2)])
    cache, _ = prefill(model, [sequences[0, :0], sequences[1, :7]], capacity=16)

    assert cache[0].keys.shape == (2, model.decoder.config.groups, 16, model.decoder.config.head_size)
    for step in range(9):
        places = np.array([0, 7]) + step
        logits, cache, _ = jax.jit(read_token)(model, cache, sequences[[0, 1], places], places)
        assert tiny.relative_error(logits, full[[0, 1], places]) < 1e-5


@pytest.mark.parametrize(
    ("plugin", "options"), [(None, {}), (gj.Arach(-0.5), {}), (None, {"temperature": 1.0})], ids=repr
)
def test_a_prompts_text_does_not_depend_on_its_batch(llama, plugin, options):
    model = gj.LanguageModel(llama, plugin)
    assert model.generate(PROMPTS, 12, **options) == model.generate(PROMPTS, 12, batch_size=1, **options)


def test_the_seed_decides_the_sample(llama):
    first, again, other = (gj.LanguageModel(llama).generate(["w1"] * 4, 12, temperature=1.0, seed=s) for s in (0, 0, 1))
    assert first == again != other
    assert len(set(first)) > 1


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(0.5, None, None), (None, 3, None), (None, None, 0.7), (2.0, 6, 0.6)]
)
def test_samples_follow_transformers_distribution(temperature, top_k, top_p):
    logits = np.random.default_rng(0).normal(size=12).astype(np.float32)
    expected = torch.tensor(logits)[None]
    for warper, setting in (
        (TemperatureLogitsWarper, temperature),
        (TopKLogitsWarper, top_k),
        (TopPLogitsWarper, top_p),
    ):
        expected = expected if setting is None else warper(setting)(None, expected)
    expected, sampler = expected[0].softmax(0).numpy(), Sampler.checked(temperature, top_k, top_p)
    drawn = jax.jit(jax.vmap(sampler, (None, 0)))(logits, jax.random.split(jax.random.key(0), 20_000))
    shares = np.bincount(drawn, minlength=12) / len(drawn)
    np.testing.assert_allclose(shares, expected, atol=0.015)
    assert not shares[expected == 0].any()


def test_a_text_ends_before_its_first_stop_string(llama):
    model = gj.LanguageModel(llama)
    whole = model.generate("w1", 30, temperature=1.0, seed=3)
    words = whole.split()
    across_tokens = f"{words[3][1:]} {words[4]}"
    stopped = model.generate("w1", 30, temperature=1.0, seed=3, stop=["never said", across_tokens])
    assert stopped == whole[: whole.index(across_tokens)]


def test_a_text_ends_at_any_of_the_models_end_tokens(llama, tmp_path):
    options = {"temperature": 1.0, "seed": 3}
    words = gj.LanguageModel(llama).generate("w1", 30, **options).split()
    folder = shutil.copytree(llama.name, tmp_path / "copy")
    ends = [2, llama.tokenizer.convert_tokens_to_ids(words[4])]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    assert gj.LanguageModel(folder).generate("w1", 30, **options).split() == words[: words.index(words[4])]


def test_a_special_token_can_be_a_stop_string(llama, tmp_path):
    options = {"max_new_tokens": np.int64(30), "temperature": 1.0, "seed": 3}
    words = gj.LanguageModel(llama).generate("w1", **options).split()
    folder, (_, tokenizer) = shutil.copytree(llama.name, tmp_path / "copy"), oracles.open_decoder(llama.name)
    tokenizer.add_special_tokens({"extra_special_tokens": [words[4]]})
    tokenizer.save_pretrained(folder)
    assert gj.LanguageModel(folder).generate("w1", stop=words[4], **options).split() == words[: words.index(words[4])]


def test_nothing_to_generate(llama):
    assert gj.LanguageModel(llama).generate([]) == []
    assert gj.LanguageModel(llama).generate("w1", 0) == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_new_tokens": 94}, r"prompts\[1\] does not fit: its 3 tokens and 94 more exceed the limit of 96"),
        ({"temperature": -1}, "temperature must be at least 0"),
        ({"top_k": 0}, "top_k must be at least 1"),
        ({"top_p": 0}, "top_p must be above 0"),
        ({"stop": ""}, "stop string is empty"),
    ],
)
def test_bad_input_is_named(llama, options, message):
    with pytest.raises(gj.GlotError, match=message):
        gj.LanguageModel(llama).generate(["w1", "w1 w2"], **options)
