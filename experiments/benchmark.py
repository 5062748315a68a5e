"""Speed, with any peer in the same run. Needs the `dev` extra and an idle machine."""

import json
import os
import pkgutil
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import jax
import typer
from jax.experimental.compilation_cache import compilation_cache

from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.small_jobs import JOBS
from experiments.benchmarks.timing import compile_clock, empty_store
from experiments.files import DEFAULT_OUT, public_name
from experiments.options import BERT, GPT2, MINILM, PYTHIA
from experiments.records import Record, files_digest
from glot_jax.outputs.buckets import as_place

# By name, so that a process whose memory is measured imports only what it needs.
BENCHMARKS = {
    "encoding": "encoding:measure_bulk",
    "one-text": "encoding:measure_one_text",
    "glot-step": "glot_step:measure",
    "adapting": "adapting:measure",
    "scoring": "decoding:measure_scoring",
    "generation": "decoding:measure_generation",
    "audit": "audit:measure",
    "audit-growth": "audit:measure_growth",
    "drift": "drift:measure",
    "monitor": "decoding:measure_monitor",
    "small-jobs": "small_jobs:measure",
    "serving": "serving:measure",
    "tagging": "tagging:measure",
}
_PARTS = ("start", "heads", "int8", "load")
_TASKS = ("cola", "rte", "imdb", "banking77", "books", "snips_slots")


def main(
    names: list[str] = typer.Argument(None, help=f"Of {', '.join(BENCHMARKS)}; by default all."),
    data_dir: Path = typer.Option(help=f"Holds the folders {', '.join(_TASKS)}."),
    encoder: str = BERT,
    small_encoder: str = MINILM,
    decoder: str = GPT2,
    layered: str = PYTHIA,
    random_weights: bool = typer.Option(False, help="Make models of the same sizes, and download nothing."),
    job: Annotated[list[str], typer.Option(help="Those of small-jobs to run.")] = list(JOBS),
    part: Annotated[list[str], typer.Option(help="Those of serving to run.")] = list(_PARTS),
    load_seconds: Annotated[float, typer.Option(min=0.01, help="How long serving's clients load the server.")] = 600,
    out: str = typer.Option(
        str(DEFAULT_OUT), help="A folder or a bucket. Each benchmark writes speed/NAME.json there."
    ),
) -> None:
    if unknown := set(names or ()) - BENCHMARKS.keys():
        raise typer.BadParameter(f"there is no benchmark {min(unknown)}")
    if unknown := set(job) - JOBS.keys():
        raise typer.BadParameter(f"there is no job {min(unknown)}; there are {', '.join(JOBS)}")
    if unknown := set(part) - set(_PARTS):
        raise typer.BadParameter(f"there is no part {min(unknown)}; there are {', '.join(_PARTS)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
    # PyTorch's float32 products are not rounded on a GPU, so neither are our heads'. The variable is for children.
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    jax.config.update("jax_default_matmul_precision", "highest")
    models = encoder, small_encoder, decoder, layered
    settings = {"models": list(map(public_name, models)), "random_weights": random_weights}
    data = files_digest(file for task in _TASKS for file in (data_dir / task).glob("*.jsonl"))
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(*models, data_dir, random_weights, Path(scratch))
        for name in names or BENCHMARKS:
            record = Record(as_place(out), f"speed/{name}", settings, data, backbone=None)
            measure = partial(pkgutil.resolve_name(f"experiments.benchmarks.{BENCHMARKS[name]}"), inputs)
            cells = {
                "small-jobs": {one: partial(measure, one) for one in job},
                "serving": {one: partial(measure, one, load_seconds) for one in part},
            }.get(name, {name: measure})
            for cell, work in cells.items():
                figures = _without_paths(_measured(work), models)
                record.write(cell, figures)  # A time is never reused.
                print(cell, json.dumps(figures, indent=1), flush=True)


def _measured(work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    programs = jax.config.values["jax_compilation_cache_dir"]
    with empty_store(), compile_clock() as compiling:
        figures = work()
    # The library has JAX keep its programs in the store, which is gone now.
    jax.config.update("jax_compilation_cache_dir", programs)
    compilation_cache.reset_cache()
    # What child processes compile is not on this clock.
    return figures | {"compile_seconds": compiling.seconds} if compiling.seconds else figures


def _without_paths(figures: dict[str, Any], models: Iterable[str]) -> dict[str, Any]:
    text = json.dumps(figures)
    for model in models:
        text = text.replace(json.dumps(model), json.dumps(public_name(model)))
    return json.loads(text)


if __name__ == "__main__":
    typer.run(main)
