"""`glot audit`, and how its sheet is read back."""

import re
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.cli.inputs import read_inputs
from glot_jax.cli.sheets.writing import write_delimited
from glot_jax.tables.sheet import Columns
from tests import tiny
from tests.evaluation.test_audit import FAULTY, LABELS, PLANTED, TEXTS

HEADER = "row,text,label,correction,suggestion,probability\n"


@pytest.fixture
def rows_to_train(checkpoint, glot):
    def read(*files, **columns):
        rows = read_inputs((list(files), None, None), None, None, Columns(**columns), (str(checkpoint), None))
        return list(zip(*rows.train, strict=True))

    return read


def test_the_sheet_keeps_the_other_columns_and_a_correction_wins_in_training(glot, checkpoint, rows_to_train):
    ids = [f"{row:04}" for row in range(201)]
    tickets = {"id": ids, "body": [*TEXTS, TEXTS[0]], "team": [*FAULTY, "bad"], "probability": "=1+1"}
    pd.DataFrame(tickets).to_csv("tickets.csv", index=False)
    named = ("--text-column", "body", "--label-column", "team")
    result = glot("audit", "--model", checkpoint, "--train", "tickets.csv", "--out", "sheet.csv", *named, "--json").json
    assert (result["rows"], result["suspects"]) == (201, 5)
    assert result["conflicts"] == [["tickets.csv, line 2", "tickets.csv, line 202"]]

    sheet = pd.read_csv("sheet.csv", dtype=str)
    assert set(sheet.id[:5]) == {ids[row] for row in [*PLANTED, 200]}
    assert (sheet.row.astype(int) == sheet.id.astype(int) + 2).all() and sheet.correction.isna().all()
    assert set(sheet.source_probability) == {"'=1+1"}
    assert set(sheet.id[sheet.equal_texts_have == "good / bad"]) == {"0000", "0200"}

    sheet.loc[:4, "correction"] = sheet.suggestion[:5]
    sheet.to_csv("sheet.csv", index=False)
    mended = list(zip([*TEXTS, TEXTS[0]], [*LABELS, "good"], strict=True))
    assert rows_to_train("tickets.csv", "sheet.csv", text="body", label="team") == mended
    assert rows_to_train("sheet.csv", "tickets.csv", text="body", label="team") == mended
    assert sorted(rows_to_train("sheet.csv")) == sorted(zip(*gj.read_examples("sheet.csv"), strict=True))
    assert sorted(rows_to_train("sheet.csv")) == sorted(mended)

    again = glot("audit", "--model", checkpoint, "--train", "tickets.csv", "--out", "sheet.csv", *named)
    assert again.status == 1 and "--overwrite" in again.err
    files = ("--train", "tickets.csv", "--train", "sheet.csv", *named)
    trained = glot("train", "--model", checkpoint, *files, "--out", "run", "--pooler", "mean", "--max-epochs", 1)
    assert "corrections read: 5" in trained.err and "201 labelled rows" in trained.out
    assert "About 0 of the 201" in glot("audit", "--model", checkpoint, "--train", "sheet.csv", "--out", "2.csv").out
    assert list(pd.read_csv("2.csv"))[6:] == ["id", "source_probability"]


def test_a_workbook_offers_the_classes_and_is_read_back(glot, checkpoint, rows_to_train):
    numbers = [int(label == "good") for label in FAULTY]
    pd.DataFrame({"text": TEXTS, "label": numbers}).to_json("rows.jsonl", orient="records", lines=True)
    assert glot("audit", "--model", checkpoint, "--train", "rows.jsonl", "--out", "sheet.xlsx").status == 0
    workbook = openpyxl.load_workbook("sheet.xlsx")
    page = workbook.worksheets[0]
    assert (page["D1"].value, str(page.data_validations.dataValidation[0].sqref)) == ("correction", "D2:D201")
    for row in range(2, 6):
        page[f"D{row}"] = str(page[f"E{row}"].value)
    workbook.save("sheet.xlsx")
    mended = [(text, int(label == "good")) for text, label in zip(TEXTS, LABELS, strict=True)]
    assert rows_to_train("rows.jsonl", "sheet.xlsx") == mended
    assert sorted(rows_to_train("sheet.xlsx")) == sorted(mended)


