"""A user's own plug-in, and heads on the states under a plug-in."""

import json
import pickle
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from sklearn.base import clone

import glot_jax as gj
from glot_jax.arach.plugins import describe_plugin, restore_plugin, with_settings
from tests import oracles, tiny

pytestmark = pytest.mark.usefixtures("two_folds")

TEXTS, LABELS = tiny.reviews(40)
(TEXT,) = tiny.random_texts(1, shortest=20, longest=20)


class Hubs(NamedTuple):
    hub: jnp.ndarray
    offsets: jnp.ndarray

    def streams(self, embeddings, positions):
        hubs = jnp.broadcast_to(self.hub, embeddings.shape)
        return jnp.stack([embeddings, hubs]), jnp.stack([positions + 1, 0 * positions])

    def extra_key(self, block, keys, values):
        return gj.arach.ExtraKey(keys[1], values[1], self.offsets[block])


@dataclass(frozen=True)
class ByLayer(gj.arach.Plugin):
    offsets: tuple[float, ...]

    def strategy(self, decoder):
        return Hubs(decoder.embeddings.tokens.embedding[...].mean(0), jnp.array(self.offsets))


@dataclass
class Learned(gj.arach.Plugin):
    shape: tuple[int, ...] = (2,)
    offset: float = -1.0

    def __post_init__(self):
        self.offsets = nnx.Param(jnp.full(self.shape, self.offset, jnp.float32))
        self.hub_map = nnx.Linear(32, 32, use_bias=False, rngs=nnx.Rngs(0))
        self.hub_map.kernel[...] = jnp.eye(32)

    def strategy(self, decoder):
        return Hubs(self.hub_map(decoder.embeddings.tokens.embedding[...].mean(0)), self.offsets[...])


def trained(*offsets):
    plugin = Learned()
    plugin.offsets[...] = jnp.array(offsets, jnp.float32)
    return plugin


def test_offsets_by_layer_equal_the_literal_implementation(llama):
    model = gj.LanguageModel(llama, ByLayer((1.5, -1.0)))
    expected, _ = oracles.with_extra_tokens(llama.name, TEXT, "arach", [1.5, -1.0])
    np.testing.assert_allclose(model.token_logprobs(TEXT), expected, atol=1e-5)
    alike = (gj.LanguageModel(llama, plugin).generate(TEXT, 6) for plugin in (ByLayer((2.0, 2.0)), gj.Arach(2.0)))
    assert len(set(alike)) == 1


def test_offsets_by_head_equal_the_literal_implementation(llama):
    offsets = [[1.5, -1.0, 0.0, -2.0], [-1.0, 2.0, 0.5, 0.0]]
    for plugin, name, by_block in (
        (gj.Arach(offsets[0]), "arach", offsets[:1] * 2),
        (gj.Arach(jnp.array(offsets)), "arach", offsets),
        (ByLayer(tuple(map(tuple, offsets))), "arach", offsets),
        (gj.SinkOffset(offsets), "sink", offsets),
    ):
        expected, _ = oracles.with_extra_tokens(llama.name, TEXT, name, by_block)
        np.testing.assert_allclose(gj.LanguageModel(llama, plugin).token_logprobs(TEXT), expected, atol=1e-5)
    for wrong in (gj.Arach([0, 1]), gj.SinkOffset(offsets * 2), ByLayer(((0, 1), (0, 1)))):
        with pytest.raises(gj.GlotError, match=r"one for each of .* 4 heads"):
            gj.LanguageModel(llama, wrong).token_logprobs(TEXT)


@pytest.mark.parametrize("pooled", ["tokens", "hubs"])
def test_an_encoder_pools_the_literal_implementations_stream(decoder_of, pooled):
    frozen = decoder_of("gpt2")
    hubs, tokens = np.split(oracles.states_with_hubs(frozen.name, TEXT, -0.7), 2)
    found = gj.SentenceEncoder(frozen, "cls", plugin=gj.Arach(-0.7, pooled=pooled)).encode(TEXT)
    assert tiny.relative_error(found, (hubs if pooled == "hubs" else tokens)[-1]) < 1e-5


