"""What `glot predict` and `glot embed` write lines up with what they read, and loses none of it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.tables import reading
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")


@pytest.fixture(autouse=True)
def _saved(glot, classifier):
    classifier.save("run")


@pytest.mark.parametrize(("name", "header"), [("new.csv", "text\n"), ("new.txt", "")])
def test_blank_rows_keep_their_places(glot, classifier, name, header):
    Path(name).write_text(f"{header}w1 good\n\n\nw2 bad\n")
    rows = glot("predict", "run", name, "--json").json["predictions"]
    assert [row["prediction"] for row in rows] == ["good", None, None, "bad"]
    glot("embed", "run", name, "--out", "vectors.npy")
    np.testing.assert_allclose(np.load("vectors.npy")[3], classifier.encode(["w2 bad"])[0], atol=1e-5)


def test_a_workbooks_other_sheets_are_not_deleted(glot):
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"text": ["w1 good"]}).to_excel(book, sheet_name="Rows")
        pd.DataFrame({"note": ["keep"]}).to_excel(book, sheet_name="Notes")
    before = Path("book.xlsx").read_bytes()
    assert "book.xlsx is the input" in glot("predict", "run", "book.xlsx", "--out", "book.xlsx").err
    assert Path("book.xlsx").read_bytes() == before


def test_a_workbook_keeps_control_characters(glot):
    Path("new.csv").write_text("text\nw1\vgood\n")
    glot("predict", "run", "new.csv", "--out", "out.xlsx")
    assert gj.read_examples("out.xlsx", label_column="prediction") == (["w1\vgood"], ["good"])


def test_parquet_takes_a_column_that_starts_empty(glot, monkeypatch):
    monkeypatch.setattr(reading, "_CHUNK_ROWS", 2)
    notes = [None] * 4 + ["late"]
    pd.DataFrame({"text": ["w1"] * 5, "note": notes}).to_json("new.jsonl", orient="records", lines=True)
    assert glot("predict", "run", "new.jsonl", "--out", "new.parquet").status == 0
    assert pd.read_parquet("new.parquet")["note"].fillna("").tolist() == [""] * 4 + ["late"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_excel_can_tell_the_results_encoding(glot, encoding):
    Path("new.csv").write_text("text\ncafé good\n", encoding=encoding)
    glot("predict", "run", "new.csv", "--out", "out.csv", *["--encoding", encoding] * (encoding == "cp1252"))
    assert Path("out.csv").read_bytes().startswith("text,prediction,probability\r\ncafé".encode("utf-8-sig"))


def test_its_own_predictions_can_be_evaluated(glot, backbone):
    texts, labels = tiny.reviews(40)
    signed = [{"good": "+pos", "bad": "-neg"}[label] for label in labels]
    gj.TextClassifier(backbone, "mean", training=gj.Training(max_epochs=1)).fit(texts, signed).save("signed")
    pd.DataFrame({"text": texts}).to_csv("new.csv")
    assert glot("predict", "signed", "new.csv", "--out", "out.csv").status == 0
    assert "'-neg" in Path("out.csv").read_text()
    assert (
        glot("evaluate", "signed", "out.csv", "--label-column", "prediction", "--json").json["metrics"]["accuracy"] == 1
    )
