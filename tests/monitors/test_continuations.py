"""`generate(monitor=)`, beside `predict_proba` on each prefix of what it generated."""

import jax.numpy as jnp
import numpy as np
import pytest

import glot_jax as gj
from glot_jax.poolers import RollingMaxConfig
from glot_jax.tasks.tags import Tags
from tests.monitors.classifiers import random_monitor

# The second is the start token alone, so that the cache and the monitor start empty.
PROMPTS = ["w1 w2 w3 good w4", "", "w5 bad"]
# More than the loop's steps in one call.
NEW_TOKENS = 11
SAMPLING = {"temperature": 2.0, "seed": 1}
TAGS = Tags(classes=np.array(["a", "b"]), thresholds=np.full(2, 0.5))


@pytest.fixture(scope="module")
def monitor(llama):
    return random_monitor(llama, RollingMaxConfig(window=3), share=0.5)


@pytest.fixture(scope="module")
def model(llama):
    return gj.LanguageModel(llama)


@pytest.fixture(scope="module")
def unstopped(model, monitor):
    return model.generate(PROMPTS, NEW_TOKENS, monitor=monitor, **SAMPLING)


def assert_equal_to_each_prefix(monitor, results):
    assert max(len(result.ids) for result in results) == NEW_TOKENS
    for prompt, result in zip(PROMPTS, results, strict=True):
        words = monitor.backbone.tokenizer.convert_ids_to_tokens(result.ids)
        expected = monitor.predict_proba([" ".join([prompt, *words[:count]]) for count in range(len(words) + 1)])
        np.testing.assert_allclose(result.prompt_probabilities, expected[0], atol=1e-5)
        np.testing.assert_allclose(result.probabilities, expected[1:], atol=1e-5)
        assert result.flagged == []


def test_it_gives_each_prefixs_probabilities_and_changes_no_text(model, monitor, unstopped):
    assert_equal_to_each_prefix(monitor, unstopped)
    assert [result.text for result in unstopped] == model.generate(PROMPTS, NEW_TOKENS, **SAMPLING)


@pytest.mark.parametrize(
    ("family", "pooler", "plugin", "settings"),
    [
        ("llama", "weighted", gj.Arach(-0.5, pooled="hubs"), {"task": TAGS}),
        pytest.param("gpt2", "adapool", gj.Arach(-0.5), {"share": 0.5}, marks=pytest.mark.large),
        pytest.param("gemma2", "max", gj.SinkOffset(-0.5), {}, marks=pytest.mark.large),
    ],
    ids=str,
)
def test_under_a_plugin(decoder_of, family, pooler, plugin, settings):
    monitor = random_monitor(decoder_of(family), pooler, plugin=plugin, **settings)
    model = gj.LanguageModel(decoder_of(family), plugin)
    assert_equal_to_each_prefix(monitor, model.generate(PROMPTS, NEW_TOKENS, monitor=monitor, **SAMPLING))


def test_each_row_stops_at_its_own_first_crossing(model, monitor, unstopped):
    curves = [np.vstack([result.prompt_probabilities, result.probabilities]) for result in unstopped]
    lengths = set()
    for column, label in enumerate(monitor.classes_.tolist()):
        values = np.unique(np.concatenate(curves)[:, column])
        for threshold in ((values[1:] + values[:-1]) / 2)[::3]:
            stopped = model.generate(PROMPTS, NEW_TOKENS, monitor=monitor, stop_above={label: threshold}, **SAMPLING)
            for result, whole, curve in zip(stopped, unstopped, curves, strict=True):
                crossings = np.flatnonzero(curve[:, column] > threshold)
                length = min(crossings, default=len(whole.ids))
                assert result.ids == whole.ids[:length] and whole.text.startswith(result.text)
                assert result.flagged == ([label] if len(crossings) else [])
                np.testing.assert_array_equal(result.probabilities, whole.probabilities[:length])
                lengths.add(length)
    assert {0, NEW_TOKENS} < lengths


def test_a_threshold_may_lie_nearer_to_1_than_float32_can_tell(model, llama):
    monitor = random_monitor(llama, RollingMaxConfig(window=3), share=0.5)
    monitor.pipeline_.head.output.linear.bias.set_value(jnp.array([50.0, 0, 0]))
    doubt = 1 - monitor.predict_proba(PROMPTS)[0, 0]
    assert 1e-13 < doubt < 1e-9
    for factor, flagged in [(1.1, ["a"]), (0.9, [])]:
        result = model.generate(PROMPTS, 0, monitor=monitor, stop_above={"a": 1 - factor * doubt}, **SAMPLING)[0]
        assert result.flagged == flagged
        assert 1 - result.prompt_probabilities[0] == pytest.approx(doubt, rel=1e-3, abs=0)


def test_nothing_after_a_stop_string_is_reported(model, monitor, unstopped):
    whole = unstopped[0]
    stop = whole.text.split()[1]
    length = whole.ids.index(model.backbone.tokenizer.convert_tokens_to_ids(stop)) + 1
    curve = np.vstack([whole.prompt_probabilities, whole.probabilities])
    # The loop runs on past the stop string, and there it passes these.
    thresholds = curve[: length + 1].max(0) + 1e-6
    assert (curve[:8] > thresholds[None]).any()
    stop_above = dict(zip(monitor.classes_, thresholds, strict=True))
    result = model.generate(PROMPTS, NEW_TOKENS, monitor=monitor, stop_above=stop_above, stop=stop, **SAMPLING)[0]
    assert (result.text, result.ids, result.flagged) == (whole.text.partition(stop)[0], whole.ids[:length], [])
    np.testing.assert_array_equal(result.probabilities, whole.probabilities[:length])


def test_with_no_new_tokens_it_judges_the_prompt(model, monitor, unstopped):
    result = model.generate(PROMPTS, 0, monitor=monitor, stop_above={"b": 0}, **SAMPLING)[0]
    assert (result.text, result.probabilities.shape, result.flagged) == ("", (0, 3), ["b"])
    np.testing.assert_array_equal(result.prompt_probabilities, unstopped[0].prompt_probabilities)


@pytest.mark.parametrize(
    ("settings", "stop_above", "message"),
    [
        ({"pooler": "glot"}, None, 'glot cannot be updated token by token.*pooler="rolling-max"'),
        ({"plugin": gj.Arach(-0.5)}, None, r"fitted with plugin=Arach\(.*this model has plugin=None"),
        ({"prompt": "w1 "}, None, "puts a prompt before its texts"),
        ({"adapt": gj.TopBlocks(1)}, None, "adapted backbone"),
        ({}, 0.9, r"as in \{'c': 0.9\}"),
        ({}, {"d": 0.9}, "'d' is not among the classes"),
        ({}, {"a": 90}, r"stop_above\['a'\] must be from 0 to 1"),
    ],
)
def test_a_monitor_that_would_misread_is_refused(model, llama, settings, stop_above, message):
    with pytest.raises(gj.GlotError, match=message):
        model.generate("w1", monitor=random_monitor(llama, **settings), stop_above=stop_above)


def test_other_mistakes_are_refused(model, monitor, decoder_of):
    with pytest.raises(gj.GlotError, match="the monitor was fitted on"):
        gj.LanguageModel(decoder_of("gpt2")).generate("w1", monitor=monitor)
    with pytest.raises(gj.GlotError, match="must be a fitted TextClassifier"):
        model.generate("w1", monitor="run")
    with pytest.raises(gj.GlotError, match="stop_above needs a monitor"):
        model.generate("w1", stop_above={"a": 0.5})
