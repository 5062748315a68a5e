"""Several tags to a text."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, get_scorer, roc_auc_score
from sklearn.preprocessing import MultiLabelBinarizer

import glot_jax as gj
from glot_jax.baselines import linear_probe
from glot_jax.tasks import calibration
from glot_jax.tasks.tags import Tags
from tests import tiny

TEXTS, TAGS = tiny.tagged(160)
NEW, NEW_TAGS = tiny.tagged(40, seed=1)
BINARIZER = MultiLabelBinarizer().fit(TAGS)
BRIEF = gj.Training(max_epochs=2)


@pytest.fixture(scope="module")
def tagger(backbone):
    return gj.TextClassifier(backbone, "mean", training=BRIEF).fit(TEXTS, TAGS)


def test_tags_are_learned_and_scored_as_by_scikit_learn(tagger):
    predicted = tagger.predict(NEW)
    assert [] in NEW_TAGS and [] in predicted and ["bad", "good"] in predicted
    truth, given = BINARIZER.transform(NEW_TAGS), BINARIZER.transform(predicted)
    expected = {f"{way}_f1": f1_score(truth, given, average=way) for way in ("micro", "macro")}
    assert tagger.evaluate(NEW, NEW_TAGS) == pytest.approx(expected)
    assert tagger.score(NEW, NEW_TAGS) == pytest.approx(expected["micro_f1"]) and expected["micro_f1"] > 0.8
    np.testing.assert_array_equal(tagger.predict_proba(NEW) > tagger.report_["calibration"]["thresholds"], given)


@pytest.mark.parametrize("form", [np.array, list, lambda flags: pd.DataFrame(flags, columns=BINARIZER.classes_)])
def test_a_matrix_gives_the_same_model_and_is_answered_in_kind(backbone, tagger, form, tmp_path):
    given = form(BINARIZER.transform(TAGS).tolist())
    gj.TextClassifier(backbone, "mean", training=BRIEF).fit(TEXTS, given).save(tmp_path / "run")
    predicted = gj.load(tmp_path / "run").predict(NEW)
    np.testing.assert_array_equal(predicted, BINARIZER.transform(tagger.predict(NEW)))
    assert list(getattr(predicted, "columns", [])) == list(getattr(given, "columns", []))


@pytest.mark.parametrize(("pooler", "adapt"), [pytest.param("auto", None, marks=pytest.mark.large), ("mean", "top:1")])
def test_other_heads_take_tags(backbone, pooler, adapt, tmp_path):
    model = gj.TextClassifier(backbone, pooler, adapt=adapt, training=BRIEF)
    model.fit(pd.DataFrame({"text": TEXTS[:80], "labels": TAGS[:80]})).save(tmp_path / "run")
    assert gj.load(tmp_path / "run").predict(NEW) == model.predict(NEW)
    assert model.explain(NEW[0]).prediction == model.predict(NEW[:1])[0]


def test_the_floor_is_scikit_learns_logistic_regression_for_each_tag():
    generator = np.random.default_rng(0)
    vectors = generator.normal(size=(300, 6)).astype(np.float32)
    flags = vectors[:, :3] + generator.normal(size=(300, 3)) > 0.8
    sample = linear_probe.Sample(vectors, flags, np.ones(300), np.arange(300))
    solver = linear_probe._Solver(Tags(classes=np.arange(3), thresholds=None), sample, np.ones(6))
    probe = solver.probe(solver.solve(np.ones(300, bool), 0.1, None, linear_probe._FINE))
    oracle = LogisticRegression(tol=1e-8)
    expected = [oracle.fit(vectors, tag, np.full(300, 0.1)).predict_proba(vectors)[:, 1] for tag in flags.T]
    np.testing.assert_allclose(expit(vectors @ probe[0] + probe[1]).T, expected, atol=2e-3)


def test_no_cut_gives_a_better_f1():
    for seed in range(20):
        generator = np.random.default_rng(seed)
        logits = generator.normal(size=(30, 1)).round(1)
        flags = logits + generator.normal(size=(30, 1)) > 0.5
        best = max(f1_score(flags, logits >= cut) for cut in np.unique(logits))
        assert f1_score(flags, logits > calibration._cuts_for_f1(logits, flags)) == pytest.approx(best)


@pytest.mark.parametrize(
    ("tags", "settings", "cause"),
    [
        ([[]] * 160, {}, "at least one text with a tag"),
        (["good", *TAGS[1:]], {}, r"labels\[0\] is 'good', not a list of tags"),
        (TAGS[1:], {}, "160 texts but 159"),
        (TAGS, {"shots": 3}, "shots"),
    ],
)
def test_mistakes_are_named(backbone, tags, settings, cause):
    with pytest.raises(gj.GlotError, match=cause):
        gj.TextClassifier(backbone, **settings).fit(TEXTS, tags)


def drawn_tags(seed, rows, shift=0.0):
    """Logits that are calibrated but for the shift, and six tags drawn from them."""
    generator = np.random.default_rng(seed)
    logits = generator.normal(-2, 2.5, (rows, 6))
    return logits + shift, generator.random((rows, 6)) < expit(logits)


@pytest.mark.parametrize("rows", [50, 500])
def test_tuned_thresholds_lose_no_exact_matches_to_a_plain_half(rows):
    logits, flags = drawn_tags(99, 20_000)
    cuts = [calibration.best_thresholds(*drawn_tags(seed, rows))[0] for seed in range(20)]
    lost = [((logits > 0) == flags).all(1).mean() - ((logits > own) == flags).all(1).mean() for own in cuts]
    assert np.mean(lost) < 0.003


def test_thresholds_do_move_where_the_rows_show_a_gain():
    logits, flags = drawn_tags(99, 20_000, shift=-3)
    cuts, _ = calibration.best_thresholds(*drawn_tags(0, 500, shift=-3))
    assert f1_score(flags, logits > cuts, average="micro") > f1_score(flags, logits > 0, average="micro") + 0.2


@pytest.mark.parametrize("form", [np.array, lambda flags: pd.DataFrame(flags, columns=BINARIZER.classes_)])
def test_scikit_learns_scorers_read_both_of_exactly_two_tags(backbone, form):
    model = gj.TextClassifier(backbone, "mean", training=BRIEF).fit(TEXTS, form(BINARIZER.transform(TAGS)))
    flags = np.random.default_rng(0).integers(2, size=(40, 2))
    for name, metric in (("average_precision", average_precision_score), ("roc_auc", roc_auc_score)):
        assert get_scorer(name)(model, NEW, flags) == pytest.approx(metric(flags, model.predict_proba(NEW)))
