"""Speed, always beside a peer in the same run. Needs the `dev` extra and an idle machine."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from experiments.benchmarks import decoding, extraction, head_step, layer_epoch, whole_run
from experiments.benchmarks.timing import Inputs
from experiments.records import environment, write_json

BENCHMARKS: dict[str, Callable[[Inputs], dict[str, Any]]] = {
    "extraction": extraction.measure,
    "head-step": head_step.measure,
    "whole-run": whole_run.measure,
    "layer-epoch": layer_epoch.measure,
    "scoring": decoding.measure_scoring,
    "generation": decoding.measure_generation,
}
_NAMES_HELP = f"Of {', '.join(BENCHMARKS)}; by default all."


def main(
    names: list[str] = typer.Argument(None, help=_NAMES_HELP),
    data_dir: Path = typer.Option(help="Holds the folders cola, banking77 and books."),
    encoder: str = "google-bert/bert-base-uncased",
    decoder: str = "openai-community/gpt2",
    layered: str = "EleutherAI/pythia-70m",
    out: Path = typer.Option(Path("docs/results/speed"), help="The folder for each benchmark's JSON."),
) -> None:
    if unknown := set(names or ()) - BENCHMARKS.keys():
        raise typer.BadParameter(f"there is no benchmark {min(unknown)}")
    for name in names or BENCHMARKS:
        figures = BENCHMARKS[name](Inputs(encoder, decoder, layered, data_dir))
        write_json(out / f"{name}.json", {**environment(), "figures": figures})
        print(name, json.dumps(figures, indent=1))


if __name__ == "__main__":
    typer.run(main)
