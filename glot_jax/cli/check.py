"""`glot check`."""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from typer import Exit

from glot_jax.cli.options import AsJson
from glot_jax.cli.runtime import prepare_process


def check(as_json: AsJson = False) -> None:
    """Check and time this machine's GPU, TPU or CPU, on random weights at real sizes. It downloads nothing.

    It prints JSON, on one line with --json, and ends with status 1 if a check fails.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch may share the GPU.
    prepare_process()
    from glot_jax.checking import report

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GLOT_CACHE"] = scratch  # The random models' states are of no use afterwards.
        found = report.run_checks(Path(scratch), report.real_sizes(), partial(print, file=sys.stderr))
    print(json.dumps(found, indent=None if as_json else 2))
    if not found["passed"]:
        raise Exit(1)
