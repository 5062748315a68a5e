"""`audit`, and the model of label noise under it."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import approx_fprime
from scipy.special import log_softmax
from sklearn.metrics import average_precision_score

import glot_jax as gj
from glot_jax.evaluation.alike_classes import alike_classes
from glot_jax.evaluation.label_noise import NoisyLabels
from tests import tiny

_REVIEWS, LABELS = tiny.reviews(200)
# A random backbone needs to hear a word several times.
TEXTS = [f"{text} {label} {label}" for text, label in zip(_REVIEWS, LABELS, strict=True)]
PLANTED = [3, 50, 121, 198]
FAULTY = [LABELS[row + 1] if row in PLANTED else label for row, label in enumerate(LABELS)]


def simulated(transitions, rows=4000, seed=0):
    """True classes, labels that these transitions drew, and each row's exact log-probabilities of the true classes."""
    generator, classes = np.random.default_rng(seed), len(transitions)
    truth = generator.integers(classes, size=rows)
    points = generator.normal(size=(rows, classes)) + 3 * np.eye(classes)[truth]
    given = np.array([generator.choice(classes, p=transitions[own]) for own in truth])
    return truth, given, log_softmax(3 * points, axis=1)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "transitions",
    [np.eye(3), np.full((3, 3), 0.05) + 0.85 * np.eye(3), np.array([[1, 0, 0], [0.3, 0.7, 0], [0.2, 0, 0.8]])],
    ids=["clean", "even", "fallback"],
)
def test_the_posterior_is_that_of_bayes_rule_with_the_true_transitions(transitions, seed):
    truth, given, exact = simulated(transitions, seed=seed)
    expected = np.exp(exact) * transitions.T[given]
    expected /= expected.sum(1, keepdims=True)
    # The evidence is too modest and biased, as that of a classifier of noisy labels is.
    evidence = log_softmax(0.5 * exact + np.array([[0.5, 0, 0]]), axis=1)[None]
    found = NoisyLabels(evidence, given, np.ones(len(given))).true_label_probabilities()
    assert np.abs(found - expected).mean() < 0.015
    assert 1 - found[np.arange(len(given)), given].mean() == approx(np.mean(given != truth), abs=0.015)


def test_the_gradient_is_that_of_the_loss():
    transitions, generator = np.array([[0.8, 0.2], [0.4, 0.6]]), np.random.default_rng(0)
    labels = NoisyLabels(generator.normal(size=(2, 30, 2)), generator.integers(2, size=30), generator.random(30))
    point = generator.normal(size=4)
    expected = approx_fprime(point, lambda own: labels.loss(own, transitions)[0])
    np.testing.assert_allclose(labels.loss(point, transitions)[1], expected, atol=1e-4)


def test_a_class_that_was_split_at_random_seems_to_be_one_unless_its_rows_are_too_few_to_tell():
    truth, _, exact = simulated(np.eye(3), rows=600)
    generator = np.random.default_rng(0)
    targets = np.where((truth == 1) & (generator.random(600) < 0.5), 3, truth)
    outputs = exact[:, [0, 1, 2, 1]] + generator.normal(size=(600, 4))
    assert alike_classes(outputs, targets) == {(1, 3): approx(0.5, abs=0.1)}
    assert alike_classes(outputs[:24], targets[:24]) == alike_classes(exact, truth) == {}


def test_planted_errors_come_first_and_are_counted(backbone):
    found = gj.audit(backbone, TEXTS, FAULTY)
    assert list(found) == ["row", "text", "label", "suggestion", "probability"]
    assert found.probability.is_monotonic_decreasing and sorted(found.row) == list(range(200))
    assert list(zip(found.text, found.label, strict=True)) == [(TEXTS[row], FAULTY[row]) for row in found.row]
    assert dict(zip(found.row[:4], found.suggestion[:4], strict=True)) == {row: LABELS[row] for row in PLANTED}
    nothing_else = {"conflicts": [], "alike_classes": [], "unjudged_labels": []}
    assert found.attrs == {"likely_wrong": approx(4, abs=1), "disputed": 4, **nothing_else}


def test_rows_keep_their_places_beside_unlabelled_ones_copies_and_a_lone_label(backbone):
    numbers = [int(label == "good") for label in FAULTY]
    texts = ["no label", *TEXTS, f" {TEXTS[10].upper()}!", TEXTS[12], "the only one"]
    frame = pd.DataFrame({"text": texts, "label": [None, *numbers, 1 - numbers[10], numbers[12], 7]})
    with pytest.warns(gj.GlotWarning, match="1 of 204 rows"):
        found = gj.audit(backbone, frame)
    assert set(found.row[:5]) == {201, *(row + 1 for row in PLANTED)}
    assert found.attrs["conflicts"] == [[11, 201]] and found.attrs["unjudged_labels"] == [7]
    assert found.row.iloc[-1] == 203 and found.probability.isna().tolist() == [False] * 202 + [True]
    assert {type(label) for label in found.suggestion[:-1]} == {int}


def test_a_missing_tag_and_a_surplus_one_are_found_and_a_lone_one_is_not_judged(backbone):
    texts, tags = tiny.tagged(240)
    texts = [" ".join([text, *own, *own]) for text, own in zip(texts, tags, strict=True)]
    faulty = [{2: ["bad"], 7: ["good"], 8: []}.get(row, own) for row, own in enumerate(tags)]
    faulty[4] = [*tags[4], "lone"]
    frame = pd.DataFrame({"text": texts, "tags": faulty, "answer": ["reject"] + ["accept"] * 239})
    with pytest.warns(gj.GlotWarning, match="1 of 240 rows"):
        found = gj.audit(backbone, frame)
    assert found.attrs["unjudged_labels"] == ["lone"] and found.set_index("row").probability[4] < 0.5
    assert average_precision_score(found.row.isin([2, 7, 8]), found.probability) > 0.8
    assert found.set_index("row").suggestion[[2, 7, 8]].tolist() == [tags[2], tags[7], tags[8]]


def test_labels_that_the_texts_do_not_tell_get_a_warning(backbone):
    with pytest.warns(gj.GlotWarning, match="better than by guessing"):
        gj.audit(backbone, TEXTS, np.random.default_rng(0).permutation(LABELS))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TEXTS,), "no labels to audit"),
        ((TEXTS, LABELS[:5]), "200 texts but 5 labels"),
        ((TEXTS[:2], LABELS[:2]), "too few rows"),
        ((TEXTS, ["good"] * 200), "at least two classes"),
        (([("a", "b"), ("c", "d")], [0.5, 1.5]), "classes or tags"),
    ],
)
def test_rows_that_cannot_be_audited_are_refused(backbone, arguments, message):
    with pytest.raises(gj.GlotError, match=message):
        gj.audit(backbone, *arguments)
