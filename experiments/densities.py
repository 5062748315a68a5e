"""The share of token pairs that GLOT joins on each backbone, at the paper's τ = 0.6 and as calibrated by default."""

from pathlib import Path
from typing import Any

import numpy as np
import typer

import glot_jax as gj
from experiments.files import DEFAULT_OUT, public_name, read_columns
from experiments.records import Record, digest

MODELS = [
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased",
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
]


def density(texts: list[np.ndarray], tau: float) -> float:
    units = [states / np.linalg.norm(states, axis=1, keepdims=True) for states in texts]
    return float(np.concatenate([(x @ x.T)[np.triu_indices(len(x), 1)] > tau for x in units]).mean())


def main(
    data_dir: Path = typer.Option(help="Holds cola/train.jsonl."),
    model: list[str] = MODELS,
    rows: int = typer.Option(200, help="Random sentences to calibrate on, and as many others to measure on."),
    out: Path = typer.Option(DEFAULT_OUT, help="The folder of results."),
) -> None:
    table = np.array(read_columns(data_dir / "cola/train.jsonl", "sentence", "label"))
    texts, labels = table[:, np.random.default_rng(0).permutation(table.shape[1])[: 2 * rows]]
    weights = digest([gj.Backbone.from_pretrained(name).digest for name in model])
    record = Record(out, "densities", {"rows": rows}, (texts.tolist(), labels.tolist()), weights)

    def run(name: str) -> dict[str, Any]:
        backbone = gj.Backbone.from_pretrained(name)
        classifier = gj.TextClassifier(backbone, training=gj.Training(max_epochs=1), long_texts="cut")
        tau = classifier.fit(texts[:rows], labels[:rows]).report_["pooler"]["tau"]
        unseen = [layers[-1] for layers in backbone.hidden_states(texts[rows:], max_length=backbone.max_length)]
        return {
            "density_at_0.6": density(unseen, 0.6),
            "calibrated_tau": tau,
            "calibrated_density": density(unseen, tau),
        }

    if len({*map(public_name, model)}) < len({*model}):
        raise typer.BadParameter("two of the models' folders have the same name; rename one")
    for name in model:
        print(name, record.cell(public_name(name), run, name))


if __name__ == "__main__":
    typer.run(main)
