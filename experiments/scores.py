"""Poolers on any tasks, with default settings: trained on `train` alone, and scored once on the reported split."""

from statistics import mode

from sklearn.metrics import accuracy_score, f1_score

from experiments import heads
from experiments.options import BERT, Setup, command
from experiments.tasks import TASKS


def main(setup: Setup, task: list[str], pooler: list[str] = heads.TOKEN_POOLERS, train_rows: int | None = None) -> None:
    for name in task:
        train, test, samples = heads.read_splits(setup, name, train_rows)
        record = setup.record(f"scores/{name}", (train, test), **samples)
        if "accuracy" in TASKS[name].metrics:
            record.cell("majority", _majority, train[1], test[1])
        heads.score(setup, record, TASKS[name], heads.with_poolers(pooler), train, test)


def _majority(seen: list[int], truth: list[int]) -> dict[str, float]:
    guesses = [mode(seen)] * len(truth)
    f1 = f1_score(truth, guesses, average="binary" if set(seen) == {0, 1} else "macro")
    return {"accuracy": accuracy_score(truth, guesses), "f1": f1}


app = command(main, BERT)
if __name__ == "__main__":
    app()
