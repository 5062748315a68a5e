"""The part of a report that helps to mend the data."""

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

import glot_jax as gj
from tests import tiny

TEXTS, LABELS = tiny.reviews(200)
PLANTED = [3, 50, 121, 198]
FAULTY = [LABELS[row + 1] if row in PLANTED else label for row, label in enumerate(LABELS)]
BRIEF = {"training": gj.Training(max_epochs=2), "poolers": ["mean"], "seeds": 1, "rates": 1}


def test_planted_errors_lead_the_suspects_and_a_rerun_claims_no_time(backbone, tmp_path):
    first = gj.compare(backbone, TEXTS, FAULTY, out=tmp_path / "first", **BRIEF)
    assert {TEXTS[row] for row in PLANTED} <= {row[-1] for row in first.diagnosis.suspects.rows[:8]}
    gj.compare(backbone, TEXTS, FAULTY, out=tmp_path / "again", **BRIEF)
    pages = [(tmp_path / name / "report.html").read_text(encoding="utf-8") for name in ("first", "again")]
    assert ["did not have to run" in page for page in pages] == [False, True]
    assert all(low <= score <= high for score, (low, high) in zip(first.by_layer, first.layer_intervals, strict=True))


def test_precision_and_recall_are_scikit_learns(backbone):
    texts, labels = tiny.random_texts(30), LABELS[:30]
    comparison = gj.compare(backbone, TEXTS, LABELS, evaluation=(texts, labels), **BRIEF)
    expected = np.transpose(precision_recall_fscore_support(labels, comparison.model.predict(texts), average=None))
    found = [row[1:] for row in sorted(comparison.diagnosis.by_class.rows)]
    np.testing.assert_allclose(np.array(found, float), expected, atol=0.0051)
    shares, accuracies = comparison.diagnosis.confidence.accuracy_by_share()
    assert (shares[-1], accuracies[-1]) == pytest.approx((1, comparison.metrics["accuracy"]))
