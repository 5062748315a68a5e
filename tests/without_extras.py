"""A pytest plug-in for an install without the extras: a test is skipped if it imports an absent package."""

from contextlib import contextmanager
from traceback import walk_tb

import pytest


def is_needed_by_the_library(error):
    """Then requirements.txt lacks it, and the test must fail. The integrations have extras of their own."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    importer = frame.f_globals["__name__"]
    return importer.startswith("glot_jax") and not importer.startswith("glot_jax.integrations")


@contextmanager
def skipping():
    try:
        yield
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
