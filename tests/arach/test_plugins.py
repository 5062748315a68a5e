import json

import jax
import numpy as np
import pytest

import glot_jax as gj
from glot_jax.arach.built_in import named_plugin
from glot_jax.arach.plugins import attention_strategy, describe_plugin
from tests import oracles, tiny

TEXT = tiny.random_texts(1, shortest=20, longest=20)[0]
PLUGINS = [None, gj.Arach(-0.5), gj.SinkOffset(-0.5)]


@pytest.mark.parametrize("plugin", ["arach", "sink"])
def test_scores_and_attention_equal_the_literal_implementation(decoder, plugin):
    logprobs, attention = oracles.with_extra_tokens(decoder.name, TEXT, plugin, -0.7)
    model = gj.LanguageModel(decoder, named_plugin(plugin, -0.7))
    np.testing.assert_allclose(model.token_logprobs(TEXT), logprobs, atol=1e-5)
    assert np.abs(gj.LanguageModel(decoder).token_logprobs(TEXT) - logprobs).max() > 1e-2

    mass, extras = model.attention(TEXT), attention.shape[-1] - len(logprobs) - 1
    assert (mass.hubs is None) == (plugin == "sink")
    for stream, queries in ((mass.tokens, attention[:, :, extras:]), (mass.hubs, attention[:, :, :extras])):
        if stream is not None:
            expected = [part.sum(-1).mean((1, 2)) for part in np.split(queries, [extras, extras + 1], axis=-1)]
            np.testing.assert_allclose([stream.hub, stream.first_token, stream.rest], expected, atol=1e-5)


@pytest.mark.parametrize("plugin", ["arach", "sink"])
def test_a_text_of_several_bands_equals_the_literal_implementation(plugin, tmp_path):
    folder = tiny.save_decoder(tmp_path, "gemma2", max_position_embeddings=700, sliding_window=300)
    (text,) = tiny.random_texts(1, shortest=600, longest=600)
    found = gj.LanguageModel(folder, named_plugin(plugin, 2)).token_logprobs(text)
    np.testing.assert_allclose(found, oracles.with_extra_tokens(folder, text, plugin, 2)[0], atol=1e-5)


@pytest.mark.hub
@pytest.mark.large
def test_gpt2_gives_the_reference_log_probabilities(reference):
    expected = json.loads(reference("arach_gpt2.json").read_bytes())
    backbone = gj.Backbone.from_pretrained(expected["model"])
    for name, plugin in {"plain": None, "arach_offset_0": gj.Arach(0), "arach_offset_-0.5": gj.Arach()}.items():
        found = gj.LanguageModel(backbone, plugin).token_logprobs(expected["text"])
        np.testing.assert_allclose(found, expected[name], atol=1e-3, rtol=0)


