"""The commands keep the user's files, print valid JSON, and run the user's code."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.cli.runtime import show_result
from glot_jax.poolers import base
from tests import tiny

pytestmark = pytest.mark.usefixtures("two_folds")

PAGE = (Path(__file__).parents[2] / "docs/command-line.md").read_text(encoding="utf-8")


@pytest.fixture
def saved(glot, classifier):
    classifier.save("run")
    Path("new.csv").write_text("text\nw1 good\n")


@pytest.fixture
def reviews(glot):
    pd.DataFrame(zip(*tiny.reviews(48), strict=True), columns=["text", "label"]).to_csv("reviews.csv")


@pytest.mark.parametrize(
    "command",
    [
        "predict run new.csv --out mine.csv",
        "embed run new.csv --out mine.npy",
        "explain run w1 --out mine.svg",
    ],
)
def test_a_users_file_is_replaced_only_when_they_say_so(glot, saved, command):
    (file := Path(command.split()[-1])).write_text("mine")
    status, _, err = glot(*command.split())
    assert (status, err.count("\n"), "--overwrite" in err, file.read_text()) == (1, 1, True, "mine")
    assert glot(*command.split(), "--overwrite").status == 0 and file.read_bytes() != b"mine"
    assert glot(*command.split()).status == 0


def test_an_earlier_output_is_the_users_once_it_is_the_input(glot, saved):
    glot("predict", "run", "new.csv", "--out", "out.csv")
    assert "out.csv is the input" in glot("predict", "run", "out.csv", "--out", "out.csv").err


def test_the_demo_keeps_a_trained_model_and_compare_an_edited_report(glot, saved, reviews, checkpoint):
    assert "not an unchanged demo model" in glot("demo", "--model", checkpoint, "--out", "run").err
    Path("run/report.html").write_text("mine")
    assert "--overwrite" in glot("compare", "--model", checkpoint, "--train", "reviews.csv", "--out", "run").err
    assert Path("run/report.html").read_text() == "mine"


def test_train_and_compare_keep_a_model_that_was_copied_to_their_folder(glot, saved, reviews, checkpoint):
    description = (shutil.copytree("run", "copy") / Path("model.json")).read_text()
    options = ["--model", checkpoint, "--train", "reviews.csv", "--out", "copy", "--max-epochs", "1"]
    for command in ("train", "compare"):
        assert "not an unchanged saved model" in glot(command, *options).err
    assert Path("copy/model.json").read_text() == description
    assert glot("train", *options, "--pooler", "mean", "--overwrite").status == 0
    assert Path("copy/model.json").read_text() != description


def test_json_holds_no_nan(glot, saved, capsys):
    Path("new.jsonl").write_text('{"text": "w1", "notes": [NaN, -Infinity, "NaN"]}')
    (row,) = glot("predict", "run", "new.jsonl", "--json").json["predictions"]
    assert row["notes"] == json.loads(glot("predict", "run", "new.jsonl").out)["notes"] == [None, None, "NaN"]
    show_result({"metrics": {"spearman": float("nan")}}, as_json=True)
    assert capsys.readouterr().out == '{"metrics": {"spearman": null}}\n'


@pytest.mark.large
def test_the_manuals_own_pooler_is_imported(glot, reviews, checkpoint, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    # The manual's own test may have defined it already.
    monkeypatch.setattr(base, "_CONFIGS", {name: kind for name, kind in base._CONFIGS.items() if name != "dense-glot"})
    code, commands = re.search(r"```python\n([^`]*)```\s*```sh\n(.*?)```", PAGE, re.DOTALL).groups()
    Path("mine.py").write_text(code)
    Path("new.csv").write_text("text\nw1 good\n")
    commands = commands.replace("google-bert/bert-base-uncased", f"{checkpoint} --max-epochs 1")
    train, predict = (shlex.split(line)[1:] for line in commands.splitlines())
    assert glot(*train).status == glot(*predict).status == 0
    assert (gj.load("run").pooler.name, gj.load("run").pooler.density) == ("dense-glot", 0.5)

    del sys.modules["mine"], base._CONFIGS["dense-glot"]
    assert "dense-glot" in glot("predict", "run", "new.csv").err
    assert glot("predict", "run", "new.csv", "--import", "json", "--import", "mine").status == 0
    del sys.modules["mine"]


@pytest.mark.parametrize(
    ("module", "cause"), [("absent", "No module named"), ("absent.py", "file that exists"), ("json.py", "rename")]
)
def test_what_cannot_be_imported_is_named(glot, monkeypatch, module, cause):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("json.py").touch()
    status, _, err = glot("cache", "--import", module)
    assert (status, err.count("\n"), cause in err) == (1, 1, True)
