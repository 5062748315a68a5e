"""A pytest plug-in for an install without PyTorch: a test that imports a package of the extras is skipped."""

import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = {Requirement(line).name.replace("-", "_") for lines in PROJECT["optional-dependencies"].values() for line in lines}


@contextmanager
def skipping():
    try:
        yield
    except (ModuleNotFoundError, pytest.Collector.CollectError) as error:
        missing = error if isinstance(error, ModuleNotFoundError) else error.__cause__
        if isinstance(missing, ModuleNotFoundError) and missing.name in EXTRAS:
            pytest.skip(f"needs {missing.name}", allow_module_level=True)
        raise


class Module(pytest.Module):
    def collect(self):
        with skipping():
            return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with skipping():
        return (yield)


pytest_runtest_call = pytest_runtest_setup
