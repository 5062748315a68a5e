"""Signal in noise. A task is a form and a share of noise, as in leaky-0.9: only the paper's form leaks."""

from dataclasses import replace
from typing import Any

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.glot.protocol import EPOCHS, papers_pooler
from experiments.options import Setup
from experiments.tasks import Task

_LENGTH = 128
_TASK = Task("signal_in_noise", "test", ("accuracy",), (2000, 500), _LENGTH)


def run(setup: Setup, task: str, poolers: list[str], papers_head: bool, train_rows: int = 2000) -> None:
    form, _, share = task.partition("-")
    train, test = (
        gj.signal_in_noise(rows, noise_ratio=float(share), leaky=form == "leaky", seed=seed)
        for seed, rows in enumerate([train_rows, train_rows // 4])
    )
    # The paper's cut drops more of class 0's items, so the fair form is read whole.
    settings: dict[str, Any] = {"max_length": min(_LENGTH, setup.backbone.max_length) if form == "leaky" else None}
    record = setup.record(
        f"{'noise-protocol' if papers_head else 'noise'}/{task}", (train, test), train_rows=train_rows
    )
    if papers_head:
        settings["training"] = replace(gj.Training.glot_paper(), learning_rate=1e-4, metric="accuracy")
        variants = {name: {"pooler": papers_pooler(name, gnn_layers=4, gnn_width=64), **settings} for name in poolers}
        scoring.score(setup, record, _TASK, variants, train, test, validation=test)
    else:
        scoring.score(setup, record, _TASK, scoring.with_poolers(poolers, **settings), train, test)


def cost(model: Model, task: str, poolers: list[str], papers_head: bool, train_rows: int = 2000) -> Cost:
    return heads_cost(model, _TASK, poolers, train_rows, EPOCHS if papers_head else 10)
