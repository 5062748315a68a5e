"""Few-shot curves: each seed draws its own rows of each class, and holds some of those out."""

from collections import Counter

from experiments import heads
from experiments.options import PYTHIA, Setup, command
from experiments.tasks import TASKS


def main(
    setup: Setup,
    task: list[str] = ["emotion", "banking77"],
    pooler: list[str] = ["mean", "all-layers", "mlp", "set", "fc", "cayley"],
    shots: list[int] = [2, 8, 32, 128],
) -> None:
    for name in task:
        train, test = setup.read(name, "train"), setup.read(name, TASKS[name].split)
        smallest_class = min(Counter(train[1]).values())
        for count in (count for count in shots if count <= smallest_class):
            record = setup.record(f"few-shot/{name}-{count}", (train, test), shots=count)
            heads.score(setup, record, TASKS[name], heads.with_poolers(pooler, shots=count), train, test)


app = command(main, PYTHIA)
if __name__ == "__main__":
    app()
