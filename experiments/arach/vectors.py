"""Whether ARACH's last hub, which summarises the whole text, is a better vector than the last token."""

import glot_jax as gj
from experiments import heads
from experiments.options import GPT2, Setup, command
from experiments.tasks import TASKS

# For a decoder, the pooler "cls" takes the last position.
_VARIANTS: heads.Variants = {
    "last token": {"pooler": "cls"},
    "last token, under ARACH": {"pooler": "cls", "plugin": gj.Arach(-0.5)},
    "last hub": {"pooler": "cls", "plugin": gj.Arach(-0.5, pooled="hubs")},
    "mean of tokens": {"pooler": "mean"},
    "mean of hubs": {"pooler": "mean", "plugin": gj.Arach(-0.5, pooled="hubs")},
}


def main(setup: Setup, task: list[str] = ["cola", "emotion"], train_rows: int = 2000) -> None:
    for name in task:
        train, test = heads.sample(setup.read(name, "train"), train_rows), setup.read(name, TASKS[name].split)
        record = setup.record(f"hub-vectors/{name}", (train, test), train_rows=len(train[0]))
        heads.score(setup, record, TASKS[name], _VARIANTS, train, test)


app = command(main, GPT2)
if __name__ == "__main__":
    app()
