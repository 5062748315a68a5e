"""The serving image, built by the Dockerfile of docs/exporting.md, in an environment that has nothing else."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import numpy as np
import pytest

import glot_jax as gj
from glot_jax import runtime
from glot_jax.tasks.regression import Regression
from tests.runtime.clients.running import KEY, ask_with_each_client
from tests.runtime.heads import SHIPPED, with_random_head
from tests.runtime.serving import MINILM, ask, serving

ROOT = Path(__file__).parents[2]
EXPECTED = json.loads(SHIPPED.with_suffix(".json").read_text())
NOT_IN_AN_IMAGE = ("PYTHONPATH", "GLOT_API_KEY", "ORT_DISABLE_TELEMETRY")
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


class Image:
    """A folder and a virtual environment stand for the container."""

    def __init__(self, folder):
        self.files, self.programs = folder / "app", folder / "bare/bin"
        self.files.mkdir()
        venv.create(self.programs.parent, symlinks=True)
        self._variables = {name: value for name, value in os.environ.items() if name not in NOT_IN_AN_IMAGE}

    def build(self, checkout):
        (dockerfile,) = re.findall(r"```dockerfile\n(.*?)```", (ROOT / "docs/exporting.md").read_text(), re.DOTALL)
        for step, _, rest in (line.partition(" ") for line in dockerfile.splitlines()):
            if step == "COPY":
                *sources, target = rest.split()
                for source in sources:
                    copy(checkout / source, self.files / target)
            elif step == "RUN":
                assert rest.startswith("pip install ")
                pip = [sys.executable, "-m", "pip", "--python", self.programs / "python"]
                self.run(*pip, *rest.split()[1:], "--quiet", "--no-compile")
            elif step == "CMD":
                self._command = json.loads(rest)
            else:
                assert step in ("FROM", "WORKDIR")

    def run(self, *command):
        return subprocess.check_output(command, cwd=self.files, env=self._variables)

    def serve(self, folder):
        """As CMD does, but on a free port of the loopback address."""
        places = {"glot": self.programs / "glot", "shipped": folder, "0.0.0.0": "127.0.0.1"}
        command = [places.get(word, word) for word in self._command]
        return serving([*command, "--port", "0"], cwd=self.files, env=self._variables | {"GLOT_API_KEY": KEY})


def copy(source, target):
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    pytest.importorskip("onnxruntime", reason="onnxruntime may have no wheel for this Python")
    checkout = tmp_path_factory.mktemp("checkout")
    copy(ROOT / "glot_jax", checkout / "glot_jax")
    copy(SHIPPED, checkout / "shipped")
    for file in filter(Path.is_file, ROOT.iterdir()):
        copy(file, checkout)
    (checkout / "reviews.csv").write_text("text,label")
    built = Image(tmp_path_factory.mktemp("image"))
    built.build(checkout)
    return built


@pytest.mark.hub
def test_the_image_has_neither_the_users_tables_nor_the_lock_file(image):
    assert not {"reviews.csv", "requirements.lock"} & {file.name for file in image.files.rglob("*")}


@pytest.mark.hub
def test_the_image_answers_and_serves(image):
    texts = EXPECTED["texts"]
    printed = image.run(image.programs / "python", "-I", "-c", ANSWER, "shipped", json.dumps(texts))
    np.testing.assert_allclose(json.loads(printed), EXPECTED["predict_proba"]["tone"], atol=2e-5)
    with image.serve("shipped") as (_, address):
        status, found = ask(address, "/predict?head=tone", {"inputs": texts[0]}, {"Authorization": f"Bearer {KEY}"})
    assert (status, found[0]["label"]) == (200, EXPECTED["predict"]["tone"][0])


@pytest.mark.large
@pytest.mark.filterwarnings("ignore:.*were cut")
def test_real_clients_get_the_estimators_answers_to_a_long_text_from_the_image(image, tmp_path):
    backbone = gj.Backbone.from_pretrained(MINILM)
    long = "The parcel came late, and its box was wet. " * 90 + "I would like to get all of my money back. " * 92
    query, texts = "Where is my refund?", [long, "Thank you!"]
    whole, cut = (gj.SentenceEncoder(backbone, long_texts=reading) for reading in ("windows", "cut"))
    scorer = with_random_head(backbone, Regression(target_mean=0.0, target_spread=1.0, pairs="joint"))
    whole.export(tmp_path / "encoder")
    scorer.export(tmp_path / "ranker")
    assert runtime.load(tmp_path / "encoder").tokenize([long]).tokens >= 2000

    with image.serve(tmp_path / "encoder") as (_, encoder), image.serve(tmp_path / "ranker") as (_, ranker):
        answers = ask_with_each_client(encoder, ranker, query, texts, tmp_path)

    assert "check_embedding_ctx_length=False" in answers.pop("langchain_sends_token_ids")
    scores = scorer.predict([(query, text) for text in texts])
    expected = {
        "embeds": cut.encode(texts),
        "embeds_as_openai": whole.encode(texts),
        "ranks": [[row, scores[row]] for row in np.argsort(-scores)],
    }
    assert np.abs(expected["embeds"] - expected["embeds_as_openai"]).max() > 0.01
    for call, found in answers.items():
        (kind,) = filter(call.endswith, expected)
        np.testing.assert_allclose(found, expected[kind], atol=2e-5, rtol=1e-4, err_msg=call)
