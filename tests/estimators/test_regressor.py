import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import is_regressor
from sklearn.metrics import mean_absolute_error, r2_score

import glot_jax as gj
from tests import tiny

TEXTS, LABELS = tiny.reviews(200)
PRICES = np.where(np.array(LABELS) == "good", 9000.0, 1000.0) + np.arange(200) % 7
BRIEF = gj.Training(max_epochs=3)


def test_it_predicts_in_the_targets_units_and_loads(backbone, tmp_path):
    frame = pd.DataFrame({"text": TEXTS, "label": PRICES})
    model = gj.TextRegressor(backbone, "weighted", training=BRIEF).fit(frame[:150])
    predicted, truth = model.predict(TEXTS[150:]), PRICES[150:]
    expected = {
        "pearson": stats.pearsonr(truth, predicted)[0],
        "spearman": stats.spearmanr(truth, predicted)[0],
        "mae": mean_absolute_error(truth, predicted),
    }
    assert model.evaluate(frame[150:]) == pytest.approx(expected)
    assert is_regressor(model) and model.score(TEXTS[150:], truth) == pytest.approx(r2_score(truth, predicted))
    assert expected["mae"] < 2000 and model.history_[0]["mae"] > 100
    assert str(model.explain(TEXTS[150])).startswith(f"Prediction: {predicted[0]:.4g}")
    model.save(tmp_path / "run")
    np.testing.assert_array_equal(gj.load(tmp_path / "run").predict(TEXTS[150:]), predicted)


def test_pairs_that_are_compared_show_their_likeness(backbone):
    model = gj.TextRegressor(backbone, "mean", pairs="compare", training=BRIEF).fit(*tiny.scored_pairs(200))
    assert model.evaluate(*tiny.scored_pairs(50, seed=1))["pearson"] > 0.7
    with pytest.raises(gj.GlotError, match="regressor is trained on pairs"):
        model.predict(["w1"])


@pytest.mark.parametrize(
    ("numbers", "cause"),
    [
        ([2, 2], "all are 2"),
        ([1, "high"], "not a finite number"),
        ([1, np.nan], "not a finite"),
        ([1], "2 texts but 1"),
    ],
)
def test_bad_numbers_are_refused(backbone, numbers, cause):
    with pytest.raises(gj.GlotError, match=cause):
        gj.TextRegressor(backbone).fit(["w1", "w2"], numbers)
