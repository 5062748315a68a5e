"""Each path of a command either works at an address, on the stand-in, or is refused at once."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from fsspec.registry import known_implementations

import glot_jax as gj
from glot_jax import runtime
from glot_jax.outputs.buckets import Address, staged
from glot_jax.training import checkpoints
from glot_jax.training.runs import Runs
from tests import tiny
from tests.buckets import ROOT
from tests.cli.test_log import tensorboard_run

pytestmark = pytest.mark.usefixtures("two_folds")

RUN = f"{ROOT}/run"


@pytest.fixture
def rows(glot, bucket, checkpoint):
    pd.DataFrame(zip(*tiny.reviews(96), strict=True), columns=["text", "label"]).to_csv("rows.csv", index=False)
    return ["--model", checkpoint, "--train", "rows.csv"]


def test_a_run_that_loses_its_disk_resumes_from_the_bucket(glot, rows, bucket, store, monkeypatch):
    command = ["train", *rows, "--pooler", "mlp", "--max-epochs", 3, "--json"]
    in_bucket = ["--out", RUN, "--checkpoints", f"{ROOT}/kept", "--log", f"tensorboard:{ROOT}/logs"]
    bucket.objects["bucket/kept/mine"] = b"mine"
    glot(*command, "--out", "unbroken")
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    real, epochs = Runs.epoch, []

    def epoch(runs, number, *arguments):
        epochs.append(number)
        if number == 2 and epochs.count(2) == 1:
            raise KeyboardInterrupt
        return real(runs, number, *arguments)

    monkeypatch.setattr(Runs, "epoch", epoch)
    assert glot(*command, *in_bucket).status != 0
    shutil.rmtree(store)
    first_run = len(epochs)
    assert glot(*command, *in_bucket).json["out"] == RUN
    assert (epochs[0], epochs[first_run]) == (1, 2)
    # The weights' file is named by their hash.
    assert Address(RUN).files_within() == sorted(file.name for file in Path("unbroken").iterdir())
    assert Address(f"{ROOT}/kept").files_within() == ["mine"]

    with staged(Address(f"{ROOT}/logs")) as logs:
        logs.download()
        stopped, resumed = sorted(logs.folder.iterdir())
        losses = tensorboard_run(stopped / "mlp")[1]["loss"] | tensorboard_run(resumed / "mlp")[1]["loss"]
        settings, scores = tensorboard_run(resumed)
    assert losses == pytest.approx({epoch: own["loss"] for epoch, own in enumerate(gj.load(RUN).history_, 1)})
    assert settings["pooler"] == "mlp" and "final/metrics/accuracy" in scores


def test_a_comparison_and_the_commands_that_take_its_model_use_a_bucket(glot, rows, bucket):
    brief = ["--pooler", "mean", "--seeds", 1, "--rates", 1, "--max-epochs", 1]
    assert glot("compare", *rows, *brief, "--out", RUN, "--json").json["report"] == f"{RUN}/report.html"
    assert b"Which head to use" in bucket.objects["bucket/run/report.html"]
    printed = glot("predict", RUN, "rows.csv").out
    for _ in range(2):
        assert glot("predict", RUN, "rows.csv", "--out", f"{ROOT}/out.csv", "--json").json["out"] == f"{ROOT}/out.csv"
    assert bucket.objects["bucket/out.csv"].decode() == printed

    bucket.objects["bucket/out.csv"] += b"an edit"
    assert "pass --overwrite" in glot("predict", RUN, "rows.csv", "--out", f"{ROOT}/out.csv").err
    assert bucket.objects["bucket/out.csv"].endswith(b"an edit")


def test_a_missing_driver_is_named_before_any_work(glot, rows, checkpoint, monkeypatch):
    monkeypatch.setitem(known_implementations, "absent", {"class": "absentfs.System", "err": "Please install absentfs"})
    monkeypatch.delattr(gj.Backbone, "from_pretrained")
    absent = "absent://bucket/run"
    for command in (
        ["train", *rows, "--out", absent],
        ["train", *rows, "--out", "run", "--checkpoints", absent],
        ["train", *rows, "--out", "run", "--log", f"tensorboard:{absent}"],
        ["compare", *rows, "--out", absent],
        ["demo", "--model", checkpoint, "--out", absent],
        ["audit", *rows, "--out", f"{absent}/a.csv"],
        ["predict", absent, "rows.csv"],
        ["push", absent, "owner/name"],
        ["predict", "run", "rows.csv", "--out", f"{absent}/a.csv"],
        ["embed", "./run", "rows.csv", "--out", f"{absent}/a.npy"],
        ["suggest", "./run", "rows.csv", "--out", f"{absent}/a.csv"],
        ["drift", "./run", "rows.csv", "rows.csv", "--out", f"{absent}/a.csv"],
        ["evaluate", "./run", "rows.csv", "--report", f"{absent}/a.html"],
        ["explain", "./run", "w1", "--out", f"{absent}/a.png"],
    ):
        error = glot(*command).err
        assert absent in error and "Please install absentfs" in error, command
    with pytest.raises(gj.GlotError, match="Please install absentfs"):
        gj.TextClassifier(checkpoint).fit(*tiny.reviews(20), checkpoints=absent)


def test_what_must_be_on_a_disk_is_refused_by_name(glot, rows, checkpoint, classifier, bucket):
    for command in (
        ["export", "./run", RUN],
        ["serve", RUN],
        ["train", "--model", RUN, "--train", "rows.csv", "--out", "run"],
        ["train", "--model", checkpoint, "--train", RUN, "--out", "run"],
        ["train", "--model", checkpoint, "--task", "cola", "--data-dir", RUN, "--out", "run"],
    ):
        error = glot(*command).err
        assert RUN in error and "must be on a disk" in error, command
    for call in (classifier.export, runtime.load):
        with pytest.raises(gj.GlotError, match="an export must be on a disk"):
            call(RUN)
    assert not bucket.objects
