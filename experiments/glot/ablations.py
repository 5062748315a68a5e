"""GLOT with each fixed threshold, with each convolution, and with no edges."""

import glot_jax as gj
from experiments import heads
from experiments.glot.glue import TRAIN_ROWS
from experiments.options import BERT, Setup, command
from experiments.tasks import TASKS


def main(
    setup: Setup,
    task: list[str] = ["cola"],
    tau: list[float] = [0.0, 0.2, 0.4, 0.6, 0.8],
    convolution: list[str] = ["gcn", "gin"],
) -> None:
    variants = {
        **heads.with_poolers(["glot", heads.NO_EDGES]),
        **{f"glot, tau {value:g}": {"pooler": gj.poolers.GlotConfig(tau=value)} for value in tau},
        **{f"glot, {name}": {"pooler": gj.poolers.GlotConfig(convolution=name)} for name in convolution},
    }
    for name in task:
        train, test, samples = heads.read_splits(setup, name, TRAIN_ROWS.get(name))
        record = setup.record(f"scores/{name}", (train, test), **samples)
        heads.score(setup, record, TASKS[name], variants, train, test)


app = command(main, BERT)
if __name__ == "__main__":
    app()
