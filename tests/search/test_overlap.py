"""No figure comes from rows that the model trained on."""

import numpy as np
import pytest

import glot_jax as gj
from glot_jax.search.copies import copy_groups, has_copy_among
from glot_jax.tasks.classification import Classification
from tests import tiny

TEXTS = tiny.random_texts(80, shortest=12, longest=12)
LABELS = np.random.default_rng(0).integers(2, size=80).tolist()
BRIEF = gj.Training(max_epochs=1)


@pytest.mark.parametrize(
    "texts",
    [
        ("the courier 👍", "the courier 👎"),
        ("I teach C++", "I teach C#"),
        ("the total is -20", "the total is +20"),
        ("the total is -20", "the total is 20"),
        ("great service :)", "great service :("),
        ("कम", "काम"),
        ("ดี", "ดู"),
    ],
)
def test_signs_and_vowel_marks_tell_texts_apart(texts):
    assert copy_groups(texts).tolist() == [0, 1]


def test_only_a_rows_own_near_copies_count_and_not_theirs():
    words = ["".join(letters) for letters in np.random.default_rng(0).choice(list("abcdefghij"), (40, 7))]
    chain = [" ".join(words[first : first + 20]) for first in (0, 4, 8, 12)]
    assert has_copy_among(Classification, chain[2:3], chain[1:2])
    assert has_copy_among(Classification, [*chain[1:], chain[0].upper()], chain[:1]).tolist() == [1, 0, 0, 1]


def test_very_short_texts_are_copies_only_of_their_equals():
    assert has_copy_among(Classification, ["a longer text", "北京", "上海"], ["北京", ""]).tolist() == [0, 1, 0]


def test_training_leaves_out_what_the_validation_rows_repeat(backbone):
    validation = [f"{text} w1" for text in TEXTS[:30]], LABELS[:30]
    model = gj.TextClassifier(backbone, "mean", training=BRIEF)
    with pytest.warns(gj.GlotWarning, match="30 of the 80 training rows repeat"):
        found = model.fit(TEXTS, LABELS, validation=validation).predict_proba(TEXTS)
    assert model.report_.items() >= {"shared_rows": 30, "train_rows": 50}.items()
    np.testing.assert_array_equal(found, model.fit(TEXTS[30:], LABELS[30:], validation=validation).predict_proba(TEXTS))


def test_a_comparison_leaves_them_out_too_and_says_so(backbone):
    options = {"poolers": [], "seeds": 1, "rates": 1, "training": BRIEF}
    with pytest.warns(gj.GlotWarning, match="20 of the 80 training rows repeat"):
        found = gj.compare(backbone, TEXTS, LABELS, evaluation=(TEXTS[:20], LABELS[:20]), **options)
    assert (found.shared_rows, found.rows["held_out"]) == (20, 60) and "20 rows that repeat" in str(found)
    assert found.intervals.keys() == found.metrics.keys()


def test_it_is_refused_where_little_would_be_left(backbone):
    with pytest.raises(gj.GlotError, match=r"70 of the 80 training rows .* too few would be left"):
        gj.TextClassifier(backbone).fit(TEXTS, LABELS, validation=(TEXTS[:70], LABELS[:70]))
    with pytest.raises(gj.GlotError, match="every row of 2"):
        gj.TextClassifier(backbone).fit(TEXTS, [2, *LABELS[1:]], validation=(TEXTS[:1], [2]))


def test_a_papers_preset_keeps_its_published_splits(backbone):
    model = gj.TextClassifier(backbone, "mean", training=gj.Training.glot_paper())
    report = model.fit(TEXTS, LABELS, validation=(TEXTS, LABELS)).report_
    assert (report["shared_rows"], report["train_rows"]) == (0, 80)


def test_another_question_about_the_same_passage_is_no_copy():
    passage = " ".join(TEXTS[:12])
    asked = [("who wrote the letter", passage)]
    rows = [("when did the ship leave", passage), ("Who wrote the letter?", passage)]
    assert has_copy_among(Classification, rows, asked).tolist() == [False, True]
