"""`glot train` on CoLA as a user runs it: with an empty store, then again. Memory is read from Linux's /proc."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from experiments.benchmarks.timing import Inputs, empty_store


def measure(inputs: Inputs) -> dict[str, Any]:
    model, data_dir = inputs.encoder, inputs.data_dir
    with empty_store(), tempfile.TemporaryDirectory() as out:
        files = ["--train", data_dir / "cola/train.jsonl", "--eval", data_dir / "cola/validation.jsonl", "--out", out]
        command = [Path(sys.executable).with_name("glot"), "train", "--model", model, *files, "--json"]
        first, second = _watch(command), _watch(command)
    return {"model": model, "first": first, "second": second, "second_over_first": second["seconds"] / first["seconds"]}


def _watch(command: list[Any]) -> dict[str, Any]:
    started, peak_kibibytes = time.perf_counter(), 0
    with tempfile.TemporaryFile() as output, subprocess.Popen(command, stdout=output) as process:
        while process.poll() is None:
            if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak_kibibytes = max(peak_kibibytes, int(found[1]))
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        result = json.load(output)
    return {
        "seconds": time.perf_counter() - started,
        "peak_anonymous_gigabytes": peak_kibibytes * 1024 / 1e9,
        "tokens_extracted": result["training"]["tokens_extracted"],
        "mcc": result["metrics"]["mcc"],
    }
