"""Calibrated probabilities, and the score for unfamiliar texts."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from scipy.optimize import nnls
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize

import glot_jax as gj
from glot_jax.evaluation.confidence import Confidence
from glot_jax.saving.training_summary import Familiar
from glot_jax.tasks.calibration import best_temperature
from glot_jax.tasks.classification import Classification
from tests import tiny

TEXTS, LABELS = tiny.reviews(96)
FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_the_temperature_that_made_the_labels_is_found():
    generator = np.random.default_rng(0)
    logits = 6 * generator.normal(size=(4000, 5))
    labels = generator.multinomial(1, softmax(logits / 2.5, axis=1)).astype(bool)
    task = Classification(classes=np.arange(5))
    assert best_temperature(task.losses, logits, labels.argmax(1), np.ones(4000)) == pytest.approx(2.5, 0.05)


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
    accuracies, means = calibration_curve(is_right, claimed, n_bins=10, strategy="uniform")
    expected = np.average(abs(accuracies - means), weights=np.histogram(claimed, 10, (0, 1))[0])
    assert Confidence(claimed, is_right).calibration_error == pytest.approx(expected)


def topical(count, seed, topics=range(20)):
    """Vectors with a cosine of about 0.5 within a topic, far from the origin, and of uneven spread."""
    generator, fixed = np.random.default_rng(seed), np.random.default_rng(100)
    centres, spread = fixed.normal(size=(40, 256)), fixed.uniform(0.5, 2, 256)
    noise = generator.normal(size=(count, 256)) * generator.uniform(0.7, 1.4, (count, 1))
    return 5 + spread * (centres[generator.choice(topics, count)] + noise)


def rows_of(vectors):
    """What format 2 holds."""
    scaler = StandardScaler().fit(vectors)
    return Familiar(scaler.mean_, 1 / scaler.scale_, normalize(scaler.transform(vectors)), np.array(1))


def closeness(familiar, vectors):
    return cosine_similarity((vectors - familiar.mean) * familiar.scale, familiar.units.astype(float)).max(1)


def picked(familiar, trained, others):
    """How many of ten training texts are among the ten candidates closest to what was saved, over every ten."""
    lists = (np.concatenate([trained[first : first + 10], others]) for first in range(0, len(trained) - 9, 10))
    return np.mean([np.sum(np.argsort(-closeness(familiar, candidates))[:10] < 10) for candidates in lists])


def saved_in(folder):
    (file,) = folder.glob("head-*")
    return Familiar.from_arrays(safetensors.numpy.load_file(file))


def test_training_texts_are_not_picked_out_of_a_saved_model(backbone, classifier, tmp_path):
    candidates = [text for text in tiny.reviews(200, seed=1)[0] if text not in TEXTS]
    trained, others = map(gj.SentenceEncoder(backbone).encode, (TEXTS, candidates))
    classifier.save(tmp_path / "run")
    assert picked(rows_of(trained), trained, others) > 9.5
    assert picked(saved_in(tmp_path / "run"), trained, others) <= 3
    np.testing.assert_array_equal(gj.load(tmp_path / "run").unfamiliarity(TEXTS), classifier.unfamiliarity(TEXTS))


@pytest.mark.parametrize("summarise", [Familiar.of_vectors, lambda vectors: rows_of(vectors).summarised()])
def test_a_summary_hides_its_rows_and_still_tells_strangers(summarise):
    trained, usual, strange = topical(200, 0), topical(200, 1), topical(200, 2, range(20, 40))
    summary = summarise(trained)
    assert closeness(summary, trained).max() < 0.9
    assert roc_auc_score(np.arange(400) >= 200, summary.distances(np.concatenate([usual, strange]))) > 0.99
    assert summary.summarised() is summary


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_text_that_is_repeated_gets_no_centre_of_its_own(noise):
    text = topical(1, 1, [30])
    copies = text + noise * np.random.default_rng(0).normal(size=(40, 256))
    summary = Familiar.of_vectors(np.concatenate([topical(200, 0), copies]))
    assert closeness(summary, text) < 0.55  # Three unrelated rows each have 0.58 with their centre.


def test_rows_with_no_topics_keep_no_centres_and_still_tell_strangers():
    """Among unrelated rows, a row stands out by its cosine with any centre that it is part of."""
    trained, usual, strange = np.random.default_rng(0).normal(size=(3, 100, 1024))
    summary = Familiar.of_vectors(trained)
    assert not len(summary.units)
    assert summary.distances(usual).max() < summary.distances(strange + 1).min()


def test_a_centre_is_no_exact_mean_of_its_group():
    rows = topical(100, 0)
    summary = Familiar.of_vectors(rows)
    standardised = (rows - summary.mean) * summary.scale
    assert len(summary.units) > 1
    for centre in summary.units.astype(float):
        assert nnls(standardised.T, centre)[1] > 0.3 * np.linalg.norm(centre)


def test_outliers_are_hidden_in_larger_groups():
    outliers = topical(12, 1, range(20, 40))
    outliers[0] *= 3
    summary = Familiar.of_vectors(np.concatenate([topical(200, 0), outliers]))
    assert closeness(summary, outliers).max() < 0.55


def test_the_mean_less_the_floors_does_not_give_back_a_held_out_row():
    rows = topical(200, 0)

    def recovered(familiar):
        found = 200 * familiar.mean - 199 * rows[:-1].mean(0)
        return np.corrcoef(found, rows[-1])[0, 1]

    assert recovered(rows_of(rows)) > 0.99 and recovered(Familiar.of_vectors(rows)) < 0.3


@pytest.mark.parametrize("rows", [[0], [0] * 50, [0, 1] * 25, [0, 1, 2, 3, 4]], ids=["1", "1×50", "2×25", "5"])
def test_too_few_different_texts_leave_nothing(rows):
    vectors = topical(5, 0)[rows] + 1e-7 * np.random.default_rng(0).normal(size=(len(rows), 256))
    summary = Familiar.of_vectors(vectors)
    assert (summary.units.size, summary.mean.any(), summary.scale.any()) == (0, False, False)
    with pytest.raises(gj.GlotError, match="at least 8 clearly different texts"):
        summary.distances(vectors)


def test_rows_of_format_2_answer_as_they_did_and_are_summarised_when_saved(tmp_path):
    folder, new = FIXTURES / "format-2/kinds/tags", tiny.reviews(5, seed=1)[0]
    model, rows = gj.load(folder, backbone=FIXTURES / "format-1/backbone"), saved_in(folder)
    vectors = gj.SentenceEncoder(model.backbone).encode(new)
    neighbours = NearestNeighbors(n_neighbors=1, metric="cosine").fit(rows.units.astype(float))
    expected = neighbours.kneighbors((vectors - rows.mean) * rows.scale)[0][:, 0]
    np.testing.assert_allclose(model.unfamiliarity(new), expected, atol=5e-4)
    model.save(tmp_path / "again")
    trained = tiny.tagged(48)[0]
    assert model.unfamiliarity(trained).max() < 5e-3
    assert gj.load(tmp_path / "again").unfamiliarity(trained).min() > 0.03


@pytest.mark.parametrize("adapt", [None, "top:1"])
def test_without_a_floor_it_is_measured_on_the_heads_own_vectors(backbone, adapt):
    model = gj.TextClassifier(backbone, "max", adapt=adapt, training=gj.Training(max_epochs=1, floor=False))
    expected = Familiar.of_vectors(model.fit(TEXTS, LABELS).encode(TEXTS)).distances(model.encode(TEXTS))
    expected *= (1 - model.predict_proba(TEXTS).max(1)) ** 0.2
    assert np.median(model.unfamiliarity(TEXTS)) == pytest.approx(np.median(expected), abs=0.05)
    assert model.unfamiliarity(["unknown words alone"]) > np.median(expected)


def test_a_classifiers_doubt_raises_the_score_even_where_its_probability_rounds_to_1():
    summary, vectors = Familiar.of_vectors(topical(200, 0)), topical(4, 1)
    logits = np.array([[0, 0, 0], [3, 1, -2], [0, 60, 0], [0, 90, 0]], np.float32)
    doubts = [2 / 3, 1 - softmax([3, 1, -2])[0], 2 * np.exp(-60), 2 * np.exp(-90)]
    expected = summary.distances(vectors) * np.power(doubts, 0.2)
    np.testing.assert_allclose(summary.with_doubt().scores(vectors, logits), expected, rtol=1e-5)
    np.testing.assert_array_equal(summary.scores(vectors, logits), summary.distances(vectors))
