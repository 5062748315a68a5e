"""`glot train --classes` and `glot suggest`."""

import io
from pathlib import Path

import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.cli.sheets.class_lists import read_classes
from glot_jax.cli.sheets.piles import read_files, rows_of
from glot_jax.tables.sheet import Columns
from tests import tiny

TEXTS, LABELS = tiny.reviews(60)
DESCRIBED = {"good": "is pleased, or glad", "bad": "complains"}


@pytest.mark.parametrize(
    ("name", "contents", "expected"),
    [
        ("classes.txt", "\ufeffgood\n\nbad\n", dict.fromkeys(DESCRIBED)),
        ("classes.txt", "good: is pleased, or glad\nbad\tcomplains", DESCRIBED),
        ("classes.csv", 'good,"is pleased, or glad"\nbad,complains', DESCRIBED),
        ("classes.csv", "Description;Name\nis pleased, or glad;good\n;\ncomplains;bad", DESCRIBED),
        ("classes.csv", "Label\ngood\nbad", dict.fromkeys(DESCRIBED)),
        ("classes.json", '{"good": "is pleased, or glad", "bad": "complains"}', DESCRIBED),
        ("classes.csv", "Our classes,\nClass name,Meaning\ngood,fine\nbad,", {"good": "fine", "bad": None}),
        ("classes.csv", "id,name\n1,good\n2,bad", dict.fromkeys(DESCRIBED)),
        (
            "classes.csv",
            "quality\nname\ndescription\nlabel",
            dict.fromkeys(["quality", "name", "description", "label"]),
        ),
        ("classes.csv", 'Ours\nSaved,2019\nclass,description\ngood,"is pleased, or glad"\nbad,complains', DESCRIBED),
        ("classes.jsonl", '{"name": "good"}\n{"name": "bad"}', dict.fromkeys(DESCRIBED)),
        ("classes.txt", "in:good:\nin:bad", dict.fromkeys(["in:good", "in:bad"])),
        ("classes.json", '["good", "bad"]', dict.fromkeys(DESCRIBED)),
        ("classes.csv", 'intent,description\ngood,"is pleased, or glad"\nbad,complains', DESCRIBED),
        ("classes.csv", 'Kind,Definition\ngood,"is pleased, or glad"\nbad,complains', DESCRIBED),
        ("classes.csv", 'ID,Kind,Description\n1,good,"is pleased, or glad"\n2,bad,complains', DESCRIBED),
        ("classes.csv", "id,intent\n1,good\n2,bad", dict.fromkeys(DESCRIBED)),
        ("classes.csv", "Nr.;Kategorie\n1;good\n2;bad", dict.fromkeys(DESCRIBED)),
        ("classes.csv", "code,description\nA1,good\nA2,bad", {"A1": "good", "A2": "bad"}),
        ("classes.csv", "intent\ngood\nbad", dict.fromkeys(DESCRIBED)),
        ("classes.csv", "topic,strays from it\nbad,complains", {"topic": "strays from it", "bad": "complains"}),
        ("classes.txt", "账单：询问收费，或发票\n物流：询问包裹", {"账单": "询问收费，或发票", "物流": "询问包裹"}),
        ("classes.csv", "类别，说明\n账单，询问收费\n物流，询问包裹", {"账单": "询问收费", "物流": "询问包裹"}),
        ("classes.csv", "账单：询问收费\n物流", {"账单": "询问收费", "物流": None}),
        ("classes.txt", "id\tintent\tdescription\n1\tgood\tis pleased, or glad\n2\tbad\tcomplains", DESCRIBED),
        ("classes.csv", "Ours,\nMarch,\nid,intent\n1,good\n2,bad", dict.fromkeys(DESCRIBED)),
        ("classes.txt", "class: description\ngood: is pleased, or glad\nbad: complains", DESCRIBED),
        ("classes.txt", "退货、换货\n物流", dict.fromkeys(["退货、换货", "物流"])),
        ("classes.txt", "intent\ngood\nbad", dict.fromkeys(DESCRIBED)),
        ("classes.txt", "emotion\nfact", dict.fromkeys(["emotion", "fact"])),
        ("classes.csv", ",good\n,bad", dict.fromkeys(DESCRIBED)),
        ("classes.csv", "Kategorie;Beschreibung\ngood;is pleased, or glad\nbad;complains", DESCRIBED),
        ("classes.jsonl", '{"kind": "good"}\n{"kind": "bad"}', dict.fromkeys(DESCRIBED)),
        ("classes.txt", "1: good\n2: bad", {1: "good", 2: "bad"}),
    ],
)
def test_classes_are_read_as_people_save_them(name, contents, expected, tmp_path):
    (tmp_path / name).write_text(contents, encoding="utf-8")
    assert read_classes(str(tmp_path / name)) == expected


