"""`skip_first_token`, wherever a mean is taken, beside NumPy's means of the backbone's states."""

import json
from dataclasses import fields, replace

import jax
import numpy as np
import pytest
from flax import nnx
from sklearn.base import clone

import glot_jax as gj
from glot_jax import runtime
from glot_jax.poolers import AdaPoolConfig, AllLayersConfig, MeanConfig, WeightedConfig
from glot_jax.poolers.base import _CONFIGS, BackboneFacts, TokenPooler, outermost
from glot_jax.search.splits import split_dataset
from glot_jax.states.corpus import Corpus
from glot_jax.states.given import NoBackbone, open_corpus
from glot_jax.states.store import stored_layers
from glot_jax.tasks.base import Rows, TaskSettings
from glot_jax.tasks.classification import Classification
from glot_jax.training.evaluate import Pass
from glot_jax.training.initialise import Candidate, initialise
from tests import tiny
from tests.monitors.classifiers import random_monitor, word_prefixes

# The empty one has only its start token.
TEXTS = ["w1 w2 good w3 w9", "", "w3 bad"]
LAYERS = AllLayersConfig(standardise=False, skip_first_token=True)
MEAN = MeanConfig(skip_first_token=True)
large = pytest.mark.large


@pytest.fixture(scope="module")
def states(llama):
    """For each text, [layers, tokens, width]."""
    return [np.asarray(own) for own in llama.hidden_states(TEXTS)]


@pytest.fixture(scope="module")
def later_means(states):
    assert [own.shape[1] for own in states] == [6, 1, 3]
    return np.stack([states[0][:, 1:].mean(1), states[1][:, 0], states[2][:, 1:].mean(1)])


def test_every_pooler_that_averages_has_the_setting():
    own = {name: kind for name, kind in _CONFIGS.items() if kind.__module__.startswith("glot_jax.")}
    pooling = {name: kind for name, kind in own.items() if not kind.keeps_tokens and not kind.is_of_checkpoint}
    lacking = {name for name, kind in pooling.items() if "skip_first_token" not in {one.name for one in fields(kind)}}
    assert lacking == {"max", "cls", "rolling-max"}


def test_computed_and_stored_means_leave_it_out_and_share_a_store_with_the_plain_ones(llama, states, later_means):
    plain = gj.SentenceEncoder(llama, replace(LAYERS, skip_first_token=False))
    skipping = gj.SentenceEncoder(llama, LAYERS)
    assert plain.keep_states(TEXTS) == 10
    assert tiny.relative_error(skipping.encode(TEXTS), later_means.reshape(3, -1)) < 1e-5
    assert skipping.keep_states(TEXTS) == 10 and skipping.keep_states(TEXTS) == 0
    assert tiny.relative_error(skipping.encode(TEXTS), later_means.reshape(3, -1)) < 1e-5
    assert tiny.relative_error(plain.encode(TEXTS), [own.mean(1).ravel() for own in states]) < 1e-5
    assert tiny.relative_error(gj.SentenceEncoder(llama, MEAN).encode(TEXTS), later_means[:, -1]) < 1e-5


def test_one_pass_serves_both_kinds_of_mean_and_the_floor(llama, states, later_means):
    configs = [MEAN, LAYERS, AllLayersConfig(skip_first_token=False)]
    readers = [tiny.model_config(pooler).reader(llama) for pooler in configs]
    Corpus(readers[0].with_states_of(readers), TEXTS).store()
    expected = [later_means[:, -1], later_means[:, -1], [own[-1].mean(0) for own in states]]
    for reader, means in zip(readers, expected, strict=True):
        corpus = Corpus(reader, TEXTS)
        assert corpus.is_stored(corpus.entries).all()
        assert tiny.relative_error(corpus.mean_vectors(corpus.entries), means) < 1e-5


