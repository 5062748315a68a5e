"""`glot train --classes` and `glot suggest`."""

import io
from pathlib import Path

import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.data.labelling import read_classes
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
        ("classes.json", '["good", "bad"]', dict.fromkeys(DESCRIBED)),
        ("classes.txt", "1: good\n2: bad", {1: "good", 2: "bad"}),
    ],
)
def test_classes_are_read_as_people_save_them(name, contents, expected, tmp_path):
    (tmp_path / name).write_text(contents, encoding="utf-8")
    assert read_classes(str(tmp_path / name)) == expected


@pytest.mark.parametrize(("given", "cause"), [("good", "commas"), ("good,Good", "twice"), ("absent.txt", "absent.txt")])
def test_bad_classes_are_refused(given, cause):
    with pytest.raises(gj.GlotError, match=cause):
        read_classes(given)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_sheet_is_read_back_without_the_piles_options_and_no_guess_is_a_label(glot, sentence_encoder, suffix):
    texts = [f"={text}" for text in TEXTS]
    pd.DataFrame({"Body": texts, "id": range(60)}).to_csv("pile.csv", sep=";", index=False)
    train = ["train", "--model", sentence_encoder, "--classes", "good, bad", "--out", "run", "--json"]
    pile, sheet = ["pile.csv", "--text-column", "Body"], Path(f"sheet.{suffix}")
    assert glot(*train, "--train", *pile).json["labels"]["unlabelled_rows"] == 60
    assert glot("suggest", "run", *pile, "--rows", 8, "--out", sheet, "--json").json["rows"] == 8
    assert glot(*train, "--train", *pile, "--train", sheet).json["labels"]["labelled_rows"] == 0

    options = {"csv": {"sep": ";"}, "jsonl": {"lines": True, "orient": "records"}, "parquet": {}}[suffix]
    kind = suffix.removesuffix("l")
    rows = getattr(pd, f"read_{kind}")(sheet, **options).astype({"id": int})
    assert list(rows) == ["text", "label", "model_guess", "model_probability", "pile_row", "id"]
    assert rows["text"].tolist() == ["'" * (suffix == "csv") + texts[row] for row in rows["id"]]
    rows["label"] = [LABELS[row] for row in rows["id"][:6]] + [None] * 2
    getattr(rows, f"to_{kind}")(sheet, index=False, **options)
    assert glot(*train, "--train", *pile, "--train", sheet).json["labels"]["labelled_rows"] == 6

    again = pd.read_csv(io.StringIO(glot("suggest", "run", *pile, "--rows", 40).out), sep=";")
    assert not set(again["id"]) & set(rows["id"][:6])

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
