"""The commands read sheets as they are shown, and write ones that people can work in."""

import io
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.cli import main
from tests import tiny

TEXTS, LABELS = tiny.reviews(40)


@pytest.fixture
def saved(glot, classifier):
    classifier.save("run")


@pytest.fixture
def train(glot, sentence_encoder):
    return lambda *more: glot("train", "--model", sentence_encoder, "--out", "run", "--json", "--train", *more)


def test_ids_keep_their_zeros_and_rows_without_a_text_get_no_answer(glot, saved):
    book = openpyxl.Workbook()
    for row in [["id", "text"], [42, "w1 good"], [917, "#NAME?"], [5, None], [6, " \u200b"]]:
        book.active.append(row)
    for cell in book.active["A"]:
        cell.number_format = "000000"
    book.save("new.xlsx")

    err = glot("predict", "run", "new.xlsx", "--out", "out.csv").err
    assert "got no prediction: 3, first at new.xlsx, row 3" in err
    glot("predict", "run", "new.xlsx", "--out", "out.xlsx")
    for rows in (pd.read_csv("out.csv", dtype=str), pd.read_excel("out.xlsx", dtype=str)):
        assert rows["id"].tolist() == ["000042", "000917", "000005", "000006"]
        assert rows["prediction"].fillna("").tolist() == ["good", "", "", ""]
        assert rows["probability"].notna().tolist() == [True, False, False, False]
    assert "a formula's error" in glot("embed", "run", "new.xlsx", "--out", "out.npy").err


def test_printed_lines_end_once_on_windows(saved, monkeypatch):
    Path("new.csv").write_bytes(b'text\n"w1\ngood"\n')
    monkeypatch.setattr(sys, "stdout", windows := io.TextIOWrapper(io.BytesIO(), newline="\r\n"))
    with pytest.raises(SystemExit):
        main(["predict", "run", "new.csv"])
    windows.flush()
    assert windows.buffer.getvalue().startswith(b'text,prediction,probability\r\n"w1\ngood",good,')


@pytest.mark.parametrize("contents", ["text\nw1\nw2\n", "text,label\nw1,\nw2,\n"])
def test_a_pile_without_labels_is_pointed_to_classes(train, contents):
    Path("pile.csv").write_text(contents)
    for refused in (train("pile.csv"), train("pile.csv", "--train", "pile.csv")):
        assert refused.status == 1 and "--classes" in refused.err and "--label-column" not in refused.err


def test_a_pile_in_another_encoding_with_a_column_that_holds_no_labels(glot, train):
    pile = pd.DataFrame({"text": TEXTS, "category": ["café", "web form"] * 20})
    pile.to_csv("pile.csv", index=False, encoding="cp1252")
    Path("classes.txt").write_text("café: good\nthé: bad\n", encoding="utf-8")
    given = ["pile.csv", "--encoding", "cp1252"]
    ignoring = ["--ignore-column", "category"]

    assert train(*given, "--classes", "classes.txt").err.split()[-2:] == ignoring
    assert "no file has such a column" in train(*given, "--classes", "classes.txt", "--ignore-column", "kind").err
    assert train(*given, "--classes", "classes.txt", *ignoring).json["labels"]["labelled_rows"] == 0
    assert gj.load("run").classes_.tolist() == ["café", "thé"]
    assert glot("suggest", "run", *given).err.split()[-2:] == ignoring
    assert glot("suggest", "run", *given, *ignoring, "--rows", 3, "--json").json["rows"] == 3


def test_the_workbook_of_suggest_is_a_form_that_is_read_back(glot, train):
    pd.DataFrame({"text": [*TEXTS[:5], "w1 " * 40, ""], "id": range(7)}).to_csv("pile.csv", index=False)
    classes = ["--classes", "01: good,02: bad"]
    train("pile.csv", *classes)
    assert glot("suggest", "run", "pile.csv", "--out", "sheet.xlsx", "--json").json["of_rows"] == 6

    book = openpyxl.load_workbook("sheet.xlsx")
    page = book.active
    (rule,) = page.data_validations.dataValidation
    title, cell_range = rule.formula1.split("!")
    assert (rule.type, str(rule.sqref)) == ("list", f"B2:B{page.max_row}")
    assert [cell.value for (cell,) in book[title][cell_range]] == ["01", "02"]
    assert (page.freeze_panes, page["B2"].number_format, page["A2"].alignment.wrap_text) == ("A2", "@", True)
    assert page.column_dimensions["A"].width == 80
    assert all(page.column_dimensions[cell.column_letter].width > len(cell.value) for cell in page[1])

    page["B2"], page["B3"] = 1, "02"
    book.save("sheet.xlsx")
    assert train("pile.csv", "--train", "sheet.xlsx", *classes).json["labels"]["labelled_rows"] == 2


@pytest.mark.parametrize("command", [["train"], ["compare", "--seeds", 1, "--rates", 1]])
def test_a_model_remembers_the_columns_that_it_joined(glot, checkpoint, command):
    rows = pd.DataFrame({"title": "w3", "text": TEXTS, "label": LABELS})
    rows.to_csv("rows.csv", index=False)
    options = ["--model", checkpoint, "--train", "rows.csv", "--out", "run", "--pooler", "mean", "--max-epochs", 1]
    assert glot(*command, *options, "--text-column", "title,text").status == 0
    assert Path("run/report.html").exists() == (command[0] == "compare")
    model, joined = gj.load("run"), [f"w3\n{text}" for text in TEXTS]
    model.save("run")

    def probabilities(*more):
        return [row["probability"] for row in glot("predict", "run", *more, "--json").json["predictions"]]

    np.testing.assert_allclose(probabilities("rows.csv"), model.predict_proba(joined).max(1), rtol=1e-5)
    alone = probabilities("rows.csv", "--text-column", "text")
    np.testing.assert_allclose(alone, model.predict_proba(TEXTS).max(1), rtol=1e-5)
    assert "text from 'title,text'" in glot("evaluate", "run", "rows.csv").err
    assert "text from 'title,text'" in glot("embed", "run", "rows.csv", "--out", "out.npy").err

    pd.DataFrame({"title": ["w4"], "text": ["w5"]}).to_csv("pile.csv", index=False)
    (suggestion,) = glot("suggest", "run", "pile.csv", "--json").json["suggestions"]
    assert suggestion["text"] == "w4\nw5"
    rows.drop(columns="title").to_csv("half.csv", index=False)
    assert "no column 'title', and the model was trained on title,text" in glot("predict", "run", "half.csv").err
    Path("lines.txt").write_text("w1 good\n")
    assert len(probabilities("lines.txt")) == 1
