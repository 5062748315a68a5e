"""Damaged files, full and read-only disks and failed runs: each has a way forward, or one line that names the cause."""

import errno
import os
import re
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest

import glot_jax as gj
from glot_jax import progress
from glot_jax.training import checkpoints
from tests import tiny

TEXTS, LABELS = tiny.reviews(96)


@pytest.fixture
def train(glot, checkpoint, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    pd.DataFrame({"text": TEXTS, "label": LABELS}).to_csv("rows.csv", index=False)
    options = (
        "--model",
        checkpoint,
        "--train",
        "rows.csv",
        "--pooler",
        "mlp",
        "--max-epochs",
        3,
        "--out",
        "run",
        "--json",
    )
    return lambda *more: glot("train", *options, *more)


@contextmanager
def no_file_larger_than(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with patch.object(sys, "dont_write_bytecode", True):  # Python would leave a module's bytecode cut short.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_cut_checkpoint_starts_afresh(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    model = gj.TextClassifier(backbone, "mlp", training=gj.Training(max_epochs=3, held_out=0.1))
    folder = tmp_path / "checkpoints"
    expected = model.fit(TEXTS, LABELS, checkpoints=folder).history_
    assert [path.name for path in folder.glob("*/epochs/*")] == ["2"]
    largest = max(
        (path for path in folder.glob("*/epochs/**/*") if path.is_file()), key=lambda path: path.stat().st_size
    )
    for file in (largest, *folder.glob("*/finished.safetensors")):
        file.write_bytes(file.read_bytes()[:100])
    with pytest.warns(gj.GlotWarning, match="damaged, so training starts afresh") as caught:
        assert model.fit(TEXTS, LABELS, checkpoints=folder).history_ == expected
    assert len(caught) == 2


def test_a_full_disk_gives_one_line_with_the_folder(train, classifier, store, tmp_path):
    with no_file_larger_than(5000):
        in_the_store = train()
    train()
    with no_file_larger_than(5000):
        in_a_checkpoint = train("--seed", 1)
        with pytest.raises(gj.GlotError, match=f"cannot write to {tmp_path / 'full'}: File too large"):
            classifier.save(tmp_path / "full")
    for outcome in (in_the_store, in_a_checkpoint):
        (error,) = (line for line in outcome.err.splitlines() if not line.startswith(("rows.csv", "warning")))
        assert outcome.status == 1 and str(store) in error and error.endswith("File too large")


def test_a_cut_model_can_be_trained_again_in_its_folder(glot, train):
    train()
    description = Path("run/model.json")
    description.write_bytes(description.read_bytes()[:50])
    assert "train it again" in glot("predict", "run", "rows.csv").err
    assert train().status == glot("predict", "run", "rows.csv").status == 0


def test_a_read_only_store_that_holds_every_state(train, store):
    """Permissions do not bind root, so the refusals are made here."""

    def refuse(event, arguments):
        is_write = event == "os.mkdir" and not Path(arguments[0]).exists()
        is_write |= event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_read_only and is_write and str(arguments[0]).startswith(str(store)):
            raise OSError(errno.EROFS, "Read-only file system")

    expected = train().json["held_out"]
    is_read_only = True
    sys.addaudithook(refuse)
    try:
        assert train().json["held_out"] == expected
    finally:
        is_read_only = False


def test_a_run_that_ends_in_a_non_finite_loss_leaves_nothing(train, store):
    assert "learning rate" in train("--learning-rate", 1e30).err
    assert not list(store.glob("checkpoints/*"))


def test_a_redirected_command_says_what_is_left(train, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    printed = train().err
    assert (
        re.search(r"Extracting states: \d+ of 96, about 0:00:\d+ left", printed) and "Epoch 2 of at most 3" in printed
    )


@pytest.mark.parametrize(
    "command",
    [
        "predict absent rows.csv",
        "train --model ./absent --train rows.csv --out run",
        "compare --model . --train absent",
    ],
)
def test_what_is_missing_is_reported_before_jax_is_imported(train, command):
    script = "import sys; from glot_jax.cli import main; assert not sys.modules.setdefault('jax', None); main()"
    ended = subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True, text=True)
    assert ended.stderr.startswith("error:") and "absent" in ended.stderr
