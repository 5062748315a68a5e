"""`glot train` on CoLA as a user runs it, start-up and compiling included."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.timing import empty_store, resident_gigabytes

_COPIES = 10


def measure_rerun(inputs: Inputs) -> dict[str, Any]:
    """With an empty store, then again."""
    files = ["--train", inputs.data_dir / "cola/train.jsonl", "--eval", inputs.data_dir / "cola/validation.jsonl"]
    first, second = (_train(inputs.find(inputs.encoder), *files) for _ in range(2))
    return {"model": inputs.encoder, "first": first, "second": second, "second_over_first": _over(second, first)}


def measure_growth(inputs: Inputs) -> dict[str, Any]:
    """One epoch on CoLA, and on ten copies of it. Each copy's texts start with its number, so that all are new."""
    runs, rows = {}, list(zip(inputs.column("cola", "sentence"), inputs.column("cola", "label"), strict=True))
    for copies in (1, _COPIES):
        numbered = ({"text": f"{copy} {text}", "label": label} for copy in range(copies) for text, label in rows)
        (file := inputs.scratch / "copies.jsonl").write_text("\n".join(map(json.dumps, numbered)))
        with empty_store():
            runs[copies] = _train(inputs.find(inputs.small_encoder), "--train", file, "--max-epochs", "1")
    growth = _over(runs[_COPIES], runs[1])
    return {"model": inputs.small_encoder, "once": runs[1], "tenfold": runs[_COPIES], "growth": growth}


def _over(run: dict[str, float], other: dict[str, float]) -> dict[str, float]:
    return {figure: run[figure] / other[figure] for figure in run}


def _train(model: str, *options: Any) -> dict[str, float]:
    started, peak = time.perf_counter(), 0.0
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile() as output:
        glot = str(Path(sys.executable).with_name("glot"))
        command = [glot, "train", "--model", model, *map(str, options), "--long-texts", "cut", "--out", out, "--json"]
        with subprocess.Popen(command, stdout=output) as process:
            while process.poll() is None:
                peak = max(peak, resident_gigabytes("RssAnon", process.pid))
                time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        tokens = json.load(output)["training"]["tokens_extracted"]
    return {"seconds": time.perf_counter() - started, "peak_anonymous_gigabytes": peak, "tokens_extracted": tokens}
