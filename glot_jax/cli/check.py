"""`glot check`."""

import json
import multiprocessing
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from typer import Exit

from glot_jax.cli.options import AsJson
from glot_jax.cli.runtime import prepare_process


def check(as_json: AsJson = False) -> None:
    """Check and time this machine's GPU, TPU or CPU, on random weights at real sizes. It downloads nothing.

    It prints JSON, on one line with --json, and ends with status 1 if a check fails.
    """
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch) / "report.json"
        _note_step(file, "Starting JAX", {"passed": False, "failures": []})
        # A fault in a kernel or a driver ends the process that meets it.
        worker = multiprocessing.get_context("spawn").Process(target=_run, args=[file])
        worker.start()
        worker.join()
        found = json.loads(file.read_text(), parse_constant=lambda _: None)  # JSON has no NaN.
    print(json.dumps(found, indent=None if as_json else 2))
    if not found["passed"]:
        raise Exit(1)


def _run(file: Path) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch may share the GPU.
    prepare_process()
    from glot_jax.checking import report

    os.environ["GLOT_CACHE"] = str(file.parent)  # The random models' states are of no use afterwards.
    found = report.run_checks(file.parent, report.real_sizes(), partial(_note_step, file))
    file.write_text(json.dumps(found))


def _note_step(file: Path, step: str, found: dict[str, Any]) -> None:
    """Writes the report that will stand if this step ends the process."""
    print(step, file=sys.stderr)
    failures = [*found["failures"], f"{step}: the process died; see standard error"]
    file.write_text(json.dumps(found | {"failures": failures}))
