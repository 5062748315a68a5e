"""The floor under a head, and `pooler="auto"`."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils import compute_sample_weight

import glot_jax as gj
from glot_jax.baselines import linear_probe as probes
from glot_jax.tasks.classification import Classification
from tests import tiny

TEXTS = tiny.random_texts(40, seed=2)
# At this rate a head learns nothing.
STILL = gj.Training(max_epochs=1, learning_rate=1e-9, calibrate=False, held_out=0.1)


def mean_vectors(backbone, texts):
    return np.array([states[-1].mean(0) for states in backbone.hidden_states(texts)])


def hidden_keywords(count, seed=0):
    """One decisive word among so many that the mean drowns it."""
    labels = [("good", "bad")[row % 2] for row in range(count)]
    noise = tiny.random_texts(count, shortest=25, longest=25, seed=seed)
    return [f"{text} {label}" for text, label in zip(noise, labels, strict=True)], labels


@pytest.fixture
def one_penalty(monkeypatch):
    monkeypatch.setattr(probes, "_INVERSE_PENALTIES", [0.1])
    monkeypatch.setattr(probes, "_RIDGE_PENALTIES", [10.0])
    monkeypatch.setattr(probes, "_scalings", lambda features: (np.ones(features.shape[1], np.float32),))


@pytest.mark.parametrize(("pooler", "classes", "weight"), [("glot", 2, None), ("cayley", 3, "balanced")])
def test_a_head_that_learns_nothing_leaves_logistic_regression_on_all_rows(
    backbone, one_penalty, pooler, classes, weight
):
    texts, labels = tiny.random_texts(70), np.minimum(np.arange(70) % 4, classes - 1)
    model = gj.TextClassifier(backbone, pooler, training=STILL, class_weight=weight).fit(texts, labels)
    oracle = LogisticRegression(tol=1e-8).fit(
        mean_vectors(backbone, texts), labels, 0.1 * compute_sample_weight(weight, labels)
    )
    assert model.report_["floor"]["head_share"] == 0
    np.testing.assert_allclose(
        model.predict_proba(TEXTS), oracle.predict_proba(mean_vectors(backbone, TEXTS)), atol=2e-3
    )
    np.testing.assert_allclose(
        softmax(model.model_(model.tokenize(TEXTS)), axis=1), model.predict_proba(TEXTS), atol=1e-5
    )


def test_a_regressors_floor_is_ridge_regression_and_never_sees_validation_rows(backbone, one_penalty):
    texts = tiny.random_texts(60)
    numbers = 1e9 + mean_vectors(backbone, texts)[:, 0].astype(np.float64)
    model = gj.TextRegressor(backbone, "max", training=STILL)
    model.fit(texts[:50], numbers[:50], validation=(texts[50:], numbers[50:]))
    oracle = Ridge(10.0).fit(mean_vectors(backbone, texts[:50]).astype(np.float64), numbers[:50])
    np.testing.assert_allclose(model.predict(TEXTS), oracle.predict(mean_vectors(backbone, TEXTS)), atol=1e-4, rtol=0)


def test_an_encoder_that_gains_nothing_keeps_the_untrained_vectors(backbone):
    pairs = [(text, text) for text in tiny.random_texts(60, shortest=5)]
    with pytest.warns(gj.GlotWarning, match="untrained vectors"):
        encoder = gj.SentenceEncoder(backbone, gj.poolers.CayleyConfig(hidden_width=8), training=STILL).fit(pairs)
    assert tiny.relative_error(encoder.encode(TEXTS), mean_vectors(backbone, TEXTS)) < 1e-5


def test_a_head_that_is_clearly_better_gets_its_share(backbone):
    model = gj.TextClassifier(
        backbone, "adapool", training=gj.Training(max_epochs=20, learning_rate=0.01, held_out=0.3)
    )
    floor = model.fit(*hidden_keywords(300)).report_["floor"]
    assert floor["head_share"] >= 0.5 and floor["blend"]["accuracy"] > floor["baseline"]["accuracy"]
    assert model.score(*hidden_keywords(100, seed=1)) > 0.95


def test_rows_that_a_head_has_learned_by_heart_earn_it_no_share(backbone):
    texts, numbers = tiny.random_texts(20), np.random.default_rng(0).normal(size=20)
    model = gj.TextRegressor(
        backbone, "mean", training=gj.Training(learning_rate=0.05, max_epochs=200, held_out=0.1)
    ).fit(texts, numbers)
    assert model.report_["held_out_rows"] == 0
    assert model.history_[-1]["train_loss"] < 0.1
    assert model.report_["floor"]["head_share"] == 0


def test_a_sample_for_the_probe_keeps_a_class_of_one_row(backbone, monkeypatch):
    monkeypatch.setattr("glot_jax.baselines.baseline._MOST_FEATURES", 20 * backbone.width)
    sizes = []
    fit = probes.LogisticProbes.fit
    monkeypatch.setattr(probes.LogisticProbes, "fit", lambda own, is_in: sizes.append(len(is_in)) or fit(own, is_in))
    texts, labels = tiny.reviews(200)
    model = gj.TextClassifier(backbone, "mean", training=STILL).fit([*texts, "w1 w1 w1"], [*labels, "rare"])
    assert max(sizes) <= 20 + 3 and model.predict_proba(TEXTS).shape == (40, 3)


def test_a_head_is_not_trained_on_against_a_perfect_floor(backbone):
    model = gj.TextClassifier(backbone, gj.poolers.AdaPoolConfig(layer=0)).fit(*tiny.reviews(200), validation=0.1)
    assert model.report_["floor"]["baseline"]["accuracy"] == 1
    assert (model.report_["epochs"], model.report_["stopped"]) == (1, "behind its floor")


@pytest.mark.parametrize("held_out", [0, 0.2])
def test_a_diverged_run_falls_back_on_its_floor_or_is_refused(backbone, held_out):
    texts, numbers = tiny.random_texts(60), np.arange(60.0)
    training = gj.Training(max_epochs=1, learning_rate=100.0, held_out=held_out, floor=True)
    assert gj.TextRegressor(backbone, "max", training=training).fit(texts, numbers).report_["floor"]["head_share"] == 0
    guessing = r"1\.23" if held_out else "1"
    with pytest.raises(gj.GlotError, match=f"where guessing has {guessing}; try a lower learning rate"):
        gj.TextRegressor(backbone, "max", training=training).set_params(training__floor=False).fit(texts, numbers)


def test_floor_means_what_it_says(backbone, monkeypatch):
    with pytest.raises(gj.GlotError, match="adapted model cannot be blended with a baseline"):
        gj.TextClassifier(backbone, adapt="lora", training=gj.Training(floor=True)).fit(*tiny.reviews(20))
    model = gj.TextClassifier(backbone, "auto", training=gj.Training(max_epochs=1, floor=False))
    monkeypatch.setattr("glot_jax.fitting.fit._AUTO_POOLERS", [gj.poolers.MaxConfig()])
    assert "floor" not in model.fit(*tiny.reviews(40)).report_


def test_the_callback_is_told_which_candidate_it_hears_of(backbone):
    seen = []
    gj.TextClassifier(backbone, "best-layer", training=STILL).fit(*tiny.reviews(40), callback=seen.append)
    assert [epoch["candidate"] for epoch in seen] == [f"best-layer, layer {layer}" for layer in range(3)]


def test_the_papers_presets_have_no_floor():
    assert not gj.Training.glot_paper().floor and not gj.Training.ilse_paper().floor


@pytest.mark.parametrize(("signal", "is_confident"), [(0.0, False), (5.0, True)])
def test_the_penalty_follows_the_evidence_even_where_every_row_is_repeated(signal, is_confident):
    generator, labels = np.random.default_rng(0), np.arange(40) % 2
    features = generator.normal(size=(40, 60)).astype(np.float32) + np.float32(signal) * labels[:, None].astype("f")
    twice = np.tile(np.arange(40), 2)
    sample = probes.Sample(features[twice], labels[twice], np.ones(80), groups=twice)
    folds = [twice % 5 == fold for fold in range(5)]
    probe = probes.LogisticProbes(Classification(classes=np.arange(2)), sample, folds).fit(np.ones(80, bool))
    assert (softmax(features @ probe.kernel + probe.bias, axis=1).max(1).mean() > 0.9) == is_confident


def test_one_row_of_each_class_is_enough(backbone):
    model = gj.TextClassifier(backbone, "auto").fit(["w1 w2", "w3", "w4 w5"], ["a", "b", "c"])
    assert model.predict(["w1 w2", "w3", "w4 w5"]).tolist() == ["a", "b", "c"]
    assert model.report_["auto"] == {"chosen": "logistic regression", "trial_losses": {}, "label_names": False}


@pytest.mark.large
def test_auto_finds_a_head_of_tokens_where_one_is_needed_and_refits_it(backbone, tmp_path):
    model = gj.TextClassifier(backbone, "auto", training=gj.Training(max_epochs=12, learning_rate=0.01, held_out=0.3))
    report = model.fit(*hidden_keywords(300)).report_
    losses = report["auto"]["trial_losses"]
    assert report["auto"]["chosen"] in losses.keys() - {"cayley"} and report["train_rows"] == 300
    model.save(tmp_path / "run")
    assert gj.load(tmp_path / "run").score(*hidden_keywords(100, seed=1)) > 0.95


@pytest.mark.parametrize(("names", "used"), [(("w1", "w2"), True), (("w2", "w1"), False)])
def test_auto_adds_the_labels_names_only_where_they_describe_the_texts(sentence_encoder, names, used):
    texts = [f"{word} {noise}" for noise in tiny.random_texts(12, longest=1) for word in ("w1", "w2")]
    model = gj.TextClassifier(sentence_encoder, "auto").fit(texts, names * 12)
    assert model.report_["auto"]["label_names"] == used


def test_an_outlier_among_the_held_out_rows_is_no_divergence(backbone):
    texts, numbers = tiny.random_texts(40), np.arange(40) % 2
    model = gj.TextRegressor(backbone, "mean", training=gj.Training(max_epochs=1, floor=False))
    model.fit(texts, numbers, validation=(TEXTS[:10], [*numbers[:9], 100]))
    assert model.report_["held_out"]["loss"] > 1000
