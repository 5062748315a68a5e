"""The GLOT paper's own protocol, which flatters: three epochs, with the epoch and τ chosen on the reported split."""

from dataclasses import replace

import glot_jax as gj
from experiments import heads
from experiments.options import BERT, Setup, command
from experiments.tasks import TASKS


def main(
    setup: Setup,
    task: list[str] = ["cola", "stsb"],
    baseline: list[str] = ["cls", "mean", "max", "adapool"],
    tau: list[float] = [0.0, 0.2, 0.4, 0.6, 0.8],
) -> None:
    poolers: dict[str, object] = {name: name for name in baseline}
    if "adapool" in poolers:
        poolers["adapool"] = gj.poolers.AdaPoolConfig(standardise=False)
    poolers |= {f"glot, tau {value:g}": gj.poolers.GlotConfig(tau=value, standardise=False) for value in tau}
    max_length = min(128, setup.backbone.max_length)
    for name in task:
        training = replace(gj.Training.glot_paper(), metric=TASKS[name].metrics[0])
        train, test = setup.read(name, "train"), setup.read(name, TASKS[name].split)
        settings = {"training": training, "max_length": max_length, **({} if name == "stsb" else {"pairs": "concat"})}
        variants = {label: {"pooler": pooler, **settings} for label, pooler in poolers.items()}
        heads.score(setup, setup.record(f"protocol/{name}"), TASKS[name], variants, train, test, validation=test)


app = command(main, BERT)
if __name__ == "__main__":
    app()
