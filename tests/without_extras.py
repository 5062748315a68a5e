"""A pytest plug-in for an install without the extras: a test is skipped if it imports an absent package."""

import re
from contextlib import contextmanager
from traceback import walk_tb

import pytest

from glot_jax.errors import GlotError

# The packages of the extras `onnx`, `serve`, `tensorboard` and `wandb`.
OF_EXTRAS = {
    "fastapi",
    "fastapi_offline",
    "onnx",
    "onnxruntime",
    "prometheus_client",
    "pydantic",
    "starlette",
    "tensorboard",
    "uvicorn",
    "wandb",
}


def is_needed_by_the_library(error):
    """Then requirements.txt lacks it, and the test must fail. The integrations have extras of their own."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    importer = frame.f_globals["__name__"]
    is_extra = error.name in OF_EXTRAS or importer.startswith("glot_jax.integrations")
    return importer.startswith("glot_jax") and not is_extra


@contextmanager
def skipping():
    try:
        yield
    except GlotError as error:
        if extra := re.search(r"glot-jax\[\w+\]", str(error)):
            pytest.skip(f"needs {extra[0]}", allow_module_level=True)
        raise
    except (ImportError, pytest.Collector.CollectError) as error:
        cause = error if isinstance(error, ModuleNotFoundError) else error.__cause__
        if isinstance(cause, ModuleNotFoundError) and not is_needed_by_the_library(cause):
            pytest.skip(f"needs {cause.name}", allow_module_level=True)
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