def test_a_sheet_of_tags_is_read_back_alone(glot, checkpoint, rows_to_train):
    texts, tags = tiny.tagged(80)
    pd.DataFrame({"text": texts, "tags": list(map(";".join, tags))}).to_csv("rows.csv", index=False)
    assert glot("audit", "--model", checkpoint, "--train", "rows.csv", "--out", "sheet.csv").status == 0
    sheet = pd.read_csv("sheet.csv", dtype={"correction": object}).sort_values("row", ignore_index=True)
    sheet.loc[:1, "correction"] = ["bad; good", "[]"]
    sheet.to_csv("sheet.csv", index=False)
    assert [own for _, own in rows_to_train("sheet.csv")] == [["bad", "good"], [], *tags[2:]]
    with pytest.raises(gj.GlotError, match="give it to --train alone"):
        rows_to_train("rows.csv", "sheet.csv")


def test_part_of_a_sheet_corrects_only_its_own_rows_and_a_later_sheet_corrects_an_earlier(rows_to_train):
    Path("rows.csv").write_text("text,label\nsame,a\nsame,b\nsame,b\ntwo  spaces,a\nother,b\n")
    Path("first.csv").write_text(HEADER + "3,same,b,A ,a,0.9\n5,two spaces,a,b,b,0.8\n2,same,a,,b,0.1\n")
    Path("second.csv").write_text("text,label,correction,suggestion,row\ntwo spaces,b,a,a,5\nsame,a,,b,2\n")
    assert [label for _, label in rows_to_train("rows.csv", "first.csv")] == list("aabbb")
    assert [label for _, label in rows_to_train("rows.csv", "first.csv", "second.csv")] == list("aabab")


def test_a_correction_that_may_be_a_slip_or_that_corrects_nothing_is_named(rows_to_train):
    Path("rows.csv").write_text("text,label\none,a\ntwo,b\n")
    Path("slip.csv").write_text(HEADER + "2,one,a,bb,b,0.9\n3,two,b,,a,0.1\n")
    with pytest.warns(gj.GlotWarning, match=r"slip.csv, line 2: .* no row of it had: \['bb'\]"):
        assert rows_to_train("slip.csv") == [("one", "bb"), ("two", "b")]
    Path("edited.csv").write_text(HEADER + "2,won,a,b,b,0.9\n3,two,b,,a,0.1\n")
    with pytest.warns(gj.GlotWarning) as caught:
        rows_to_train("rows.csv", "edited.csv")
    assert re.search("match no row .* edited.csv, line 2", str(caught[0].message))
    Path("longer.csv").write_text(HEADER + "2,one,a,,b,0.9\n3,deleted,b,,a,0.1\n")
    with pytest.warns(gj.GlotWarning, match="1 rows .* are in no other file, and are added.* longer.csv, line 3"):
        assert rows_to_train("rows.csv", "longer.csv")[2:] == [("deleted", "b")]


@pytest.mark.parametrize("header", ["text,label,correction", "Text,Label,Correction,Row,Suggestion"])
def test_corrections_that_are_not_read_since_the_columns_were_changed_are_named(rows_to_train, header):
    Path("sheet.csv").write_text(f"{header}\none,a,b\ntwo,b,\n")
    with pytest.warns(gj.GlotWarning, match="are not read; if this is a sheet of glot audit"):
        assert rows_to_train("sheet.csv") == [("one", "a"), ("two", "b")]


