import json
import subprocess
import sys
from pathlib import Path

from tests import tiny

SCRIPT = tiny.WITHOUT_TORCH + "from tests.devices.forking import main; main()"


def test_a_forked_child_answers_or_is_refused_at_once(backbone, llama, tmp_path):
    command = [sys.executable, "-c", SCRIPT, backbone.name, llama.name, tmp_path / "model"]
    found = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    assert (found["before"], found["after"].pop("tokenize"), found["parent"]) == ("answered", "answered", 16)
    assert {name: said for name, said in found["after"].items() if 'get_context("spawn")' not in said} == {}