def test_each_plugin_has_its_own_stored_states(llama):
    plugins = [None, gj.Arach(1), gj.Arach(2), gj.Arach(1, pooled="hubs"), gj.SinkOffset(1), ByLayer((1.0, 2.0))]
    encoders = [gj.SentenceEncoder(llama, plugin=plugin) for plugin in plugins]
    assert [encoder.keep_states([TEXT]) for encoder in encoders * 2] == [21] * 6 + [0] * 6


@pytest.mark.parametrize(
    ("plugin", "adapt"),
    [
        (ByLayer((1.0, -1.0)), None),
        (gj.Arach(np.array([1, 0, -1, 2]), pooled="hubs"), "top:1"),
        pytest.param(gj.SinkOffset(1), "lora:2", marks=pytest.mark.large),
    ],
)
def test_what_trained_under_a_plugin_is_what_predicts_and_loads(llama, plugin, adapt, tmp_path):
    training, (texts, labels) = gj.Training(max_epochs=2, floor=False, calibrate=False), tiny.reviews(8, seed=1)
    model = gj.TextClassifier(llama, "adapool", adapt=adapt, training=training, plugin=plugin)
    model.fit(TEXTS, LABELS, validation=(texts, labels)).save(tmp_path / "run")
    loaded = gj.load(tmp_path / "run")
    true_class = loaded.predict_proba(texts)[np.arange(8), np.searchsorted(model.classes_, labels)]
    assert -np.log(true_class).mean() == pytest.approx(model.history_[model.report_["best_epoch"] - 1]["loss"], 1e-2)
    assert loaded.plugin == plugin


def test_an_encoder_backbone_takes_no_plugin(backbone):
    with pytest.raises(gj.GlotError, match="decoder"):
        gj.TextClassifier(backbone, plugin=gj.Arach()).fit(TEXTS, LABELS)


def test_a_strategy_that_is_no_pytree_is_refused(llama):
    class Broken(gj.arach.Plugin):
        def strategy(self, decoder):
            return object()

    with pytest.raises(gj.GlotError, match="must be a pytree"):
        gj.LanguageModel(llama, Broken()).perplexity(TEXT)


def test_the_network_under_a_strategy_gives_the_states_that_an_estimator_pools(llama, backbone):
    texts, plugin = tiny.random_texts(3), gj.Arach(-1)
    rows, network = llama.tokenize(texts), llama.network
    states = jax.jit(lambda network, strategy: network(rows, strategy=strategy))(network, plugin.strategy(network))
    means = [states[rows.segments == text].mean(0) for text in range(len(texts))]
    assert tiny.relative_error(means, gj.SentenceEncoder(llama, plugin=plugin).encode(texts)) < 1e-5
    assert tiny.relative_error(states, network(rows)) > 1e-3
    with pytest.raises(gj.GlotError, match="strategy must be what"):
        network(rows, strategy=plugin)
    with pytest.raises(gj.GlotError, match="is an encoder"):
        backbone.network(backbone.tokenize(texts), strategy=plugin.strategy(network))


def test_the_gradient_by_a_plugins_parameters_is_the_slope_of_the_literal_implementation(llama):
    def literal(offsets):
        return oracles.states_with_hubs(llama.name, TEXT, offsets.tolist())[-1, 0]

    def last_state(plugin, network):
        return network(llama.tokenize([TEXT]), strategy=plugin.strategy(network))[0, 20, 0]

    found = nnx.jit(nnx.grad(last_state))(Learned(), llama.network)
    slopes = [(literal(-1 + step) - literal(-1 - step)) / 0.1 for step in 0.05 * np.eye(2)]
    assert tiny.relative_error(found.offsets[...], slopes) < 1e-2
    assert np.any(found.hub_map.kernel[...])


def test_a_language_model_follows_its_plugin_as_it_is_trained(llama):
    model = gj.LanguageModel(llama, plugin := Learned())
    for offsets in ([-1.0, -1.0], [1.5, -1.0]):
        plugin.offsets[...] = jnp.array(offsets)
        expected, _ = oracles.with_extra_tokens(llama.name, TEXT, "arach", offsets)
        np.testing.assert_allclose(model.token_logprobs(TEXT), expected, atol=1e-5)


