"""What scikit-learn's users expect of an estimator, and the mistakes that they make."""

import datasets
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import glot_jax as gj
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

TEXTS, LABELS = tiny.reviews(64)
FRAME = pd.DataFrame({"text": TEXTS, "label": LABELS})


@pytest.fixture
def brief(backbone):
    return lambda **settings: gj.TextClassifier(backbone, "mean", training=gj.Training(max_epochs=2), **settings)


def test_an_encoder_is_a_step_of_a_pipeline(backbone):
    encoder = gj.SentenceEncoder(backbone)
    expected = cross_val_score(LogisticRegression(), encoder.encode(TEXTS), LABELS, cv=2)
    for texts in (TEXTS, FRAME[["text"]]):
        assert cross_val_score(make_pipeline(encoder, LogisticRegression()), texts, LABELS, cv=2) == pytest.approx(
            expected
        )


def test_an_encoder_names_its_columns_and_gives_a_table_on_request(backbone):
    encoder, frame = gj.SentenceEncoder(backbone), FRAME[10:20]
    columns = make_column_transformer((encoder, "text")).set_output(transform="pandas")
    table = columns.fit_transform(frame)
    assert list(table) == [f"sentenceencoder__sentenceencoder{column}" for column in range(32)]
    assert table.index.equals(frame.index) and columns.transform(frame).equals(table)
    np.testing.assert_array_equal(table, encoder.encode(frame["text"]))
    assert encoder.set_output(transform="pandas").transform(TEXTS).shape == (64, 32)
    assert isinstance(encoder.encode(TEXTS), np.ndarray)


def test_single_texts_train_no_encoder(backbone):
    with pytest.warns(gj.GlotWarning, match="nothing was trained"):
        gj.SentenceEncoder(backbone).fit(TEXTS, LABELS)
    with pytest.raises(gj.GlotError, match="take a TextClassifier"):
        gj.SentenceEncoder(backbone, "glot").fit_transform(TEXTS, LABELS)


@pytest.mark.parametrize("floor", [True, False])
def test_weights_set_the_odds_where_the_texts_say_nothing(backbone, floor):
    texts = [text for text in tiny.random_texts(40, shortest=4) for _ in range(2)]
    training = gj.Training(max_epochs=60, learning_rate=0.02, floor=floor, calibrate=False, held_out=0.1 * floor)
    model = gj.TextClassifier(backbone, "mean", training=training).fit(texts, [0, 1] * 40, sample_weight=[1, 4] * 40)
    assert model.predict_proba(texts)[:, 1].mean() == pytest.approx(0.8, abs=0.05)


def test_a_row_of_weight_zero_is_left_out(brief):
    weighted = brief().fit([*TEXTS, "w1 good"], [*LABELS, "other"], sample_weight=[1] * 64 + [0])
    np.testing.assert_array_equal(weighted.predict_proba(TEXTS), brief().fit(TEXTS, LABELS).predict_proba(TEXTS))


@pytest.mark.parametrize("weights", [[1] * 63, [-1] * 64, [0] * 64, [np.nan] * 64, ["a"] * 64])
def test_impossible_weights_are_refused(brief, weights):
    with pytest.raises(gj.GlotError, match="weight"):
        brief().fit(TEXTS, LABELS, sample_weight=weights)


def test_no_seed_draws_one_and_saves_it(brief, tmp_path):
    first, second = (brief(random_state=None).fit(TEXTS, LABELS) for _ in range(2))
    first.save(tmp_path / "run")
    assert first.history_ != second.history_ and first.random_state is None
    assert gj.load(tmp_path / "run").fit(TEXTS, LABELS).history_ == first.history_


def test_validation_is_a_share_or_a_table(brief):
    assert brief().fit(TEXTS, LABELS, validation=0.25).report_["held_out_rows"] == 16
    expected = brief().fit(TEXTS[20:], LABELS[20:], validation=(TEXTS[:20], LABELS[:20])).history_
    for table in (FRAME[:20], datasets.Dataset.from_pandas(FRAME[:20])):
        assert brief().fit(FRAME[20:], validation=table).history_ == expected


def test_a_table_is_read_by_its_names(brief):
    model = brief().fit(FRAME, FRAME.label)
    expected = brief().fit(TEXTS, LABELS).predict_proba(TEXTS)
    for table in (FRAME, FRAME.assign(id=range(64)), datasets.Dataset.from_pandas(FRAME), pd.DataFrame({"x": TEXTS})):
        np.testing.assert_array_equal(model.predict_proba(table), expected)


def test_any_other_frame_of_two_columns_is_pairs_unless_it_holds_the_labels(brief):
    pairs = pd.DataFrame({"title": TEXTS[::-1], "body": TEXTS})
    expected = brief().fit(pairs.to_numpy().tolist(), LABELS).history_
    assert brief().fit(pairs, LABELS).history_ == expected
    for texts in (pairs.assign(title=LABELS), list(zip(TEXTS, LABELS, strict=True))):
        with pytest.raises(gj.GlotError, match="label"):
            brief().fit(texts, LABELS)


def test_a_frame_never_loses_a_text_with_no_word(brief):
    with pytest.raises(gj.GlotError, match=r"texts\[0\]\[0\]"):
        brief().fit(pd.DataFrame({"title": [None, *TEXTS[1:]], "text": TEXTS}), LABELS)
    with pytest.raises(gj.GlotError, match="may be pairs"):
        brief().fit(pd.DataFrame({"tweet": TEXTS, "target": TEXTS[::-1]}), LABELS)


def test_an_encoder_forgets_a_score_of_weight_zero_and_validates_on_a_frame(backbone):
    pairs, scores = tiny.scored_pairs(40)
    encoder = gj.SentenceEncoder(backbone, training=gj.Training(max_epochs=1, floor=False))
    expected = encoder.fit(pairs, scores).history_
    assert encoder.fit([*pairs, pairs[0]], [*scores, 1000], sample_weight=[1] * 40 + [0]).history_ == expected
    frame = pd.DataFrame(pairs, columns=["query", "answer"])
    assert encoder.fit(frame, validation=frame[:10]).report_["held_out_rows"] == 10


def test_labels_that_differ_invisibly_are_refused(brief):
    with pytest.raises(gj.GlotError, match="differ only invisibly"):
        brief().fit(TEXTS, ["bad", "bad\u200b"] * 32)


def test_swapped_arguments_are_refused(brief):
    with pytest.raises(gj.GlotError, match="swapped"):
        brief().fit(LABELS, TEXTS)


def test_a_run_that_diverged_is_refused(backbone):
    with pytest.raises(gj.GlotError, match=r"try a lower learning rate than 1e\+03"):
        training = gj.Training(max_epochs=2, learning_rate=1e3, floor=False)
        gj.TextClassifier(backbone, "mlp", training=training).fit(TEXTS, LABELS)


def test_only_the_start_of_a_very_long_text_is_tokenized(backbone):
    (start,) = tiny.random_texts(1, shortest=200, longest=200)
    expected = backbone.token_sequences([start], 96).sequences
    found = backbone.token_sequences([start + " w1" * 3_000_000], 96)
    np.testing.assert_array_equal(found.sequences, expected)
    assert found.cut == backbone.token_sequences(["w" * 9_000_000], 96).cut == 1
