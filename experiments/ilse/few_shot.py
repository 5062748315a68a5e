"""A point of a few-shot curve with our defaults: each seed draws its own rows of each class, and holds some out."""

from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.options import Setup
from experiments.tasks import TASKS


def run(setup: Setup, task: str, poolers: list[str], shots: int) -> None:
    train, test = setup.read(task, "train"), setup.read(task, TASKS[task].split)
    record = setup.record(f"few-shot/{task}-{shots}", (train, test), shots=shots, **scoring.partial_copy(task, train))
    scoring.score(setup, record, TASKS[task], scoring.with_poolers(poolers, shots=shots), train, test)


def cost(model: Model, task: str, poolers: list[str], shots: int) -> Cost:
    return heads_cost(model, task, poolers, shots * TASKS[task].classes)
