"""A user's own plug-in, and heads on the states under a plug-in."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import glot_jax as gj
from tests import oracles, tiny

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


def test_offsets_by_layer_equal_the_literal_implementation(llama):
    model = gj.LanguageModel(llama, ByLayer((1.5, -1.0)))
    expected, _ = oracles.with_extra_tokens(llama.name, TEXT, "arach", [1.5, -1.0])
    np.testing.assert_allclose(model.token_logprobs(TEXT), expected, atol=1e-5)
    alike = (gj.LanguageModel(llama, plugin).generate(TEXT, 6) for plugin in (ByLayer((2.0, 2.0)), gj.Arach(2.0)))
    assert len(set(alike)) == 1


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
    [(ByLayer((1.0, -1.0)), None), (gj.Arach(1, pooled="hubs"), "top:1"), (gj.SinkOffset(1), "lora:2")],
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


def test_the_defaults_are_warned_of_on_a_rotary_model_alone(llama, decoder_of, recwarn):
    gj.LanguageModel(decoder_of("gpt2"), gj.Arach())
    gj.LanguageModel(llama, gj.Arach(-3))
    assert not [warning for warning in recwarn if warning.category is gj.GlotWarning]
    for use in (gj.LanguageModel, lambda *_: gj.SentenceEncoder(llama, plugin=gj.Arach()).encode(TEXT)):
        with pytest.warns(gj.GlotWarning, match="rotary"):
            use(llama, gj.Arach())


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
