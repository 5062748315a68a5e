"""The layer poolers, trained on STS-B alone, then scored on its test split and zero-shot on seven other sets."""

from typing import Any

import glot_jax as gj
from experiments import heads
from experiments.options import PYTHIA, Setup, command

SIMILARITY = ["stsb", "sts12", "sts13", "sts14", "sts15", "sts16", "biosses", "sickr"]


def main(setup: Setup, task: list[str] = SIMILARITY, pooler: list[str] = heads.LAYER_POOLERS) -> None:
    train, tests = setup.read("stsb", "train"), {name: setup.read(name, "test") for name in task}

    def run(settings: dict[str, Any], seed: int) -> dict[str, float]:
        encoder = gj.SentenceEncoder(setup.backbone, training=heads.NO_FLOOR, random_state=seed, **settings).fit(*train)
        return {name: heads.evaluate(encoder, rows)["spearman"] for name, rows in tests.items()}

    # As in the paper, no linear map follows a pooler. So that a trained baseline is there too, one follows the last.
    variants = {**heads.with_poolers(pooler, projection=False), "best-layer, projected": {"pooler": "best-layer"}}
    heads.fill(setup.record("similarity/stsb", tasks=task), variants, setup.seeds, run, task)


app = command(main, PYTHIA)
if __name__ == "__main__":
    app()
