"""`predict_prefixes`, beside `predict_proba` on each prefix."""

import numpy as np
import pytest

import glot_jax as gj
from glot_jax import runtime
from glot_jax.poolers import MaxConfig, MeanConfig, RollingMaxConfig
from glot_jax.poolers.base import _CONFIGS
from glot_jax.tasks.classification import Classification
from glot_jax.tasks.tags import Tags
from tests.monitors.classifiers import random_monitor, word_prefixes

TEXTS = ["w1 w2 good w3 w9 w9 w4", "", "w3 bad", "w1 w2 good w3 w9 w9 w4"]
TAGS = Tags(classes=np.array(["a", "b"]), thresholds=np.full(2, 0.5))
large = pytest.mark.large


def assert_equal_to_each_prefix(monitor, texts=TEXTS):
    found = monitor.predict_prefixes(texts)
    assert [len(own) for own in found] == [len(word_prefixes(text)) for text in texts]
    expected = monitor.predict_proba([prefix for text in texts for prefix in word_prefixes(text)])
    assert np.ptp(expected, axis=0).min() > 1e-3
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("pooler", "settings"),
    [
        (RollingMaxConfig(window=3), {}),
        ("adapool", {"share": 0.5, "normalises_floor": True}),
        (MaxConfig(layer=1), {"task": TAGS}),
        pytest.param("weighted", {"share": 0.5}, marks=large),
        ("cls", {}),
        ("mean", {}),
        pytest.param("cls", {"share": 0}, marks=large),
        pytest.param("cls", {"plugin": gj.Arach(-0.5, pooled="hubs")}, marks=large),
        pytest.param("all-layers", {"adapt": gj.Lora()}, marks=large),
        pytest.param("all-layers", {"adapt": gj.TopBlocks(1, layer=1)}, marks=large),
        *(pytest.param(name, {}, marks=large) for name in ("cayley", "fc", "set", "dwatt", "mlp", "best-layer")),
    ],
    ids=str,
)
def test_each_row_is_the_answer_on_that_prefix(llama, pooler, settings):
    assert_equal_to_each_prefix(random_monitor(llama, pooler, **settings))


@large
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "mistral", "gemma2"])
def test_in_other_families(decoder_of, family):
    assert_equal_to_each_prefix(random_monitor(decoder_of(family), "mean"))


def test_the_poolers_that_follow_tokens_are_those_of_the_manual():
    own = {name: kind for name, kind in _CONFIGS.items() if kind.__module__.startswith("glot_jax.")}
    refused = {name for name, kind in own.items() if not kind.follows_tokens and not kind.keeps_tokens}
    assert refused == {"glot", "fusion", "token-cayley", "recipe", "own-head"}


def test_a_subclass_of_a_token_pooler_must_say_that_it_follows_tokens():
    class Other(MeanConfig):
        pass

    assert MeanConfig.follows_tokens and not Other.follows_tokens


def test_a_prompts_tokens_have_their_rows(llama):
    monitor = random_monitor(llama, "mean", prompt="w7 w8 ")
    (found,) = monitor.predict_prefixes(["w1 good"])
    np.testing.assert_allclose(found[2:], monitor.predict_proba(word_prefixes("w1 good")), atol=1e-5)


@pytest.mark.parametrize("long_texts", ["windows", "cut"])
def test_a_text_is_read_past_max_length_without_windows(llama, long_texts):
    short = random_monitor(llama, "mean", max_length=4, long_texts=long_texts)
    expected = random_monitor(llama, "mean").predict_prefixes(TEXTS)
    np.testing.assert_allclose(np.concatenate(short.predict_prefixes(TEXTS)), np.concatenate(expected), atol=1e-6)


def test_stored_states_serve_without_the_weights(llama):
    monitor = random_monitor(llama, "mean")
    monitor.keep_states(TEXTS)
    unloaded = gj.Backbone.from_pretrained(llama.name)
    found = random_monitor(unloaded, "mean").predict_prefixes(TEXTS)
    assert not unloaded.is_loaded
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(monitor.predict_prefixes(TEXTS)), atol=1e-6)
    assert monitor.predict_prefixes([]) == []


@pytest.mark.parametrize(
    ("pooler", "settings", "texts", "message"),
    [
        ("glot", {}, TEXTS, 'glot cannot be updated token by token.*pooler="rolling-max"'),
        ("mean", {"prompt": "{text} w1"}, TEXTS, "adds tokens after each text"),
        ("mean", {"task": Classification(classes=np.arange(2), pairs="joint")}, [("w1", "w2")], "reads pairs"),
        ("mean", {}, ["w1", "w2 " * 96], r"texts\[1\] has 97 tokens, and a monitor reads at most 96"),
        ("mean", {}, "w1 w2", "list"),
    ],
)
def test_what_cannot_be_followed_is_refused(llama, pooler, settings, texts, message):
    with pytest.raises(gj.GlotError, match=message):
        random_monitor(llama, pooler, **settings).predict_prefixes(texts)


@large
def test_rolling_max_is_exported_and_explained(llama, tmp_path):
    monitor = random_monitor(llama)
    monitor.export(tmp_path / "model", texts=TEXTS)
    exported = runtime.load(tmp_path / "model")
    np.testing.assert_allclose(exported.predict_proba(TEXTS), monitor.predict_proba(TEXTS), atol=1e-4)
    assert "good" in str(monitor.explain(TEXTS[0]))


def test_an_encoder_is_refused(backbone):
    with pytest.raises(gj.GlotError, match="needs the states of a causal decoder"):
        random_monitor(backbone, "mean").predict_prefixes(TEXTS)
