"""Runs every check and timing. One that fails is recorded, and the others go on."""

import platform
import re
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import joblib

from glot_jax.backbones.packing import tokens_per_call
from glot_jax.checking import peers, speed
from glot_jax.checking.attention import CASES, Case, check_case
from glot_jax.checking.random_models import save_random_model
from glot_jax.devices import default_dtype
from glot_jax.version import __version__


class Sizes(NamedTuple):
    cases: dict[str, Case]
    # Departures from BERT-base and GPT-2.
    models: dict[str, Any]
    product_side: int
    steps: int


def real_sizes() -> Sizes:
    return (
        Sizes(cases=CASES, models={}, product_side=2048, steps=50)
        if jax.default_backend() == "cpu"
        else Sizes(cases=CASES, models={}, product_side=8192, steps=500)
    )


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    cores = joblib.cpu_count()  # Those that this process may use.
    return f"{cores} {'core' if cores == 1 else 'cores'} of {named[1] if named else platform.machine()}"


def run_checks(
    scratch: Path, sizes: Sizes, before_each_step: Callable[[str, dict[str, Any]], object]
) -> dict[str, Any]:
    """`before_each_step` gets the step's name, and the report so far."""
    started = time.perf_counter()
    failures: list[str] = []
    attention: dict[str, Any] = {}
    metrics: dict[str, Any] = {"encoding": {}, "scoring": {}}
    gflops: dict[str, float] = {}
    found: dict[str, Any] = {
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.local_device_count(),
        "default_dtype": default_dtype(),
        "tokens_per_call": tokens_per_call(),
        "processor": processor(),
        "versions": {"glot_jax": __version__} | {name: version(name) for name in ("jax", "flax")},
        "passed": False,
        "failures": failures,
        "attention": attention,
        "product_gflops": gflops,
        "metrics": metrics,
    }

    def attempt(name: str, work: Callable[..., Any], *arguments: Any) -> Any:
        """Gives None for work that fails, or that needs the result of such work."""
        if any(argument is None for argument in arguments):
            return None
        before_each_step(name, found)
        try:
            return work(*arguments)
        except Exception as error:  # A kernel that does not compile on this device is a finding.
            # The report is for passing on, so it names no folder of this machine.
            cause = str(error).replace(str(scratch), "SCRATCH").replace(f"{Path.home()}/", "~/")
            failures.append(f"{name}: {type(error).__name__}: {cause:.500}")
            return None

    def product_rate(name: str, dtype: str, precision: str | None) -> float | None:
        rate = attempt(f"A matrix product: {name}", lambda: speed.product_rate(dtype, precision, sizes.product_side))
        if rate is not None:
            gflops[name] = rate / 1e9
        return rate

    for name, case in sizes.cases.items():
        attention[name] = attempt(f"Attention: {name}", check_case, case) or []
        wrong = (result["form"] for result in attention[name] if not result["passed"])
        failures += [f"Attention: {name}: the {form} form differs from plain float32" for form in wrong]

    save = partial(save_random_model, **sizes.models)
    encoder, decoder = (attempt(f"A random {name}", save, scratch / name, name) for name in ("bert", "gpt2"))
    # Heads leave the precision to JAX.
    head_rate = product_rate("heads", "float32", None)
    metrics["head_step"] = attempt("A head's step", speed.time_head_step, encoder, head_rate, sizes.steps)
    # A CPU without bfloat16 instructions would spend minutes on what nobody should run there.
    for dtype in ["float32"] if jax.default_backend() == "cpu" else ["float32", "bfloat16"]:
        rate = product_rate(dtype, dtype, "highest")
        encoding = attempt(f"Encoding in {dtype}", speed.time_encoding, encoder, dtype, rate) or {}
        metrics["encoding"][dtype] = encoding
        scoring = attempt(f"Scoring and ARACH in {dtype}", speed.time_scoring, decoder, dtype, rate) or {}
        metrics["scoring"][dtype] = scoring
        if peers.are_installed():
            name = f"sentence-transformers in {dtype}"
            encoding["sentence_transformers"] = attempt(name, peers.time_encoding, encoder, dtype, rate)
            scoring["transformers"] = attempt(f"transformers in {dtype}", peers.time_scoring, decoder, dtype)
    return found | {"passed": not failures, "seconds": time.perf_counter() - started}
