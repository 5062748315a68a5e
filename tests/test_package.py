import doctest
import importlib
import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import glot_jax as gj

ROOT = Path(__file__).parents[1]

# As if these were not installed: each serves one kind of input, edge lists or pictures; torch, only the tests.
WITH_FEW_LIBRARIES = """
import sys
from importlib.machinery import PathFinder

absent = {"datasets", "jraph", "matplotlib", "openpyxl", "pyarrow", "torch"}
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *where: None if name in absent else find(name, *where)

import glot_jax as gj
import glot_jax.cli

backbone = gj.Backbone.from_pretrained(sys.argv[1])
texts, labels = gj.read_examples("reviews.csv")
assert gj.SentenceEncoder(backbone, pooler="mean").encode(texts).shape == (len(texts), backbone.width)
model = gj.TextClassifier(backbone, pooler="mean", training=gj.Training(max_epochs=1)).fit(texts, labels)
model.save("saved")
assert gj.load("saved").predict(texts).tolist() == model.predict(texts).tolist()
assert gj.LanguageModel and gj.compare  # Naming them imports them.
assert not absent & sys.modules.keys()
"""


def requirements(file):
    return [Requirement(line) for line in (ROOT / file).read_text().splitlines() if not line.startswith("#")]


def test_the_lock_file_pins_every_dependency_within_its_bounds():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    wanted_extras = ("dev", "lm-eval", "mteb", "onnx", "serve")
    lines = [line for extra in wanted_extras for line in extras[extra] if not line.startswith("glot-jax")]
    locked = requirements("requirements.lock")
    for wanted in [*requirements("requirements.txt"), *map(Requirement, lines)]:
        versions = [
            one.version for pin in locked if pin.name == canonicalize_name(wanted.name) for one in pin.specifier
        ]
        assert versions and all(version in wanted.specifier for version in versions), f"{wanted}: run `make lock`"


def test_every_public_name_exists():
    for module in (gj, gj.arach, gj.graphs, gj.poolers):
        assert all(hasattr(module, name) for name in module.__all__)


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, glot_jax.cli; print(*sorted({'jax', 'sklearn', 'transformers'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_encoding_fitting_and_saving_need_no_library_of_another_format(tmp_path):
    rows = [f"w{number} {label},{label}" for number in range(12) for label in ("good", "bad")]
    (tmp_path / "reviews.csv").write_text("\n".join(["text,label", *rows]))
    checkpoint = Path(__file__).parent / "fixtures/format-1/backbone"
    subprocess.run([sys.executable, "-c", WITH_FEW_LIBRARIES, checkpoint], cwd=tmp_path, check=True)


def test_the_examples_in_docstrings_run():
    modules = [importlib.import_module(found.name) for found in pkgutil.walk_packages(gj.__path__, "glot_jax.")]
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
