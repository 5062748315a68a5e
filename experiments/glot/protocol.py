"""The GLOT paper's own protocol, which flatters: three epochs, with the epoch and τ chosen on the reported split."""

from dataclasses import replace
from typing import Any

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.options import Setup
from experiments.scoring import NO_EDGES, Rows
from experiments.tasks import TASKS

BASELINES = ["cls", "mean", "max", "adapool", NO_EDGES]
THRESHOLDS = [0.0, 0.2, 0.4, 0.6, 0.8]
# The authors train on the first rows of the three largest tasks.
TRAIN_ROWS = dict.fromkeys(["qqp", "mnli", "mnli_mismatched", "qnli"], 20_000)
EPOCHS = 3


def papers_pooler(name: str, tau: float = 0.6, **head: Any) -> object:
    """Nothing is standardised. `head` holds any of GLOT's settings but its graph."""
    forms = {
        "adapool": gj.poolers.AdaPoolConfig(standardise=False),
        NO_EDGES: gj.poolers.GlotConfig(density=0.0, standardise=False, **head),
        "glot": gj.poolers.GlotConfig(tau=tau, standardise=False, **head),
    }
    return forms.get(name, name)


def run(
    setup: Setup,
    task: str,
    baselines: list[str] = BASELINES,
    taus: list[float] = THRESHOLDS,
    train_rows: int | None = None,
    test_rows: int | None = None,
) -> None:
    train, test, samples = read_splits(setup, task, train_rows)
    if test_rows:
        test = scoring.sample(test, test_rows)
        samples["test_rows"] = len(test[0])
    poolers = {name: papers_pooler(name) for name in baselines}
    poolers |= {f"glot, tau {tau:g}": gj.poolers.GlotConfig(tau=tau, standardise=False) for tau in taus}
    variants = {name: {"pooler": pooler, **authors_settings(setup, task)} for name, pooler in poolers.items()}
    record = setup.record(f"protocol/{task}", (train, test), **samples)
    scoring.score(setup, record, TASKS[task], variants, train, test, validation=test)


def cost(
    model: Model, task: str, baselines: list[str] = BASELINES, taus: list[float] = THRESHOLDS, **rows: int
) -> Cost:
    reported = TASKS[task]._replace(rows=(TASKS[task].rows[0], rows.get("test_rows") or TASKS[task].rows[1]))
    trained = rows.get("train_rows") or TRAIN_ROWS.get(task)
    return heads_cost(model, reported, baselines + ["glot"] * len(taus), trained, EPOCHS)


def read_splits(setup: Setup, task: str, train_rows: int | None = None) -> tuple[Rows, Rows, dict[str, int]]:
    (texts, labels), test, samples = scoring.read_splits(setup, task, train_rows)
    most = TRAIN_ROWS.get(task)
    return (texts[:most], labels[:most]), test, samples


def authors_settings(setup: Setup, task: str) -> dict[str, Any]:
    """An estimator's arguments, but for the pooler."""
    training = replace(gj.Training.glot_paper(), metric=TASKS[task].metrics[0])
    max_length = min(512 if task == "imdb" else 128, setup.backbone.max_length)
    return {"training": training, "max_length": max_length} | ({} if task == "stsb" else {"pairs": "concat"})
