"""Speed, always beside a peer in the same run. Needs the `dev` extra and an idle machine."""

import json
import os
import pkgutil
import tempfile
from pathlib import Path

import jax
import typer

from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.timing import compile_clock, empty_store
from experiments.options import BERT, GPT2, MINILM, PYTHIA
from experiments.records import environment, write_json

# By name, so that a process whose memory is measured imports only what it needs.
BENCHMARKS = {
    "encoding": "encoding:measure",
    "one-text": "one_text:measure",
    "host-time": "beside_release:measure_host_time",
    "compare": "beside_release:measure_compare",
    "compare-named": "beside_release:measure_compare_named",
    "auto": "beside_release:measure_auto",
    "glot-step": "glot_step:measure",
    "authors-way": "authors_way:measure",
    "fine-tuning": "fine_tuning:measure",
    "adapting": "adapting:measure",
    "layer-epoch": "layer_epoch:measure",
    "scoring": "decoding:measure_scoring",
    "generation": "decoding:measure_generation",
    "long-text": "long_text:measure",
    "rerun": "whole_run:measure_rerun",
    "growth": "whole_run:measure_growth",
}


def main(
    names: list[str] = typer.Argument(None, help=f"Of {', '.join(BENCHMARKS)}; by default all."),
    data_dir: Path = typer.Option(help="Holds the folders cola, rte, imdb, banking77 and books."),
    encoder: str = BERT,
    small_encoder: str = MINILM,
    decoder: str = GPT2,
    tuned_decoder: str = "HuggingFaceTB/SmolLM2-360M",
    layered: str = PYTHIA,
    random_weights: bool = typer.Option(False, help="Make models of the same sizes, and download nothing."),
    out: Path = typer.Option(Path("docs/results/speed"), help="The folder for each benchmark's JSON."),
) -> None:
    if unknown := set(names or ()) - BENCHMARKS.keys():
        raise typer.BadParameter(f"there is no benchmark {min(unknown)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.
    # PyTorch's float32 products are not rounded on a GPU, so neither are our heads'. The variable is for children.
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    jax.config.update("jax_default_matmul_precision", "highest")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(
            encoder, small_encoder, decoder, tuned_decoder, layered, data_dir, random_weights, Path(scratch)
        )
        for name in names or BENCHMARKS:
            with empty_store(), compile_clock() as compiling:
                figures = pkgutil.resolve_name(f"experiments.benchmarks.{BENCHMARKS[name]}")(inputs)
            figures["compile_seconds"] = compiling.seconds
            write_json(out / f"{name}.json", {**environment(), "random_weights": random_weights, "figures": figures})
            print(name, json.dumps(figures, indent=1), flush=True)


if __name__ == "__main__":
    typer.run(main)