@pytest.mark.parametrize(
    ("labels", "correction", "meant"),
    [
        (["01", "02"], 2, "02"),
        ([0, 1], 1.0, 1),
        ([0, 1], "1", 1),
        ([["a"], ["Food, drink"]], "food, drink", ["Food, drink"]),
        ([["a"], ["Food, drink"]], "Food, drink; a", ["Food, drink", "a"]),
        ([[7], [8, 9]], "8, 9", [8, 9]),
    ],
)
def test_a_correction_is_the_label_that_it_spells(labels, correction, meant):
    columns = {"row": [2, 3], "text": ["one", "two"], "label": labels, "suggestion": labels[::-1]}
    # The audited file's own columns are no pair.
    sheet = pd.DataFrame(columns).assign(correction=pd.Series([correction], dtype=object), premise="p", hypothesis="h")
    assert repr(gj.read_examples(sheet)) == repr((["one", "two"], [meant, labels[1]]))


def test_tags_can_be_read_in_any_script_and_a_new_one_is_named(rows_to_train):
    rows = [{"row": 2, "text": "one", "label": ["退款", "😀"], "correction": None, "suggestion": []}]
    rows.append({"row": 3, "text": "two", "label": [], "correction": "退欵；😀", "suggestion": ["退款"]})
    with Path("sheet.csv").open("w", encoding="utf-8", newline="") as stream:
        write_delimited(stream, ",", list(rows[0]), [rows], marked=True)
    assert pd.read_csv("sheet.csv").label[0] == '["退款", "😀"]'
    with pytest.warns(gj.GlotWarning, match=r"line 3: .* no row of it had: \['退欵'\]"):
        assert rows_to_train("sheet.csv") == [("one", ["退款", "😀"]), ("two", ["退欵", "😀"])]


def test_a_correction_goes_to_the_text_that_is_spelled_as_its_own(rows_to_train):
    Path("rows.csv").write_text("text,label\nus,a\nUS,a\nother,b\n")
    Path("sheet.csv").write_text(HEADER + "3,US,a,b,b,0.9\n4,other,b,,a,0.1\n")
    assert rows_to_train("rows.csv", "sheet.csv") == [("us", "a"), ("US", "b"), ("other", "b")]


def test_a_text_that_two_files_label_differently_is_named_and_can_be_corrected(glot, checkpoint, rows_to_train):
    pd.DataFrame({"text": TEXTS, "label": LABELS}).to_csv("may.csv", index=False)
    Path("june.csv").write_text(f"text,label\n{TEXTS[0]},bad\n")
    files = ("--train", "may.csv", "--train", "june.csv")
    result = glot("audit", "--model", checkpoint, *files, "--out", "sheet.csv", "--json").json
    assert result["conflicts"] == [["may.csv, line 2", "june.csv, line 2"]]
    with pytest.raises(gj.GlotError, match="correct one of them"):
        rows_to_train("may.csv", "june.csv", "sheet.csv")
    sheet = pd.read_csv("sheet.csv", dtype=str)
    sheet.loc[sheet.audited_file == "june.csv", "correction"] = "good"
    sheet.to_csv("sheet.csv", index=False)
    assert rows_to_train("may.csv", "june.csv", "sheet.csv") == [*zip(TEXTS, LABELS, strict=True), (TEXTS[0], None)]


def test_a_users_own_column_of_corrections_is_not_read_as_labels(rows_to_train):
    Path("grammar.csv").write_text("text,label,correction\nhe go,bad,he goes\nhe went,good,\n")
    assert rows_to_train("grammar.csv") == [("he go", "bad"), ("he went", "good")]


def test_a_sheet_of_pairs_corrects_the_pair(glot, checkpoint, rows_to_train):
    pairs = [(text, "w1 w2") for text in TEXTS[:60]]
    pd.DataFrame(pairs, columns=["premise", "hypothesis"]).assign(label=LABELS[:60]).to_csv("rows.csv", index=False)
    assert glot("audit", "--model", checkpoint, "--train", "rows.csv", "--out", "sheet.jsonl").status == 0
    sheet = Path("sheet.jsonl")
    first = f'"{TEXTS[0]}", "text_pair": "w1 w2", "label": "good", "correction": '
    sheet.write_text(sheet.read_text().replace(f"{first}null", f'{first}"bad"'))
    assert rows_to_train("rows.csv", "sheet.jsonl") == list(zip(pairs, ["bad", *LABELS[1:60]], strict=True))
