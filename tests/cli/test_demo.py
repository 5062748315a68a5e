import json
import subprocess
import sys

import pytest

import glot_jax as gj
from tests import tiny


def demo_without_pytorch(folder, *options, prelude=""):
    script = tiny.WITHOUT_TORCH + prelude + "from glot_jax.cli import main; main()"
    return subprocess.check_output([sys.executable, "-c", script, "demo", *options], cwd=folder, text=True)


def test_the_demo_prints_both_scores_and_saves_its_model(checkpoint, tmp_path):
    two_epochs = "from glot_jax.training import stopping; stopping._DEFAULT_EPOCHS, stopping._DEFAULT_STEPS = 2, 1\n"
    printed = demo_without_pytorch(tmp_path, "--model", checkpoint, prelude=two_epochs)
    assert [line.split()[0] for line in printed.splitlines() if line.endswith("%")][:2] == ["mean", "glot"]
    assert gj.load(tmp_path / "glot-demo").classes_.tolist() == [0, 1]


@pytest.mark.hub
@pytest.mark.large
def test_the_demo_finds_the_negations(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")  # Compiled as a user's would be.
    result = json.loads(demo_without_pytorch(tmp_path, "--json"))
    assert result["poolers"]["glot"]["accuracy"] > result["poolers"]["mean"]["accuracy"]
    assert len(result["top_tokens"].keys() & {"no", "not", "never", "without", "neither"}) >= 3