@pytest.mark.hub
@pytest.mark.large
def test_a_real_rotary_decoder_equals_the_literal_implementation():
    name = "HuggingFaceTB/SmolLM2-135M"
    text = " ".join(
        f"In {year} the river rose again, and the miller moved his sacks upstairs." for year in range(1901, 1909)
    )
    found = gj.LanguageModel(name, gj.Arach(-0.5)).token_logprobs(text)
    np.testing.assert_allclose(found, oracles.with_extra_tokens(name, text, "arach", -0.5)[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize("plugin", PLUGINS, ids=repr)
@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
def test_a_packed_text_scores_as_it_does_alone(decoder_of, family, plugin):
    model, texts = gj.LanguageModel(decoder_of(family), plugin), tiny.random_texts(12)
    packed = [found.logprob for found in model.likelihood([""] * len(texts), texts)]
    np.testing.assert_allclose(packed, [model.token_logprobs(text).sum() for text in texts], rtol=1e-5)


@pytest.mark.parametrize("plugin", PLUGINS, ids=repr)
def test_a_later_token_never_changes_an_earlier_score(llama, plugin):
    model, words = gj.LanguageModel(llama, plugin), TEXT.split()
    before = model.token_logprobs(TEXT)
    for place in range(len(words)):
        after = model.token_logprobs(" ".join([*words[:place], "good", *words[place + 1 :]]))
        np.testing.assert_array_equal(after[:place], before[:place])
        assert after[place] != before[place]


@pytest.mark.parametrize("kind", [gj.Arach, gj.SinkOffset])
def test_a_new_offset_compiles_nothing(llama, kind, compilations):
    def use(offset):
        model = gj.LanguageModel(llama, kind(offset))
        return model.perplexity(TEXT), model.generate(TEXT, 3)

    first = use(-0.5)
    with compilations() as compiled:
        assert use(2)[0] != first[0]
    assert compiled == []


def test_the_gaussian_hub_has_the_embeddings_mean_and_covariance(llama):
    def hub(seed):
        return attention_strategy(gj.Arach(0, hub="gaussian", seed=seed), llama.frozen_network).hub

    table = np.asarray(llama.frozen_network.embeddings.tokens.embedding[...])
    hubs = np.stack([hub(seed) for seed in range(3000)])
    np.testing.assert_allclose(hubs.mean(0), table.mean(0), atol=0.01)
    assert tiny.relative_error(np.cov(hubs.T), np.cov(table.T)) < 0.15
    np.testing.assert_array_equal(hub(1), hubs[1])


@pytest.mark.parametrize(
    "settings",
    [{"offset": wrong} for wrong in (np.nan, "-1", [], [0, np.inf], [[0, 1], [0]])] + [{"hub": "zero"}, {"seed": -1}],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(gj.GlotError, match=next(iter(settings))):
        gj.Arach(**settings)


@pytest.mark.parametrize("kind", [gj.Arach, gj.SinkOffset])
def test_the_default_offset_is_for_gpt2_alone(kind, llama, decoder_of):
    gpt2 = decoder_of("gpt2")
    assert gj.LanguageModel(gpt2, kind()).perplexity(TEXT) == gj.LanguageModel(gpt2, kind(-0.5)).perplexity(TEXT)
    assert describe_plugin(kind().for_decoder(gpt2.config))[0]["settings"]["offset"] == -0.5
    for use in (
        lambda: gj.LanguageModel(llama, kind()).perplexity(TEXT),
        lambda: gj.SentenceEncoder(llama, plugin=kind()).encode(TEXT),
        lambda: kind().strategy(llama.network),
    ):
        with pytest.raises(gj.GlotError, match=r"needs an offset.*sweep"):
            use()


def test_two_stream_attention_is_attention_under_the_mask_in_value_and_gradient():
    tokens, generator = 7, np.random.default_rng(0)
    inputs = [generator.normal(size=(3, 2 * tokens, heads, 8)).astype(np.float32) for heads in (4, 2, 2)]
    diagonal, causal = np.eye(tokens), np.tri(tokens)
    mask = np.block([[diagonal, causal], [diagonal, causal]]) > 0
    np.testing.assert_array_equal(gj.arach.two_stream_mask(tokens), mask)

    def literal(query, key, value, offset):
        bias = offset * np.tile(np.arange(2 * tokens) < tokens, (1, 1, 2 * tokens, 1))
        return jax.nn.dot_product_attention(query, key, value, bias, mask[None, None])

    @jax.jit
    def value_and_gradients():
        pairs = (jax.vjp(attention, *inputs, -0.5) for attention in (gj.arach.two_stream_attention, literal))
        return [(value, *pull_back(inputs[0])) for value, pull_back in pairs]

    for ours, expected in zip(*value_and_gradients(), strict=True):
        assert tiny.relative_error(ours, expected) < 1e-5


def test_two_stream_attention_holds_no_2t_by_2t_matrix():
    x = np.zeros((2 * 50, 1, 2), np.float32)
    steps = jax.make_jaxpr(gj.arach.two_stream_attention)(x, x, x).eqns
    assert max(result.aval.size for step in steps for result in step.outvars) == 100 * 50
