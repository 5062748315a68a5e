"""The time of `audit` beside that of a default fit, and how its time and memory grow with the rows."""

import time
from typing import Any

import numpy as np

import glot_jax as gj
from experiments.benchmarks import timing
from experiments.benchmarks.inputs import Inputs

_ROWS = (10_000, 100_000)
_WIDTH, _CLASSES, _FLIPPED_SHARE = 384, 20, 0.05
# Of the classes' centres, where the noise has 1. About a tenth of the rows then lie nearer to another class.
_CENTRE_SPREAD = 0.17


def measure(inputs: Inputs) -> dict[str, Any]:
    """On all of Banking77. Each begins with no stored states, and the audit pays for compiling the backbone."""
    texts, labels = inputs.column("banking77", "text"), inputs.column("banking77", "label")
    backbone = gj.Backbone.from_pretrained(inputs.find(inputs.small_encoder))
    jobs = {
        "audit": lambda: gj.audit(backbone, texts, labels),
        "audit_on_stored_states": lambda: gj.audit(backbone, texts, labels),
    }
    seconds = {name: _seconds(job) for name, job in jobs.items()}
    with timing.empty_store():
        seconds["fit"] = _seconds(lambda: gj.TextClassifier(backbone).fit(texts, labels))
    return {"rows": len(texts), "seconds": seconds, "audit_over_fit": seconds["audit"] / seconds["fit"]}


def measure_growth(inputs: Inputs) -> dict[str, Any]:
    """On vectors that are drawn at random, so the backbone's pass is left out."""
    few, many = (timing.in_own_process(_one_size, rows) for rows in _ROWS)
    return {
        "sizes": [few, many],
        "seconds_ratio": many["seconds"] / few["seconds"],
        "memory_ratio": many["peak_gigabytes"] / few["peak_gigabytes"],
    }


def _seconds(job: Any) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def _one_size(rows: int) -> dict[str, Any]:
    generator = np.random.default_rng(0)
    labels = generator.integers(_CLASSES, size=rows)
    vectors = generator.standard_normal((rows, _WIDTH), np.float32)
    vectors += _CENTRE_SPREAD * generator.standard_normal((_CLASSES, _WIDTH), np.float32)[labels]
    flipped = round(_FLIPPED_SHARE * rows)
    labels[:flipped] = (labels[:flipped] + generator.integers(1, _CLASSES, flipped)) % _CLASSES
    audit, states = gj.audit, gj.States(list(vectors[:, None]))  # Imports are not timed.

    started = time.process_time()
    found = audit(None, states, labels)
    return {
        "rows": rows,
        "seconds": time.process_time() - started,
        "peak_gigabytes": timing.resident_gigabytes(),
        "flipped": flipped,
        "likely_wrong": found.attrs["likely_wrong"],
    }