@pytest.mark.parametrize(
    ("given", "cause"), [("good", "commas"), ("good,", "two"), ("good,Good", "twice"), ("absent.txt", "absent.txt")]
)
def test_bad_classes_are_refused(given, cause):
    with pytest.raises(gj.GlotError, match=cause):
        read_classes(given)


@pytest.mark.parametrize("given", ["账单，物流,退款", "账单、物流、退款", "账单；物流；退款"])
def test_full_width_marks_separate_classes(given):
    assert list(read_classes(given)) == ["账单", "物流", "退款"]


def test_typed_classes_may_have_descriptions_but_not_two_levels_of_marks():
    assert read_classes("账单：询问收费，物流：询问包裹") == {"账单": "询问收费", "物流": "询问包裹"}
    with pytest.raises(gj.GlotError, match="'或发票' may be a class or more of the description"):
        read_classes("账单：询问收费，或发票，物流：询问包裹")
    with pytest.raises(gj.GlotError, match="may separate classes or be part of a name"):
        read_classes("退货、换货，物流")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"Nummer,Art\n1,good\n2,bad", "may be a header or a class"),
        (b"# Exported today\n# By us\nid,intent\n1,good\n2,bad", "'id,intent' is a table's header"),
        (b"id,Indonesian\nen,English\nfr,French", "may be a header or a class"),
        (b"definition,a meaning\nhowto,steps\nother,the rest", "may be a header or a class"),
        (b"emotion\nfact\nopinion", "may be a header or a class"),
        (b"class,description\ngood,is pleased\n,or glad\nbad,complains", "a description with no class"),
        (b"", "at least two classes"),
        (b"good\n#NAME?\nbad", "a formula's error"),
        ("café\nthé".encode("cp1252"), "as a list of classes must be; save it as UTF-8$"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(contents, cause, tmp_path):
    (tmp_path / "classes.csv").write_bytes(contents)
    with pytest.raises(gj.GlotError, match=cause):
        read_classes(str(tmp_path / "classes.csv"))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_sheet_is_read_back_without_the_piles_options_and_no_guess_is_a_label(glot, sentence_encoder, suffix):
    texts = [f"={text}" for text in TEXTS]
    pd.DataFrame({"Body": texts, "id": range(60)}).to_csv("pile.csv", sep=";", index=False)
    train = ["train", "--model", sentence_encoder, "--classes", "good, bad", "--out", "run", "--json"]
    pile, sheet = ["pile.csv", "--text-column", "Body"], Path(f"sheet.{suffix}")
    assert glot(*train, "--train", *pile).json["labels"]["unlabelled_rows"] == 60
    assert glot("suggest", "run", *pile, "--rows", 8, "--out", sheet, "--json").json["rows"] == 8
    empty = glot(*train, "--train", *pile, "--train", sheet)
    assert empty.json["labels"]["labelled_rows"] == 0
    assert "no label filled in" in empty.err

    options = {"csv": {"sep": ";"}, "jsonl": {"lines": True, "orient": "records"}, "parquet": {}}[suffix]
    kind = suffix.removesuffix("l")
    rows = getattr(pd, f"read_{kind}")(sheet, **options).astype({"id": int})
    assert list(rows) == ["text", "label", "model_guess", "model_probability", "pile_row", "id"]
    assert rows["text"].tolist() == ["'" * (suffix == "csv") + texts[row] for row in rows["id"]]
    rows["label"] = [LABELS[row] for row in rows["id"][:6]] + [None] * 2
    getattr(rows, f"to_{kind}")(sheet, index=False, **options)
    twice = glot(*train, "--train", *pile, "--train", sheet, "--train", sheet)
    assert twice.json["labels"].items() >= {"labelled_rows": 6, "unlabelled_rows": 54}.items()
    assert "too few would be left" in glot(*train, "--train", *pile, "--train", sheet, "--eval", sheet).err

    again = pd.read_csv(io.StringIO(glot("suggest", "run", *pile, "--rows", 40).out), sep=";")
    assert not set(again["id"]) & set(rows["id"][:6])
    again = glot("suggest", "run", sheet, *pile, "--rows", 40, "--json").json["suggestions"]
    assert not {int(row["id"]) for row in again} & set(rows["id"])

    filled = sheet.read_bytes()
    assert "--overwrite" in glot("suggest", "run", *pile, "--out", sheet).err
    assert sheet.read_bytes() == filled


def test_empty_cells_are_counted_and_a_strange_label_is_named(glot, sentence_encoder):
    rows = pd.DataFrame({"text": TEXTS, "label": LABELS[:10] + [None] * 50})
    rows.to_csv("rows.csv", index=False)
    train = ["train", "--model", sentence_encoder, "--train", "rows.csv", "--out", "run", "--json"]
    assert glot(*train).json["labels"].items() >= {"labelled_rows": 10, "unlabelled_rows": 50}.items()
    assert "50 of 60 rows" in glot("evaluate", "run", "rows.csv").err

    refused = glot(*train, "--classes", "good,fine")
    assert refused.status == 1
    assert "3: the label 'bad' is not among the classes" in refused.err


SHEET = "text,label,model_guess,answer,final\ncafé,good,bad,reject,bad\ntea,bad,good,reject,bad\n"


def read(folder, files, **named):
    for name, contents in files.items():
        (folder / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return rows_of(read_files([str(folder / name) for name in files], Columns(**named)), None)[1]


def test_every_label_of_a_sheet_is_read_and_no_other_column_is(tmp_path):
    with pytest.warns(gj.GlotWarning, match="'rating' is not read"):
        assert read(tmp_path, {"pile.csv": "text,rating\nmilk,3", "sheet.csv": SHEET}) == [None, "good", "bad"]
    assert read(tmp_path, {"pile.csv": "text\nmilk", "sheet.csv": SHEET}, label="final") == [None, "bad", "bad"]


@pytest.mark.parametrize(
    ("files", "named", "cause"),
    [
        ({"pile.csv": "text,kind\nmilk,good", "sheet.csv": SHEET}, {"label": "knid"}, "knid"),
        ({"pile.csv": "text,label\ntea,good", "sheet.csv": SHEET}, {}, "same text has 'good' in .*pile.csv"),
        ({"sheet.csv": SHEET.encode("cp1252")}, {"encoding": "cp1252"}, "save it as CSV UTF-8"),
    ],
)
def test_files_that_would_lose_labels_are_refused(files, named, cause, tmp_path):
    with pytest.raises(gj.GlotError, match=cause):
        read(tmp_path, files, **named)


def test_the_named_tab_of_a_workbook_is_read_though_another_is_a_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.read_csv(io.StringIO(SHEET)).to_excel(book, sheet_name="Round", index=False)
        pd.DataFrame({"text": TEXTS}).to_excel(book, sheet_name="Pile", index=False)
    assert read_files([str(tmp_path / "book.xlsx")], Columns(sheet="Pile"))[0].texts() == TEXTS