def test_the_values_of_the_parameters_tell_plugins_and_their_stored_states_apart(llama):
    plugins = [trained(1, 2), trained(1, 2), trained(1, 3)]
    assert [gj.SentenceEncoder(llama, plugin=plugin).keep_states([TEXT]) for plugin in plugins] == [21, 0, 21]
    assert len(set(plugins)) == len(set(map(repr, plugins))) == 2
    assert clone(gj.TextClassifier(llama, plugin=plugins[0])).plugin == pickle.loads(pickle.dumps(plugins[1]))


def test_a_models_copy_is_left_alone_by_later_training(llama):
    kept = (plugin := trained(1, 2)).for_decoder(llama.config)
    plugin.offsets[...] += 1
    assert kept == trained(1, 2) != plugin


def test_a_plugin_comes_back_from_its_saved_form():
    description, arrays = describe_plugin(trained(1, 2))
    assert arrays.keys() == {"plugin.offsets", "plugin.hub_map.kernel"}
    restored = restore_plugin(json.loads(json.dumps(description)), arrays | {"top.kernel": np.zeros(3)})
    assert restored == trained(1, 2)
    assert isinstance(restored.offsets, nnx.Param)
    with pytest.raises(gj.GlotError, match=r"plugin\.offsets does not fit"):
        restore_plugin(description, arrays | {"plugin.offsets": np.zeros(3)})
    of_format_2 = {"name": "arach", "settings": {"offset": -0.5, "hub": "mean", "seed": 0, "pooled": "hubs"}}
    assert restore_plugin(of_format_2, {}) == gj.Arach(-0.5, pooled="hubs")


def test_new_settings_never_discard_trained_parameters(llama):
    assert gj.TextClassifier(llama, plugin=gj.Arach()).set_params(plugin__offset=2).plugin == gj.Arach(2)
    assert with_settings(Learned(), {"offset": 2}).offsets[...].tolist() == [2, 2]
    with pytest.raises(gj.GlotError, match="discard the trained parameters"):
        gj.LanguageModel(llama, trained(1, 2)).sweep(TEXT)


@pytest.mark.parametrize("offsets", [[1.0, 2.0], nnx.Param(np.ones(2))], ids=["list", "parameter"])
def test_an_estimator_refuses_a_field_that_is_no_plain_setting(llama, offsets):
    with pytest.raises(gj.GlotError, match="fields are plain settings"):
        gj.TextClassifier(llama, plugin=ByLayer(offsets)).fit(TEXTS, LABELS)


def test_a_trained_plugin_serves_the_estimators_and_is_saved_as_it_was_fitted(llama, tmp_path):
    plugin, brief = trained(1.5, -1), gj.Training(max_epochs=2, floor=False)
    encoder = gj.SentenceEncoder(llama, "cls", plugin=plugin)
    encoder.encode(TEXT)
    model = gj.TextClassifier(llama, "adapool", training=brief, plugin=plugin).fit(TEXTS, LABELS)
    expected, explained = model.predict_proba(TEXTS), str(model.explain(TEXT))
    gj.compare(llama, TEXTS, LABELS, poolers=[], training=brief, seeds=1, plugin=plugin).save(tmp_path / "best")
    assert gj.load(tmp_path / "best").plugin == plugin

    plugin.offsets[...] = jnp.array([2.0, 3.0])
    assert tiny.relative_error(encoder.encode(TEXT), oracles.states_with_hubs(llama.name, TEXT, [2, 3])[-1]) < 1e-5
    model.save(tmp_path / "run")
    loaded = gj.load(tmp_path / "run")
    assert loaded.plugin == trained(1.5, -1)
    np.testing.assert_allclose(loaded.predict_proba(TEXTS), expected, atol=1e-6)
    assert str(loaded.explain(TEXT)) == explained
    with pytest.raises(gj.GlotError, match="discard the trained parameters"):
        loaded.set_params(plugin__offset=1)
