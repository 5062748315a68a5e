"""Calibrated probabilities, and the score for unfamiliar texts."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import glot_jax as gj
from glot_jax.tasks.diagnosis import Confidence
from glot_jax.tasks.probabilities import best_temperature
from tests import tiny

TEXTS, LABELS = tiny.reviews(96)


def test_the_temperature_that_made_the_labels_is_found():
    generator = np.random.default_rng(0)
    logits = 6 * generator.normal(size=(4000, 5))
    labels = generator.multinomial(1, softmax(logits / 2.5, axis=1)).astype(bool)
    assert best_temperature(logits, lambda scaled: -log_softmax(scaled, 1)[labels].sum()) == pytest.approx(2.5, 0.05)


def test_an_overconfident_head_is_cooled_and_keeps_its_answers(backbone):
    def noisy(count, seed):
        texts, labels = tiny.reviews(count, seed=seed)
        return texts, np.where(np.random.default_rng(seed).random(count) < 0.3, labels[::-1], labels)

    def fitted(calibrate):
        training = gj.Training(max_epochs=30, learning_rate=0.5, metric="accuracy", floor=False, calibrate=calibrate)
        return gj.TextClassifier(backbone, "mean", training=training).fit(*noisy(40, 0), validation=noisy(200, 1))

    texts, labels = noisy(300, 2)
    raw, calibrated = fitted(False).predict_proba(texts), fitted(True).predict_proba(texts)
    np.testing.assert_array_equal(raw.argmax(1), calibrated.argmax(1))
    assert log_loss(labels, calibrated) < 0.8 * log_loss(labels, raw)


def test_the_bins_are_scikit_learns():
    generator = np.random.default_rng(0)
    claimed = generator.random(500)
    is_right = generator.random(500) < claimed**2
    accuracies, means = calibration_curve(is_right, claimed, n_bins=10)
    expected = np.average(abs(accuracies - means), weights=np.histogram(claimed, 10, (0, 1))[0])
    assert Confidence(claimed, is_right).calibration_error == pytest.approx(expected)


def test_unfamiliarity_is_the_distance_to_the_nearest_training_text(backbone, classifier, tmp_path):
    new = [*tiny.reviews(5, seed=1)[0], "unknown words alone", TEXTS[3]]
    known, vectors = map(gj.SentenceEncoder(backbone).encode, (TEXTS, new))
    scaler = StandardScaler().fit(known)
    neighbours = NearestNeighbors(n_neighbors=1, metric="cosine").fit(scaler.transform(known))
    classifier.save(tmp_path / "run")
    found = gj.load(tmp_path / "run").unfamiliarity(new)
    np.testing.assert_allclose(found, neighbours.kneighbors(scaler.transform(vectors))[0][:, 0], atol=5e-3)
    assert found[-1] < 5e-3 < found[:-1].min()


@pytest.mark.parametrize("adapt", [None, "top:1"])
def test_without_a_floor_it_is_measured_on_the_heads_own_vectors(backbone, adapt):
    model = gj.TextClassifier(backbone, "max", adapt=adapt, training=gj.Training(max_epochs=1, floor=False))
    familiar, strange = model.fit(TEXTS, LABELS).unfamiliarity([TEXTS[0], "unknown words alone"])
    assert familiar < 0.01 and strange > 0.1