def test_your_own_states_follow_it(states, later_means):
    reader = tiny.model_config(LAYERS).reader(NoBackbone.of(gj.States(states)[0]))
    corpus = open_corpus(reader, gj.States(states))
    np.testing.assert_allclose(corpus.stored_states(reader.means_name, corpus.entries), later_means, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["mean", "adapool", *(pytest.param(name, marks=large) for name in ("glot", "fusion", "token-cayley"))]
)
def test_it_has_no_share_in_a_pooler_of_tokens(name):
    config, segments = _CONFIGS[name](skip_first_token=True), np.array([[0, 0, 0, 1, 2, 2, -1]])
    (pooler,) = outermost(TokenPooler, config.build_for(BackboneFacts(4, 1, causal=True), nnx.Rngs(0)))
    rows = np.random.default_rng(0).normal(size=(1, 7, 4 * len(config.reads(1)))).astype(np.float32)
    (weights,) = np.asarray(jax.jit(lambda pooler: pooler.token_weights(rows, segments, 3))(pooler))
    assert (weights > 0).tolist() == [False, True, True, True, False, True, False]
    np.testing.assert_allclose(np.bincount(segments[0, :6], weights[:6]), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("pooler", "settings"),
    [
        (AdaPoolConfig(skip_first_token=True), {"share": 0.5}),
        pytest.param(WeightedConfig(skip_first_token=True), {"share": 0.5}, marks=large),
        pytest.param(MEAN, {}, marks=large),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_monitor_follows_it(llama, pooler, settings):
    monitor = random_monitor(llama, pooler, **settings)
    expected = monitor.predict_proba([prefix for text in TEXTS for prefix in word_prefixes(text)])
    np.testing.assert_allclose(np.concatenate(monitor.predict_prefixes(TEXTS)), expected, atol=1e-5)


def test_the_floor_leaves_it_out_of_its_mean_and_of_its_explanation(llama, later_means):
    classifier = random_monitor(llama, MEAN, share=0.0)
    floor = classifier.pipeline_.head.floor
    expected = np.asarray(floor.baseline(later_means[:, -1] - floor.centre[...][None]))
    np.testing.assert_allclose(classifier.predict_proba(TEXTS), jax.nn.softmax(expected), atol=1e-5)
    contributions = classifier.explain(TEXTS[0]).contributions
    second, first = np.argsort(expected[0])[-2:]
    logits = expected[0] - np.asarray(floor.baseline.linear.bias[...])
    assert contributions[0] == 0 and contributions.sum() == pytest.approx(logits[first] - logits[second], abs=1e-5)


@pytest.mark.parametrize(
    "adapt", [None, pytest.param(gj.Lora(), marks=large), pytest.param(gj.TopBlocks(1), marks=large)], ids=str
)
def test_training_reads_the_same_means(llama, later_means, adapt):
    """An adapter starts as its backbone."""
    config, rows = tiny.model_config(LAYERS, adapt=adapt), Rows(TEXTS, [0, 1, 0])
    task, training = Classification.from_rows(rows, TaskSettings()), gj.Training(held_out=0)
    dataset, _ = split_dataset(config.frozen_reader(llama, 0), task, rows, np.ones(3), None, training, 0)
    dataset.corpus.store()
    model = initialise(Candidate("", config, 0), dataset, dataset.whole, training).model.model()
    assert tiny.relative_error(Pass(dataset, dataset.usable).features(model), later_means.reshape(3, -1)) < 1e-5


@large
def test_it_is_saved_and_exported(llama, tmp_path):
    heads = {"layers": random_monitor(llama, LAYERS, share=0.5), "tokens": random_monitor(llama, MEAN, share=0.5)}
    heads["plain"] = random_monitor(llama, AllLayersConfig(skip_first_token=False))
    gj.export(heads, tmp_path / "export", texts=TEXTS)
    exported = runtime.load(tmp_path / "export")
    for name, classifier in heads.items():
        classifier.save(tmp_path / name)
        expected = classifier.predict_proba(TEXTS)
        np.testing.assert_allclose(gj.load(tmp_path / name, backbone=llama).predict_proba(TEXTS), expected, atol=1e-6)
        np.testing.assert_allclose(exported.predict_proba(TEXTS, head=name), expected, atol=1e-4)


def test_by_default_only_an_encoder_of_a_decoders_lower_layers_leaves_it_out(llama, backbone, tmp_path):
    def skips(model, pooler, **settings):
        return gj.SentenceEncoder(model, pooler, **settings).pipeline_.head.skips_first_token

    assert skips(llama, "all-layers") and skips(llama, MeanConfig(layer=1))
    assert not skips(llama, "mean") and not skips(backbone, "all-layers")
    assert not skips(llama, MeanConfig(layer=1, skip_first_token=False))
    for preset in (gj.Training.glot_paper(), gj.Training.ilse_paper()):
        assert not skips(llama, "all-layers", training=preset) and skips(llama, LAYERS, training=preset)
    config, classes = tiny.model_config("cayley"), Classification(classes=np.array(["a", "b"]))
    assert config.with_first_token_settled(llama, classes, keeps_by_default=False) == config

    gj.SentenceEncoder(llama, "all-layers").save(tmp_path / "model")
    assert gj.load(tmp_path / "model", backbone=llama).pipeline_.head.skips_first_token
    saved = json.loads((tmp_path / "model/model.json").read_bytes())
    del saved["pooler"]["settings"]["skip_first_token"], saved["training"]["keep_first_token"]
    (tmp_path / "model/model.json").write_text(json.dumps(saved))
    older = gj.load(tmp_path / "model", backbone=llama)
    assert not older.pipeline_.head.skips_first_token and not clone(older).pipeline_.head.skips_first_token


@large
def test_a_fit_and_a_comparison_take_that_default(llama):
    pairs, scores = tiny.scored_pairs(60)
    training = gj.Training(max_epochs=1, held_out=0.2, floor=False)
    assert gj.SentenceEncoder(llama, "weighted", training=training).fit(pairs, scores).pipeline_.head.skips_first_token
    gj.compare(llama, pairs, scores, poolers=["weighted"], training=training, rates=1, seeds=1)
    assert {stored.layer for stored in stored_layers()} == {llama.depth, "later-means"}


def test_only_a_flag_will_do(llama):
    config = MeanConfig()
    object.__setattr__(config, "skip_first_token", "no")  # Past the tests' own checks of annotations.
    with pytest.raises(gj.GlotError, match="skip_first_token must be True, False or None; got 'no'"):
        gj.SentenceEncoder(llama, config).encode(TEXTS)
