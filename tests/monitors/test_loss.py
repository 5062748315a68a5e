import jax
import numpy as np
import pytest
from scipy.special import expit, logit, softmax

import glot_jax as gj
from glot_jax.model import as_batch
from glot_jax.monitors.loss import Watch
from glot_jax.tasks.tags import Tags
from glot_jax.tracking import _flat_settings, settings_of
from tests import tiny
from tests.monitors.classifiers import CLASSES, random_monitor, word_prefixes

TAGS = Tags(classes=np.array(["a", "b", "c"]), thresholds=np.full(3, 0.5))


def passages(count, seed):
    """Every other one has the word "bad" somewhere."""
    texts, random = tiny.random_texts(count, shortest=4, longest=8, seed=seed), np.random.default_rng(seed)
    for row in range(0, count, 2):
        words = texts[row].split()
        words.insert(random.integers(len(words) + 1), "bad")
        texts[row] = " ".join(words)
    return texts, [("bad", "fine")[row % 2] for row in range(count)]


@pytest.mark.parametrize(
    ("task", "targets"),
    [(CLASSES, np.array([0, 1])), pytest.param(TAGS, np.array([[1, 0, 1], [0, 1, 0]], bool), marks=pytest.mark.large)],
    ids=["classes", "tags"],
)
def test_the_loss_follows_its_formula(llama, task, targets):
    texts, watched = ["w1 w2 good w3", "w4 bad"], (0, 2)
    monitor = random_monitor(llama, "mean", task=task)
    model = monitor.model_
    batch = as_batch(model.states(monitor.tokenize(texts)))
    found = jax.jit(Watch(task, watched, keeps_peaks=False).losses)(model, batch, targets, jax.random.key(0))

    for text, flags, loss in zip(texts, task.flags(targets), found, strict=True):
        probabilities = monitor.predict_proba(word_prefixes(text))
        whole = probabilities[-1, flags]
        if not task.has_one_label:
            whole = np.where(flags, probabilities[-1], 1 - probabilities[-1])
        log_odds = logit(probabilities[:, watched])
        alarms = expit((softmax(log_odds, axis=0) * log_odds).sum(0))
        of_prefixes = np.where(flags[list(watched)], alarms, 1 - alarms)
        assert loss == pytest.approx(-(np.log(whole).sum() + np.log(of_prefixes).sum()) / 2, rel=1e-4)


def test_a_watched_fit_raises_its_alarm_at_the_word_and_is_saved(llama, tmp_path):
    training = gj.Training(watch=["bad"], held_out=0.1, max_epochs=30, learning_rate=0.02)
    pooler = gj.poolers.RollingMaxConfig(layer=0, window=2, dropout=0.0)
    monitor = gj.TextClassifier(llama, pooler, training=training).fit(*passages(200, seed=0))
    assert monitor.model_.head.floor is None

    texts, _ = passages(10, seed=1)
    curves = monitor.predict_prefixes(texts)
    for text, curve in zip(texts, curves, strict=True):
        assert (curve[:, 0] > 0.5).tolist() == ["bad" in prefix for prefix in word_prefixes(text)]
        assert np.diff(curve[:, 0]).min() > -1e-6
    np.testing.assert_allclose([curve[-1] for curve in curves], monitor.predict_proba(texts), atol=1e-5)

    monitor.save(tmp_path / "monitor")
    loaded = gj.load(tmp_path / "monitor")
    assert loaded.training == training
    np.testing.assert_allclose(np.concatenate(loaded.predict_prefixes(texts)), np.concatenate(curves), atol=1e-6)
    assert "bad" not in dict(_flat_settings(settings_of(monitor))).values()


@pytest.mark.parametrize(("task", "others"), [(CLASSES, [0, -1]), (TAGS, [1, -1])], ids=["classes", "tags"])
def test_no_peak_may_count_against_a_watched_class(task, others):
    weights = {"output.linear.kernel": np.array([[1.0] * 3, [-1.0] * 3]), "output.linear.bias": -np.ones(3)}
    found = Watch(task, (1,), keeps_peaks=True).constrained(weights)
    assert found["output.linear.kernel"].T.tolist() == [others, [1, 0], others]
    assert found["output.linear.bias"] is weights["output.linear.bias"]
    assert Watch(task, (1,), keeps_peaks=False).constrained(weights) is weights


@pytest.mark.large
@pytest.mark.parametrize("adapt", [None, gj.Lora()], ids=["frozen", "lora"])
def test_the_loss_on_prefixes_trains_another_pooler(llama, adapt):
    training = gj.Training(watch=["bad"], held_out=0.1, max_epochs=30, learning_rate=0.02)
    monitor = gj.TextClassifier(llama, "adapool", adapt=adapt, training=training).fit(*passages(400, seed=0))
    texts, labels = passages(20, seed=1)
    assert [curve[:, 0].max() > 0.5 for curve in monitor.predict_prefixes(texts)] == [own == "bad" for own in labels]


def test_watch_chooses_a_pooler_that_can_follow(llama):
    monitor = gj.TextClassifier(llama, training=gj.Training(watch=["bad"])).set_params(pooler__window=5)
    assert monitor.pooler == gj.poolers.RollingMaxConfig(window=5)


@pytest.mark.parametrize(
    ("pooler", "watch", "message"),
    [
        (None, "bad", "watch must be a list"),
        (None, [["bad"]], "watch must be a list"),
        (None, ["worse"], "'worse' is not among the classes"),
        (None, ["bad", "fine"], "names every class"),
        ("fusion", ["bad"], "cannot be updated token by token"),
        ("auto", ["bad"], "cannot be updated token by token"),
        ("cayley", ["bad"], "reads only means"),
    ],
)
def test_a_wrong_setting_is_refused_before_the_backbone_runs(llama, store, pooler, watch, message):
    with pytest.raises(gj.GlotError, match=message):
        gj.TextClassifier(llama, pooler, training=gj.Training(watch=watch)).fit(*passages(20, seed=0))
    assert not any(path.is_file() for path in store.rglob("*"))


def test_only_a_classifier_on_a_decoder_watches(llama, backbone):
    training = gj.Training(watch=["bad"])
    with pytest.raises(gj.GlotError, match=r"watch trains a monitor.*unset it for a TextRegressor"):
        gj.TextRegressor(llama, "auto", training=training).fit(tiny.random_texts(20), range(20))
    with pytest.raises(gj.GlotError, match="unset it for a SpanTagger"):
        gj.SpanTagger(llama, training=training).fit(*tiny.marked(20))
    with pytest.raises(gj.GlotError, match="unset it for a SentenceEncoder"):
        gj.SentenceEncoder(llama, "adapool", training=training).fit(*tiny.scored_pairs(20))
    with pytest.raises(gj.GlotError, match="needs the states of a causal decoder"):
        gj.TextClassifier(backbone, "auto", training=training).fit(*passages(20, seed=0))
    with pytest.raises(gj.GlotError, match="unset watch"):
        gj.compare(llama, *passages(20, seed=0), training=training)


def test_a_class_with_no_rows_is_refused(llama):
    monitor = gj.TextClassifier(llama, classes=["bad", "fine", "good"], training=gj.Training(watch=["bad"]))
    with pytest.raises(gj.GlotError, match="watch needs some rows of every class"):
        monitor.fit(*passages(20, seed=0))
