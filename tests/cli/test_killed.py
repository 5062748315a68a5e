"""`kill -9` in a real process. That during extraction is among the store's tests."""

import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import glot_jax as gj
from glot_jax.training.runs import Runs
from tests import tiny

# Runs the command, and dies when the named function is called with an argument that matches.
DIES = """
import os, pathlib, signal, sys
from glot_jax.cli import main
from glot_jax.training import checkpoints, loop

checkpoints._SECONDS_BETWEEN_CHECKPOINTS = 0
owner, name, fatal = {{
    "training": (loop.Runs, "epoch", lambda number: number == 3),
    "saving": (pathlib.Path, "replace", lambda last: last.name == "model.json"),
}}["{}"]
real = getattr(owner, name)
setattr(owner, name, lambda *given: os.kill(os.getpid(), signal.SIGKILL) if fatal(given[1]) else real(*given))
main()
"""


def test_a_killed_run_resumes_to_the_same_weights(glot, checkpoint, monkeypatch):
    pd.DataFrame(zip(*tiny.reviews(96), strict=True), columns=["text", "label"]).to_csv("rows.csv")
    command = ["train", "--model", str(checkpoint), "--train", "rows.csv", "--pooler", "mlp", "--max-epochs", "4"]
    for moment in ("training", "saving"):
        script = tiny.WITHOUT_TORCH + DIES.format(moment)
        assert subprocess.run([sys.executable, "-c", script, *command, "--out", "run"]).returncode == -signal.SIGKILL
        with pytest.raises(gj.GlotError, match="not a saved model"):
            gj.load("run")
    with monkeypatch.context() as patch:
        patch.delattr(Runs, "epoch")  # All the epochs were finished.
        assert glot(*command, "--out", "run", "--json").json["training"]["tokens_extracted"] == 0
    glot(*command, "--out", "unbroken")
    resumed, unbroken = ({file.name for file in Path(folder).iterdir()} for folder in ("run", "unbroken"))
    assert resumed == unbroken and len(resumed) == 3  # The weights' file is named by their hash.
