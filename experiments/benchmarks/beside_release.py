"""This checkout beside the release that drove training from the host. Each side has its own process and store."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks import either_release
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.timing import empty_store

_RELEASE = "2a3a825"
_CHECKOUT = Path(__file__).parents[2]
_ROWS, _INTENTS = 600, 15
_NAMED = ["adapool", "glot", "cayley", "fusion"]


def measure_host_time(inputs: Inputs) -> dict[str, Any]:
    """The calling thread's processor time for each step of `glot` on CoLA, with each epoch's held-out scoring."""
    rows = inputs.column("cola", "sentence"), inputs.column("cola", "label")
    sides = _both_sides(inputs, "host_time", inputs.find(inputs.encoder), *rows)
    return {"model": inputs.encoder, **sides, "share": sides["ours"]["milliseconds"] / sides["release"]["milliseconds"]}


def measure_compare(inputs: Inputs) -> dict[str, Any]:
    """`compare` with its defaults, on rows of Banking77's first intents; compiling and extraction are included."""
    return _compare(inputs, {})


def measure_compare_named(inputs: Inputs) -> dict[str, Any]:
    return _compare(inputs, {"poolers": _NAMED})


def measure_auto(inputs: Inputs) -> dict[str, Any]:
    """Our fit with `auto` beside the release's with `glot`, on the rows of `compare`."""
    sides = _both_sides(inputs, "fit", inputs.find(inputs.small_encoder), *_intents(inputs))
    return {"model": inputs.small_encoder, **sides, "glot_fits": sides["ours"]["seconds"] / sides["release"]["seconds"]}


def _intents(inputs: Inputs) -> tuple[list[str], list[int]]:
    texts, labels = inputs.column("banking77", "text"), inputs.column("banking77", "label")
    intents = sorted(set(labels))[:_INTENTS]
    rows = [row for row in np.random.default_rng(0).permutation(len(texts)) if labels[row] in intents][:_ROWS]
    return [texts[row] for row in rows], [labels[row] for row in rows]


def _compare(inputs: Inputs, options: dict[str, Any]) -> dict[str, Any]:
    chosen = _intents(inputs)
    sides = _both_sides(inputs, "compare", inputs.find(inputs.small_encoder), *chosen, options)
    speed_up = sides["release"]["seconds"] / sides["ours"]["seconds"]
    return {"model": inputs.small_encoder, "rows": len(chosen[0]), **options, **sides, "speed_up": speed_up}


def _both_sides(inputs: Inputs, *work: Any) -> dict[str, Any]:
    released = inputs.scratch / _RELEASE
    archive = subprocess.check_output(["git", "archive", _RELEASE, "glot_jax"], cwd=_CHECKOUT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(released, filter="data")
    return {"ours": _run(_CHECKOUT, work), "release": _run(released, work)}


def _run(code: Path, work: Any) -> dict[str, Any]:
    with empty_store():
        command = [sys.executable, "-P", either_release.__file__]
        variables = os.environ | {"PYTHONPATH": str(code)}
        found = json.loads(subprocess.check_output(command, input=json.dumps(work), env=variables, text=True))
    assert Path(found.pop("code")).is_relative_to(code.resolve())
    return found
