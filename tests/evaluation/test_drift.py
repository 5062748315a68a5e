"""`gj.drift`, with each kind of model."""

import json

import numpy as np
import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.evaluation.drift.models import watched
from glot_jax.evaluation.drift.results import Drift, Group
from tests import tiny

TRAINED = tiny.reviews(96)[0]
OLD, USUAL = tiny.reviews(100, seed=1)[0], tiny.reviews(80, seed=2)[0]
STRANGE = tiny.new_topic(30)
QUICK = gj.Training(held_out=0.1, max_epochs=1)


def test_a_classifier_shows_a_new_topic_and_how_its_answers_moved(classifier):
    new = ["", *USUAL, *STRANGE]
    found = gj.drift(classifier, pd.DataFrame({"id": range(100), "text": OLD}), new)
    assert found.changed
    assert (found.old_rows, found.new_rows) == (100, 110)
    assert np.mean([new[row] in STRANGE for row in found.groups[0].rows]) > 0.8
    assert found.notes[0] == "Rows with no text were left out: 1."
    assert found.classes["good"].new == pytest.approx(np.mean(classifier.predict(new[1:]) == "good"))
    assert json.loads(json.dumps(found.as_dict()))["groups"][0]["size"] == found.groups[0].size
    assert str(found).startswith("The texts have changed")


def test_the_training_rows_are_no_change_and_no_measure_of_confidence(classifier):
    found = gj.drift(classifier, TRAINED, USUAL)
    assert (found.changed, found.groups) == (False, [])
    assert found.metrics["confidence"].new == pytest.approx(classifier.predict_proba(USUAL).max(1).mean(), abs=1e-5)
    assert found.metrics["confidence"].p_value is None
    assert "cannot be compared fairly" in str(found)

    found = gj.drift(classifier, TRAINED + OLD, USUAL)
    assert found.metrics["confidence"].p_value is not None
    assert "left out of the confidence" in found.notes[0]


def test_a_model_with_no_floor_is_compared_by_frozen_vectors(backbone):
    training = gj.Training(held_out=0.1, max_epochs=1, floor=False)
    regressor = gj.TextRegressor(backbone, "max", training=training).fit(TRAINED, list(map(len, TRAINED)))
    frozen = gj.SentenceEncoder(backbone, "mean").encode(OLD)
    np.testing.assert_allclose(watched(regressor, None).read(OLD).vectors, frozen, atol=1e-5)
    found = gj.drift(regressor, OLD, USUAL)
    assert found.classes == {}
    assert found.metrics["prediction"].new == pytest.approx(regressor.predict(USUAL).mean(), abs=1e-4)


def test_tags_of_pairs_that_are_read_apart(backbone):
    pairs = list(zip(TRAINED, OLD, strict=False))
    tags = [[word for word in ("good", "w1", "w2") if word in text.split()] for text in TRAINED]
    tagger = gj.TextClassifier(backbone, "mean", pairs="concat", training=QUICK).fit(pairs, tags)
    new = list(zip(USUAL, USUAL[::-1], strict=True))
    found = gj.drift(tagger, pairs, new)
    assert found.classes["good"].new == np.mean(["good" in own for own in tagger.predict(new)])
    assert found.metrics["confidence"].p_value is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (OLD, [*USUAL[:9], " "], "at least 10 texts in each period; the new one has 9"),
        ([], USUAL, "the old one has 0"),
        (["yes"] * 20, ["Yes!"] * 20, "near-copies of 1; check that the right column"),
        (OLD, [*USUAL, None], r"in new_texts, texts\[80\] is None"),
        ("old.csv", USUAL, "in old_texts, texts must be a list"),
        (OLD, [("a", "b")] * 20, "trained on single texts"),
    ],
)
def test_bad_texts_are_refused(classifier, old, new, message):
    with pytest.raises(gj.GlotError, match=message):
        gj.drift(classifier, old, new)


def test_what_is_no_model_is_refused_and_an_estimator_has_no_heads(classifier):
    with pytest.raises(gj.GlotError, match="an export or a backbone; got None"):
        gj.drift(None, OLD, USUAL)
    with pytest.raises(gj.GlotError, match="only for an exported model"):
        gj.drift(classifier, OLD, USUAL, head="topic")


def test_a_backbone_or_a_tagger_compares_the_texts_alone(backbone, checkpoint, tagger):
    for model in (backbone, checkpoint, tagger):
        found = gj.drift(model, OLD, USUAL + STRANGE)
        assert np.mean(np.array(found.groups[0].rows) >= len(USUAL)) > 0.8
        assert found.classes == found.metrics == {}


def test_a_printed_example_cannot_steer_the_terminal():
    group = Group(rows=[0], old_rows=0, words=[], examples=["a\x1b[2J\nb" + "c" * 500], p_value=0.2)
    found = Drift(p_value=0.01, old_rows=9, new_rows=9, groups=[group], repeated=[], classes={}, metrics={}, notes=[])
    heading, example = str(found).splitlines()[-2:]
    assert heading.endswith("so it may be chance")
    assert example.startswith("  - a [2J bccc") and len(example) < 120
