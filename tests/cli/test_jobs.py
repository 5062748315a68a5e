"""Tags, abstaining, weights, windows and plug-ins on the command line."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glot_jax as gj
from tests import tiny

TEXTS, TAGS = tiny.tagged(120)
BRIEF = ("--out", "run", "--pooler", "mean", "--max-epochs", 2, "--json")


def printed(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


def test_tags_in_a_cell_are_answered_in_a_cell(glot, checkpoint):
    pd.DataFrame({"text": TEXTS, "label": map("; ".join, TAGS)}).to_csv("rows.csv", index=False)
    trained = glot("train", "--model", checkpoint, "--train", "rows.csv", "--objective", "tags", *BRIEF)
    assert trained.json["objective"] == "tags" and "text from 'text', label from 'label'" in trained.err
    model = gj.load("run")
    assert glot("evaluate", "run", "rows.csv", "--json").json["metrics"] == pytest.approx(model.evaluate(TEXTS, TAGS))
    cells = printed(glot("predict", "run", "rows.csv"))["prediction"].fillna("")
    assert [sorted(filter(None, cell.split("; "))) for cell in cells] == model.predict(TEXTS)


@pytest.mark.large
def test_a_comparison_of_tag_columns_with_weights_and_windows(glot, checkpoint):
    flags = {tag: [int(tag in tags) for tags in TAGS] for tag in ("bad", "good")}
    pd.DataFrame({"text": TEXTS, **flags, "trust": [1] * 119 + [0]}).to_csv("rows.csv", index=False)
    more = "--seeds", 1, "--rates", 1, "--weight-column", "trust", "--long-texts", "windows", "--max-length", 6
    result = glot("compare", "--model", checkpoint, "--train", "rows.csv", *BRIEF, *more).json
    assert result["metric"] == "micro_f1" and {row["tag"] for row in result["by_class"]} == {"bad", "good"}
    model, found = gj.load("run"), printed(glot("predict", "run", "rows.csv"))
    np.testing.assert_array_equal(found[["predicted_bad", "predicted_good"]], model.predict(TEXTS))
    assert model.long_texts == "windows"
    found.to_csv("answered.csv")
    assert glot("evaluate", "run", "answered.csv", "--json").json["metrics"] == model.evaluate(TEXTS, TAGS)
    with pytest.raises(gj.GlotError, match="no column for 'bad'"):
        model.evaluate(TEXTS, found[["good"]])
    assert model.predict(found[5:8]).index.tolist() == [5, 6, 7]


@pytest.mark.large
def test_a_comparison_under_a_plugin(glot, llama):
    pd.DataFrame(zip(*tiny.reviews(60), strict=True), columns=["text", "label"]).to_csv("rows.csv")
    more = "--seeds", 1, "--rates", 1, "--plugin", "arach", "--offset", 1, "--pooled", "hubs"
    assert glot("compare", "--model", llama.name, "--train", "rows.csv", *BRIEF, *more).status == 0
    assert gj.load("run").plugin == gj.Arach(1, pooled="hubs")


def test_the_likeliest_labels_and_abstaining(glot, classifier):
    classifier.save("run")
    texts = tiny.random_texts(20)
    Path("new.csv").write_text("\n".join(["text", *texts]))
    probabilities = classifier.predict_proba(texts)
    least = np.median(probabilities.max(1))
    found = printed(glot("predict", "run", "new.csv", "--top", 2, "--abstain", least, "--unfamiliarity"))
    expected = np.where(probabilities.max(1) < least, "", classifier.predict(texts))
    assert found["prediction"].fillna("").tolist() == expected.tolist()
    assert found["prediction_2"].tolist() == classifier.classes_[probabilities.argmin(1)].tolist()
    np.testing.assert_allclose(found[["probability_2", "probability"]], np.sort(probabilities), atol=1e-6)
    np.testing.assert_allclose(found["unfamiliarity"], classifier.unfamiliarity(texts), atol=1e-5)
    found.to_csv("again.csv", index=False)
    assert printed(glot("predict", "run", "again.csv", "--top", 2))["new_prediction_2"].equals(found["prediction_2"])
    assert "--abstain must be from 0 to 1" in glot("predict", "run", "new.csv", "--abstain", 80).err
