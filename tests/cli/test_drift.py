"""`glot drift`, and `glot suggest` on a bare backbone."""

import io
from pathlib import Path

import pandas as pd
import pytest

from tests import tiny

OLD, USUAL, STRANGE = tiny.reviews(100, seed=1)[0], tiny.reviews(80, seed=2)[0], tiny.new_topic(30)


@pytest.fixture
def months(glot):
    pd.DataFrame({"id": range(100), "text": OLD}).to_csv("old.csv", index=False, sep=";", encoding="utf-8-sig")
    pd.DataFrame({"text": USUAL + STRANGE, "id": range(110)}).to_excel("new.xlsx", index=False)
    return "old.csv", "new.xlsx"


def test_a_saved_model_its_export_and_its_backbone_find_the_same_group(glot, months, classifier, checkpoint):
    pytest.importorskip("onnxruntime", reason="needs the extra export")
    classifier.save("run")
    classifier.export("served")
    saved, exported, bare = (glot("drift", model, *months, "--json").json for model in ("run", "served", checkpoint))
    assert saved["changed"] and exported["changed"] and bare["changed"]
    assert set(saved["groups"][0]["rows"]) == set(exported["groups"][0]["rows"]) == set(bare["groups"][0]["rows"])
    assert exported["classes"] == saved["classes"]
    assert exported["metrics"]["confidence"] == pytest.approx(saved["metrics"]["confidence"], abs=1e-3)
    assert bare["classes"] == bare["metrics"] == {}

    printed = glot("drift", "served", *months, "--out", "sheet.csv")
    sheet = pd.read_csv("sheet.csv")
    assert sheet["id"].tolist()[: exported["groups"][0]["size"]] == exported["groups"][0]["rows"]
    assert sheet["label"].isna().all()
    assert "was not written" in glot("drift", "served", "old.csv", "old.csv", "--out", "none.csv").err
    assert f"  - {exported['groups'][0]['examples'][0]}\n" in printed.out
    assert "old.csv: text from 'text'" in printed.err
    assert "head must be one of default" in glot("drift", "served", *months, "--head", "topic").err
    assert "holds its own backbone" in glot("drift", "served", *months, "--model", checkpoint).err

    tiny.edit_json(Path("served/config.json"), text_columns={"default": {"text": "letter"}})
    pd.DataFrame({"text": "w1", "letter": OLD}).to_csv("letters.csv", index=False)
    assert "text from 'letter'" in glot("drift", "served", "letters.csv", "letters.csv").err


def test_a_missing_file_is_named_before_the_model_is_looked_for(glot, months):
    outcome = glot("drift", "nowhere", "old.csv", "absent.csv")
    assert outcome.status == 1
    assert "absent.csv" in outcome.err


def test_a_bare_backbone_suggests_a_row_of_each_group_and_the_sheet_trains(glot, months, checkpoint):
    assert glot("suggest", checkpoint, "new.xlsx", "--rows", 6, "--out", "sheet.xlsx", "--json").json["rows"] == 6
    sheet = pd.read_excel("sheet.xlsx")
    assert sheet.columns.tolist() == ["text", "label", "model_guess", "group_share", "pile_row", "id"]
    assert sheet["text"].tolist() == [(USUAL + STRANGE)[row] for row in sheet["id"]]
    assert sheet["text"].isin(STRANGE).any()
    assert sheet["group_share"].is_monotonic_decreasing
    assert sheet["group_share"].sum() == pytest.approx(1, abs=0.005)

    again = pd.read_csv(io.StringIO(glot("suggest", checkpoint, "new.xlsx", "sheet.xlsx", "--rows", 6).out))
    assert len(again) == 6
    assert not again["text"].isin(sheet["text"]).any()

    sheet.assign(label=["a", "b"] * 3).to_excel("sheet.xlsx", index=False)
    files = ["--train", "new.xlsx", "--train", "sheet.xlsx"]
    assert glot("train", "--model", checkpoint, *files, "--out", "run").status == 0


def test_a_script_that_the_backbone_cannot_read_is_refused(glot, checkpoint):
    pd.DataFrame({"text": ["บัตรของฉันหาย", "โอนเงินไม่ได้"]}).to_csv("thai.csv")
    assert "cannot read 100% of the texts" in glot("suggest", checkpoint, "thai.csv").err
    assert "cannot read 100% of the texts" in glot("drift", checkpoint, "thai.csv", "thai.csv").err


def test_copies_count_in_a_groups_share_but_are_suggested_once(glot, checkpoint):
    pd.DataFrame({"text": ["w1 w2 w3", "W1 w2 w3!", "w1 w2 w3", "good bad", ""]}).to_csv("pile.csv")
    outcome = glot("suggest", checkpoint, "pile.csv", "--json")
    assert [row["group_share"] for row in outcome.json["suggestions"]] == [0.75, 0.25]
    assert "only 2 groups" in outcome.err
