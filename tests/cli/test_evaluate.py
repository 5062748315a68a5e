"""`glot evaluate`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from glot_jax.search import estimate
from glot_jax.tasks.classification import Classification
from tests import tiny
from tests.runtime.heads import SHIPPED, with_random_head

TEXTS, LABELS = tiny.reviews(40, seed=1)


@pytest.fixture(autouse=True)
def _few_resamples(monkeypatch):
    monkeypatch.setattr(estimate, "_RESAMPLES", 50)


def save(backbone, classes, folder):
    model = with_random_head(backbone, Classification(classes=np.array(classes)))
    model.save(folder)
    return model


def test_an_export_against_a_saved_model_that_lacks_a_class(glot, backbone):
    pytest.importorskip("onnxruntime", reason="an export needs the extra onnx")
    old = save(backbone, ["Good", "other"], "old")
    rows = pd.DataFrame({"text": TEXTS, "label": LABELS, "Sales channel": ["mail"] * 35 + ["chat"] * 5})
    rows.to_csv("rows.csv", index=False)
    command = ("evaluate", SHIPPED, "rows.csv", "--head", "tone", "--by", "sales channel", "--against", "old")
    result = glot(*command, "--json").json
    assert list(result["metrics"]) == list(result["intervals"]) == ["accuracy", "f1", "mcc"]
    assert result["classes"]["bad"].keys() == {"rows", "precision", "recall", "f1", "intervals"}
    assert (result["slices"]["chat"]["rows"], result["slices"]["chat"]["small"]) == (5, True)
    against = result["against"]
    assert (against["outcome"], against["unknown_labels"]) == ("better", {"bad": 20})
    assert against["old"]["accuracy"] == np.mean(np.char.lower(old.predict(TEXTS)) == LABELS)
    assert all(TEXTS[change["row"] - 2] == change["text"] for change in against["mended"])

    said = glot(*command, "--report", "page.html").out
    assert "so release it" in said and "lacks the label 'bad' (20 times)" in said
    assert against["verdict"] in Path("page.html").read_text(encoding="utf-8")


def test_a_new_label_is_one_class_however_it_is_spelled(glot, backbone):
    save(backbone, ["bad", "good"], "words")
    save(backbone, [0, 1], "numbers")
    pd.DataFrame({"text": TEXTS[:3], "label": ["new", "New ", "GOOD"], "n": ["2", "2.0", "1"]}).to_csv("rows.csv")
    result = glot("evaluate", "words", "rows.csv", "--json").json
    assert result["unknown_labels"] == {"new": 2} and result["classes"]["new"]["precision"] is None
    assert glot("evaluate", "numbers", "rows.csv", "--label-column", "n", "--json").json["unknown_labels"] == {"2": 2}
    assert "line 2: the label 'new' is not among the classes" in glot("evaluate", "numbers", "rows.csv").err
    assert "has no column 'channel'" in glot("evaluate", "words", "rows.csv", "--by", "channel").err


def test_a_users_page_is_not_replaced(glot):
    Path("mine.html").write_text("mine")
    assert "mine.html exists" in glot("evaluate", "run", "rows.csv", "--report", "mine.html").err
    assert "--report must name a .html" in glot("evaluate", "run", "rows.csv", "--report", "rows.csv").err
    assert Path("mine.html").read_text() == "mine"
