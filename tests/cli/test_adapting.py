"""`--adapt`, `--pooler auto` and `--objective regression`."""

from pathlib import Path

import pandas as pd
import pytest

import glot_jax as gj
from tests import tiny

TEXTS, LABELS = tiny.reviews(100)


@pytest.fixture
def options(glot, checkpoint):
    pd.DataFrame({"text": TEXTS, "label": LABELS}).to_csv("classes.csv", index=False)
    pd.DataFrame({"text": TEXTS, "score": [len(text) / 4 for text in TEXTS]}).to_csv("numbers.csv", index=False)
    return "--model", checkpoint, "--out", "run", "--max-epochs", 2, "--json"


@pytest.mark.large
def test_a_regressor_with_top_blocks(glot, options):
    more = "--objective", "regression", "--adapt", "top:1", "--pooler", "mean", "--eval", "others.csv"
    others = (f"{text},{len(text)}" for text in tiny.random_texts(10, shortest=9, seed=5))
    Path("others.csv").write_text("\n".join(["text,score", *others]))
    metrics = glot("train", *options, "--train", "numbers.csv", *more).json["metrics"]
    assert metrics.keys() == {"pearson", "spearman", "mae"}
    assert glot("evaluate", "run", "others.csv", "--json").json["metrics"] == pytest.approx(metrics)
    predicted = [row["prediction"] for row in glot("predict", "run", "numbers.csv", "--json").json["predictions"]]
    assert predicted == pytest.approx(gj.load("run").predict(TEXTS))


@pytest.mark.large
def test_auto_says_what_it_chose(glot, options):
    result = glot("train", *options, "--train", "classes.csv", "--pooler", "auto").json
    assert result["pooler"]["chosen"] in {"logistic regression", *result["pooler"]["trial_losses"]}
    assert (result["training"]["chosen"], result["training"]["train_rows"]) == (result["pooler"]["chosen"], 100)
    assert (
        "--layer does not apply"
        in glot("train", *options, "--train", "classes.csv", "--pooler", "auto", "--layer", 1).err
    )


@pytest.mark.large
def test_a_comparison_has_rows_for_adaptations_and_for_the_floor(glot, options):
    more = "--objective", "regression", "--poolers", "mean", "--adapt", "top:1", "--seeds", 1, "--rates", 1
    result = glot("compare", *options, "--train", "numbers.csv", *more).json
    assert {entry["pooler"] for entry in result["poolers"]} == {"mean", "top:1"}
    assert result["floor"]["pooler"] == "ridge regression"
    assert gj.load("run").report_["train_rows"] == result["rows"]["train"] + result["rows"]["held_out"]
