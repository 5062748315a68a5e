"""What a fit says of itself, and what it refuses to do in silence."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_predict

import glot_jax as gj
from glot_jax.saving.report_in_words import is_calibrated
from tests import tiny

TEXTS, LABELS = tiny.reviews(48)
BRIEF = gj.Training(max_epochs=1)


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        (gj.TextClassifier, (TEXTS, LABELS)),
        (gj.TextClassifier, tiny.tagged(48)),
        (gj.TextRegressor, (TEXTS, np.arange(48) % 5)),
        (gj.SentenceEncoder, tiny.scored_pairs(48)),
        (gj.SentenceEncoder, tiny.scored_pairs(48)[:1]),
    ],
    ids=["classes", "tags", "numbers", "similarity", "contrastive"],
)
@pytest.mark.filterwarnings("ignore::glot_jax.GlotWarning")
def test_every_figure_lies_in_an_interval_that_the_card_gives(backbone, kind, rows, tmp_path):
    model = kind(backbone, "mean", training=BRIEF).fit(*rows)
    figures, intervals = model.report_["held_out"], model.report_["intervals"]
    assert list(intervals) == list(figures)
    assert all(low <= figures[name] <= high and low < high for name, (low, high) in intervals.items())
    model.save(tmp_path / "run")
    assert "(95% interval {:.3f} to {:.3f})".format(*list(intervals.values())[1]) in (
        tmp_path / "run/README.md"
    ).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("names", "average"),
    [(("usual", "rare"), "macro"), ((1, 2), "macro"), ((0, 1), "binary"), ((False, True), "binary")],
)
def test_a_rare_class_that_is_missed_is_named_and_shows_in_f1(backbone, names, average):
    texts, labels = tiny.random_texts(60), [names[row < 6] for row in range(60)]
    with pytest.warns(gj.GlotWarning, match=f"seldom finds {names[1]!r} \\(0 of 6 held-out rows\\)"):
        model = gj.TextClassifier(backbone).fit(texts, labels)
    assert model.report_["f1_average"] == average and model.report_["held_out"]["f1"] < 0.5
    assert model.evaluate(texts, labels)["f1"] == pytest.approx(f1_score(labels, model.predict(texts), average=average))


def test_an_unlabelled_row_changes_neither_the_reading_nor_the_answers(sentence_encoder):
    plain = gj.TextClassifier(sentence_encoder).fit(TEXTS, LABELS)
    for classes in (None, ["good", "bad"]):
        model = gj.TextClassifier(sentence_encoder, classes=classes).fit([*TEXTS, "w1 w2"], [*LABELS, None])
        assert model.pipeline_.config == plain.pipeline_.config
        np.testing.assert_allclose(model.predict_proba(TEXTS), plain.predict_proba(TEXTS), atol=0.02)


def test_a_model_with_classes_and_an_ordinary_one_share_an_export(sentence_encoder, tmp_path):
    from glot_jax import runtime

    backbone = gj.Backbone.from_pretrained(sentence_encoder)
    models = {
        "named": gj.TextClassifier(backbone, "mean", classes=["good", "bad"]).fit(TEXTS),
        "plain": gj.TextClassifier(backbone, "mean", training=BRIEF).fit(TEXTS, LABELS),
    }
    gj.export(models, tmp_path / "shipped")
    shipped = runtime.load(tmp_path / "shipped")
    for name, model in models.items():
        np.testing.assert_allclose(shipped.predict_proba(TEXTS, head=name), model.predict_proba(TEXTS), atol=1e-4)


def test_the_saved_centre_does_not_pick_out_the_training_texts(backbone, tmp_path):
    """With fewer candidates than dimensions, least squares on an exact mean finds them all."""
    candidates = tiny.random_texts(24, shortest=5)
    vectors = gj.SentenceEncoder(backbone).encode(candidates).astype(np.float64)

    def found(centre):
        return np.sum(np.argsort(-np.linalg.lstsq(vectors.T, centre)[0])[:8] < 8)

    gj.TextClassifier(backbone).fit(candidates[:8], [0, 1] * 4).save(tmp_path / "run")
    (file,) = (tmp_path / "run").glob("head-*")
    assert found(vectors[:8].mean(0)) == 8 and found(load_file(file)["floor.centre"]) <= 5


def test_texts_that_the_backbone_cannot_read_are_refused(backbone):
    unknown = [f"สินค้าดีมาก w{row % 40} w1" for row in range(48)]
    with pytest.raises(gj.GlotError, match=r"cannot read 100% of the texts.*multilingual"):
        gj.TextClassifier(backbone).fit(unknown, LABELS)
    with pytest.warns(gj.GlotWarning, match="cannot read 25% of the texts"):
        gj.TextClassifier(backbone).fit(unknown[:12] + TEXTS[12:], LABELS)


def test_cross_val_predict_is_told_how_to_give_classes(sentence_encoder):
    with pytest.raises(gj.GlotError, match=r"cross_val_predict .* \{0: 'bad', 1: 'good'"):
        cross_val_predict(
            gj.TextClassifier(sentence_encoder, classes=["good", "bad"]), TEXTS, LABELS, cv=2, method="predict_proba"
        )
    numbered = gj.TextClassifier(sentence_encoder, classes={0: "bad", 1: "good"})
    assert cross_val_predict(numbered, TEXTS, LABELS, cv=2, method="predict_proba").shape == (48, 2)


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({"held_out_rows": 40, "train_rows": 360}, False),
        ({"held_out_rows": 40, "train_rows": 360, "calibration": {"temperature": 1.2}}, True),
        ({"held_out_rows": 10, "train_rows": 90, "calibration": {"temperature": 1.2}}, False),
        (
            {"held_out_rows": 10, "train_rows": 90, "calibration": {"temperature": 1.2}, "floor": {"head_share": 0}},
            True,
        ),
        ({"labels": {"calibrated": False}}, False),
    ],
)
def test_an_older_report_tells_whether_it_was_calibrated(report, expected):
    assert is_calibrated(report) == expected


def test_copies_count_once_in_an_interval_and_towards_calibration(backbone):
    texts, labels = tiny.reviews(6)
    for model in (
        gj.TextClassifier(backbone).fit(texts * 10, labels * 10),
        gj.TextClassifier(backbone).fit(TEXTS[6:], LABELS[6:], validation=(texts * 10, labels * 10)),
    ):
        assert np.ptp(model.report_["intervals"]["accuracy"]) > 0.35 and not model.report_["calibrated"]
    assert np.ptp(gj.evaluate(model, texts * 10, labels * 10).intervals["accuracy"]) > 0.35


def test_one_heavy_row_calibrates_nothing(backbone):
    assert gj.TextClassifier(backbone).fit(TEXTS, LABELS).report_["calibrated"]
    assert not gj.TextClassifier(backbone).fit(TEXTS, LABELS, sample_weight=[1000] + [1] * 47).report_["calibrated"]


def test_no_row_leaves_the_estimate_in_silence(backbone):
    crowded = gj.TextClassifier(backbone).fit([*TEXTS[:40], *["w1 w1"] * 22], [*LABELS[:40], *LABELS[:22]]).report_
    assert crowded["held_out_rows"] == 62 and crowded["held_out"]["accuracy"] <= 51 / 62
    rare = gj.TextClassifier(backbone).fit([*TEXTS, "w1", "w2", "w3", "w4"], [*LABELS, *"abcd"]).report_
    assert rare["untested_classes"] == 4 and rare["intervals"]["f1"][0] < 1 / 3


def test_a_class_of_a_few_rows_that_is_never_the_answer_is_named(backbone):
    with pytest.warns(gj.GlotWarning, match=r"seldom finds 1 \(0 of 3 "):
        gj.TextClassifier(backbone).fit(tiny.random_texts(60), [1] * 3 + [0] * 57)
