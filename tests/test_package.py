import doctest
import importlib
import pkgutil
import subprocess
import sys

import glot_jax as gj


def test_every_public_name_exists():
    for module in (gj, gj.arach, gj.graphs, gj.poolers):
        assert all(hasattr(module, name) for name in module.__all__)


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, glot_jax.cli; print(*sorted({'jax', 'sklearn', 'transformers'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_the_examples_in_docstrings_run():
    modules = [importlib.import_module(found.name) for found in pkgutil.walk_packages(gj.__path__, "glot_jax.")]
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
