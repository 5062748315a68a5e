"""Runs every check and timing. One that fails is recorded, and the others go on."""

import os
import platform
import re
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax

from glot_jax.checking import peers, speed
from glot_jax.checking.attention import CASES, Case, check_case
from glot_jax.checking.random_models import save_random_model
from glot_jax.version import __version__


class Sizes(NamedTuple):
    cases: dict[str, Case]
    # Departures from BERT-base and GPT-2.
    models: dict[str, Any]
    product_side: int
    steps: int


def real_sizes() -> Sizes:
    return Sizes(CASES, {}, 2048, 50) if jax.default_backend() == "cpu" else Sizes(CASES, {}, 8192, 500)


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}"


def run_checks(scratch: Path, sizes: Sizes, announce: Callable[[str], object]) -> dict[str, Any]:
    started = time.perf_counter()
    failures: list[str] = []

    def attempt(name: str, work: Callable[..., Any], *arguments: Any) -> Any:
        announce(name)
        try:
            return work(*arguments)
        except Exception as error:  # A kernel that does not compile on this device is a finding.
            failures.append(f"{name}: {type(error).__name__}: {error!s:.500}")
            return None

    attention = {}
    for name, case in sizes.cases.items():
        attention[name] = attempt(f"Attention: {name}", list, check_case(case)) or []
        wrong = (result["form"] for result in attention[name] if not result["passed"])
        failures += [f"Attention: {name}: the {form} form differs from the plain one" for form in wrong]

    # A CPU without bfloat16 instructions would spend minutes on what nobody should run there.
    dtypes = ["float32"] if jax.default_backend() == "cpu" else ["float32", "bfloat16"]
    rates = {dtype: speed.product_rate(dtype, "highest", sizes.product_side) for dtype in dtypes}
    # Heads leave the precision to JAX.
    head_rate = speed.product_rate("float32", None, sizes.product_side)
    encoder, decoder = (save_random_model(scratch / name, name, **sizes.models) for name in ("bert", "gpt2"))
    metrics: dict[str, Any] = {"encoding": {}, "scoring": {}}
    metrics["head_step"] = attempt("A head's step", speed.time_head_step, encoder, head_rate, sizes.steps)
    for dtype, rate in rates.items():
        encoding = attempt(f"Encoding in {dtype}", speed.time_encoding, encoder, dtype, rate) or {}
        scoring = attempt(f"Scoring and ARACH in {dtype}", speed.time_scoring, decoder, dtype, rate) or {}
        if peers.are_installed():
            name = f"sentence-transformers in {dtype}"
            encoding["sentence_transformers"] = attempt(name, peers.time_encoding, encoder, dtype, rate)
            scoring["transformers"] = attempt(f"transformers in {dtype}", peers.time_scoring, decoder, dtype)
        metrics["encoding"][dtype] = encoding
        metrics["scoring"][dtype] = scoring

    return {
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.local_device_count(),
        "processor": processor(),
        "versions": {"glot_jax": __version__} | {name: version(name) for name in ("jax", "flax")},
        "passed": not failures,
        "failures": failures,
        "attention": attention,
        "product_gflops": {name: rate / 1e9 for name, rate in (rates | {"heads": head_rate}).items()},
        "metrics": metrics,
        "seconds": time.perf_counter() - started,
    }
