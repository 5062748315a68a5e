"""The layer poolers, trained on STS-B alone, then scored on its test split and zero-shot on seven other sets."""

from typing import Any

import typer

import glot_jax as gj
from experiments import heads
from experiments.ilse.protocol import authors_settings
from experiments.options import PYTHIA, Setup, command

SIMILARITY = ["stsb", "sts12", "sts13", "sts14", "sts15", "sts16", "biosses", "sickr"]


def main(
    setup: Setup,
    task: list[str] = SIMILARITY,
    pooler: list[str] = heads.LAYER_POOLERS,
    protocol: bool = typer.Option(False, help="Train as the paper does, and not with our defaults."),
) -> None:
    train, tests = setup.read("stsb", "train"), {name: setup.read(name, "test") for name in task}
    validation = setup.read("stsb", "validation") if protocol else None

    def run(settings: dict[str, Any], seed: int) -> dict[str, float]:
        settings = {"training": heads.NO_FLOOR} | settings
        encoder = gj.SentenceEncoder(setup.backbone, random_state=seed, long_texts="cut", **settings)
        encoder.fit(*train, validation=validation)
        return {name: heads.evaluate(encoder, rows)["spearman"] for name, rows in tests.items()}

    # As in the paper, no linear map follows a pooler. So that a trained baseline is there too, one follows the last.
    variants = {**heads.with_poolers(pooler, projection=False), "best-layer, projected": {"pooler": "best-layer"}}
    if protocol:
        variants = {name: authors_settings(name) | {"projection": False} for name in pooler}
    record = setup.record(f"similarity/{'protocol' if protocol else 'stsb'}", (train, validation, tests), tasks=task)
    heads.fill(record, variants, setup.seeds, run, task)


app = command(main, PYTHIA)
if __name__ == "__main__":
    app()
