"""Poolers on one task with default settings: trained on `train` alone, and scored once on the reported split."""

from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import typer
from sklearn.metrics import accuracy_score, f1_score

import glot_jax as gj
from experiments.records import Record
from experiments.tasks import TASKS

ABLATIONS = {"glot, no edges": gj.poolers.GlotConfig(density=0.0)}


def main(
    task_name: str,
    poolers: list[str],
    data_dir: Path = typer.Option(help="Holds a folder for the task."),
    model: str = "google-bert/bert-base-uncased",
    seeds: int = 3,
    out: Path = Path("docs/results/scores"),
) -> None:
    task, backbone = TASKS[task_name], gj.Backbone.from_pretrained(model)
    train, test = task.read(data_dir, "train"), task.read(data_dir, task.split)
    record = Record(out / f"{task.name}-{Path(model).name}.json", {"model": model, "revision": backbone.revision})

    def run(pooler: str, seed: int) -> dict[str, Any]:
        estimator = task.estimator(backbone, seed, pooler=ABLATIONS.get(pooler, pooler)).fit(*train)
        estimator._store(test[0])  # The other seeds read these texts too.
        report = estimator.report_
        return {**estimator.evaluate(*test), "best_epoch": report["best_epoch"], **report["pooler"]}

    if len(set(train[1])) == 2:
        guesses = [mode(train[1])] * len(test[1])
        print(f"{'majority':<16} accuracy {accuracy_score(test[1], guesses):.3f}  f1 {f1_score(test[1], guesses):.3f}")
    for pooler in poolers:
        cells = [record.cell(f"{pooler}, seed {seed}", run, pooler, seed) for seed in range(seeds)]
        found = {metric: [cell[metric] for cell in cells] for metric in task.metrics}
        print(
            f"{pooler:<15}", *(f" {name} {np.mean(x):.3f} ({min(x):.3f} to {max(x):.3f})" for name, x in found.items())
        )


if __name__ == "__main__":
    typer.run(main)
