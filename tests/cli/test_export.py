from pathlib import Path

import numpy as np
import onnx  # noqa: F401
import pandas as pd

import glot_jax as gj
from glot_jax import runtime
from tests import tiny

TEXTS = ["w1 good", "w2 w3 bad"]


def test_export_names_each_model_after_its_folder(glot, backbone):
    encoder = gj.SentenceEncoder(backbone, "mean")
    encoder.save("runs/first")
    Path("new.csv").write_text("\n".join(["text", *TEXTS]))
    report = glot("export", "runs/first/", "second=runs/first", "shipped", "--texts", "new.csv", "--json").json
    assert (report["out"], report["texts"], list(report["moved"])) == ("shipped", 2, ["first", "second"])
    np.testing.assert_allclose(runtime.load("shipped").encode(TEXTS)["second"], encoder.encode(TEXTS), atol=1e-5)

    shown = glot("export", "runs/first", "shipped", "--int8", "--texts", "new.csv").out
    assert "least cosine" in shown and ["texts", "200"] in map(str.split, shown.splitlines())
    model = runtime.load("shipped")
    assert list(model.heads) == ["default"] and model.graph["int8"]
    assert "NAME=DIR" in glot("export", "runs/first", "runs/first", "shipped").err
    assert "--overwrite" in glot("export", "runs/first", "runs").err


def test_a_head_that_cannot_be_opened_is_not_dropped_unasked(glot):
    folder = tiny.save_checkpoint(Path("tuned"), head="AutoModelForQuestionAnswering")
    outcome = glot("export", folder, "shipped")
    assert outcome.status == 1 and "its head (BertForQuestionAnswering) is not supported" in outcome.err
    assert not Path("shipped").exists()
    assert gj.SentenceEncoder(folder, "mean").encode(TEXTS).shape == (2, 32)


def test_a_checkpoints_own_head_predicts_evaluates_and_is_exported(glot):
    folder = tiny.save_checkpoint(Path("tuned"), head="AutoModelForSequenceClassification", id2label={0: "b", 1: "a"})
    classifier = gj.load(folder)
    expected = classifier.predict(TEXTS).tolist()
    pd.DataFrame({"text": TEXTS, "label": expected}).to_csv("rows.csv", index=False)
    assert glot("predict", folder, "rows.csv", "--out", "answers.csv").status == 0
    assert pd.read_csv("answers.csv")["prediction"].tolist() == expected
    assert glot("evaluate", folder, "rows.csv", "--json").json["metrics"]["accuracy"] == 1
    assert "own head is not calibrated" in glot("predict", folder, "rows.csv", "--abstain", 0.5).err
    assert "none for a checkpoint's own head" in glot("predict", folder, "rows.csv", "--unfamiliarity").err
    assert glot("export", folder, "shipped").status == 0
    np.testing.assert_allclose(runtime.load("shipped").predict_proba(TEXTS), classifier.predict_proba(TEXTS), atol=1e-5)
