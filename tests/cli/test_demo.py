import json
import subprocess
import sys

import pytest

import glot_jax as gj
from tests import tiny


@pytest.mark.hub
def test_the_demo_finds_the_negations_without_pytorch(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")  # Compiled as a user's would be.
    command = [sys.executable, "-c", tiny.WITHOUT_TORCH + "from glot_jax.cli import main; main()", "demo", "--json"]
    result = json.loads(subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout)
    assert result["poolers"]["glot"]["accuracy"] > result["poolers"]["mean"]["accuracy"]
    assert len(result["top_tokens"].keys() & {"no", "not", "never", "without", "neither"}) >= 3
    assert gj.load(tmp_path / "glot-demo").classes_.tolist() == [0, 1]
