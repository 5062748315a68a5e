"""The GLOT paper's own protocol, which flatters: three epochs, with the epoch and τ chosen on the reported split."""

from dataclasses import replace
from typing import Any

import glot_jax as gj
from experiments import heads
from experiments.glot.glue import TRAIN_ROWS
from experiments.options import BERT, Setup, command
from experiments.tasks import TASKS

BASELINES = ["cls", "mean", "max", "adapool"]
THRESHOLDS = [0.0, 0.2, 0.4, 0.6, 0.8]


def main(
    setup: Setup, task: list[str] = ["cola", "stsb"], baseline: list[str] = BASELINES, tau: list[float] = THRESHOLDS
) -> None:
    for name in task:
        train, test, samples = read_splits(setup, name)
        settings = authors_settings(setup, name)
        variants = {label: {"pooler": pooler, **settings} for label, pooler in poolers(baseline, tau).items()}
        record = setup.record(f"protocol/{name}", (train, test), **samples)
        heads.score(setup, record, TASKS[name], variants, train, test, validation=test)


def poolers(baselines: list[str], thresholds: list[float]) -> dict[str, object]:
    papers_forms = {"adapool": gj.poolers.AdaPoolConfig(standardise=False)}
    found: dict[str, object] = {name: papers_forms.get(name, name) for name in baselines}
    return found | {f"glot, tau {tau:g}": gj.poolers.GlotConfig(tau=tau, standardise=False) for tau in thresholds}


def read_splits(setup: Setup, task: str) -> tuple[heads.Rows, heads.Rows, dict[str, int]]:
    """The authors train on the first rows of the three largest tasks."""
    (texts, labels), test, samples = heads.read_splits(setup, task)
    most = TRAIN_ROWS.get(task)
    return (texts[:most], labels[:most]), test, samples


def authors_settings(setup: Setup, task: str) -> dict[str, Any]:
    """An estimator's arguments, but for the pooler."""
    training = replace(gj.Training.glot_paper(), metric=TASKS[task].metrics[0])
    max_length = min(512 if task == "imdb" else 128, setup.backbone.max_length)
    return {"training": training, "max_length": max_length} | ({} if task == "stsb" else {"pairs": "concat"})


app = command(main, BERT)
if __name__ == "__main__":
    app()
