"""The serving image, installed as docs/runtime.md says, in an environment that has nothing else."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.heads import SHIPPED

ROOT = Path(__file__).parents[2]
EXPECTED = json.loads(SHIPPED.with_suffix(".json").read_text())
ANSWER = """
import json, os, sys
from importlib.util import find_spec
from glot_jax import runtime

found = runtime.load(sys.argv[1]).predict_proba(json.loads(sys.argv[2]), head="tone")
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert not any(map(find_spec, ["flax", "jax", "jaxtyping", "pandas", "scipy", "sklearn", "transformers"]))
assert not {"fastapi", "huggingface_hub", "rich", "typer"} & sys.modules.keys()
print(json.dumps(found.tolist()))
"""


def test_the_serving_requirements_agree_with_the_packages():
    def lines(name):
        return {line for line in (ROOT / name).read_text().splitlines() if not line.startswith("#")}

    extra = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["serve"])
    assert extra <= lines("requirements-serve.txt") <= extra | lines("requirements.txt")


@pytest.mark.hub
def test_a_bare_environment_answers_and_serves(tmp_path):
    pytest.importorskip("onnxruntime", reason="onnxruntime may have no wheel for this Python")
    checkout, programs = tmp_path / "checkout", tmp_path / "bare/bin"
    shutil.copytree(ROOT / "glot_jax", checkout / "glot_jax", ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(file, checkout)
    venv.create(programs.parent, symlinks=True)
    settings = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "GLOT_API_KEY")}
    bare = {"cwd": tmp_path, "env": settings}

    commands = re.findall(r"^RUN pip install (.*)", (ROOT / "docs/runtime.md").read_text(), re.MULTILINE)
    assert len(commands) == 2
    pip = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "--quiet", "--no-compile"]
    for command in commands:
        subprocess.run([*pip, "-c", "requirements.lock", *command.split()], cwd=checkout, env=settings, check=True)

    texts = EXPECTED["texts"]
    printed = subprocess.check_output([programs / "python", "-c", ANSWER, SHIPPED, json.dumps(texts)], **bare)
    np.testing.assert_allclose(json.loads(printed), EXPECTED["predict_proba"]["tone"], atol=2e-5)

    serve = [programs / "glot", "serve", SHIPPED, "--port", "0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True, **bare) as server:
        try:
            line = server.stderr.readline()
            assert line.startswith("serving on http://127.0.0.1:"), line
            connection = HTTPConnection("127.0.0.1", int(line.rpartition(":")[2]), timeout=120)
            body = json.dumps({"inputs": texts[0]})
            connection.request("POST", "/predict?head=tone", body, {"Content-Type": "application/json"})
            assert json.load(connection.getresponse())[0]["label"] == EXPECTED["predict"]["tone"][0]
            connection.close()
        finally:
            server.terminate()
