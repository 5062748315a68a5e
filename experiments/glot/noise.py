"""Signal in noise: in the paper's form, which leaks, and in one where only the words' arrangement decides."""

import typer

import glot_jax as gj
from experiments import heads
from experiments.options import BERT, Setup, command
from experiments.tasks import Task

# The paper cuts texts at 128 tokens. That drops more of class 0's items, so the fair form is read whole.
_MAX_LENGTHS = {"leaky": 128, "fair": None}


def main(
    setup: Setup,
    pooler: list[str] = heads.TOKEN_POOLERS[:-1],
    ratio: list[float] = [0.2, 0.5, 0.8, 0.9],
    form: list[str] = typer.Option(list(_MAX_LENGTHS), help="leaky or fair."),
    train_rows: int = 2000,
) -> None:
    for name in form:
        for share in ratio:
            train, test = (
                gj.signal_in_noise(rows, noise_ratio=share, leaky=name == "leaky", seed=seed)
                for seed, rows in enumerate([train_rows, train_rows // 4])
            )
            record = setup.record(f"noise/{name}-{share}", (train, test), train_rows=train_rows)
            variants = heads.with_poolers(pooler, max_length=_MAX_LENGTHS[name])
            heads.score(setup, record, Task("signal_in_noise", "test"), variants, train, test)


app = command(main, BERT)
if __name__ == "__main__":
    app()
