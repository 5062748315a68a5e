"""Each token pooler on CoLA with default settings: trained on `train` alone, scored once on `validation`."""

from pathlib import Path
from typing import Any

import numpy as np
import typer

import glot_jax as gj
from experiments.records import Record, read_columns

POOLERS: dict[str, Any] = {
    "glot": "glot",
    "glot, no edges": gj.poolers.GlotConfig(density=0.0),
    **{name: name for name in ("adapool", "mean", "max", "cls")},
}


def main(
    data_dir: Path = typer.Option(help="Holds cola/train.jsonl and cola/validation.jsonl."),
    model: str = "google-bert/bert-base-uncased",
    seeds: int = 3,
    out: Path = Path("docs/results/cola.json"),
) -> None:
    train, test = (
        read_columns(data_dir / f"cola/{split}.jsonl", "sentence", "label") for split in ("train", "validation")
    )
    backbone = gj.Backbone.from_pretrained(model)
    record = Record(out, {"model": model, "revision": backbone.revision})

    def run(pooler: Any, seed: int) -> dict[str, Any]:
        classifier = gj.TextClassifier(backbone, pooler, random_state=seed).fit(*train)
        return {
            **classifier.evaluate(*test),
            "best_epoch": classifier.report_["best_epoch"],
            **classifier.report_["pooler"],
        }

    for name, pooler in POOLERS.items():
        scores = [record.cell(f"{name}, seed {seed}", run, pooler, seed)["mcc"] for seed in range(seeds)]
        print(f"{name:<16} MCC {np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})")


if __name__ == "__main__":
    typer.run(main)
