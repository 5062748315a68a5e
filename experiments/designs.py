"""The comparisons that settle two defaults: how pairs are read, and what `fusion` is. Only `train` is ever read."""

from dataclasses import dataclass
from typing import Any, ClassVar

import typer
from flax import nnx

import glot_jax as gj
from experiments.heads import NO_FLOOR
from experiments.options import BERT, Setup, command
from experiments.tasks import TASKS
from glot_jax.poolers.base import BackboneFacts
from glot_jax.poolers.fusion import MixedGlot


@dataclass(frozen=True, kw_only=True)
class MixAloneConfig(gj.poolers.FusionConfig):
    name: ClassVar[str] = "mix-alone"
    reads_layer_means: ClassVar[bool] = False

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> MixedGlot:
        return MixedGlot(source.width, len(self.reads(source.depth)), self, rngs=rngs)


def designs(question: str, depth: int) -> dict[str, dict[str, Any]]:
    """Each design's settings for `TextClassifier`."""
    if question == "pairs":
        return {way: {"pairs": way} for way in ("joint", "compare", "concat")}
    quarters = tuple(depth * quarter // 4 for quarter in range(1, 5))
    poolers = {
        "mix and Cayley, dropout 0.2": gj.poolers.FusionConfig(layers=quarters, dropout=0.2),
        "mix and Cayley, dropout 0.5": gj.poolers.FusionConfig(layers=quarters, dropout=0.5),
        "mix alone, dropout 0.2": MixAloneConfig(layers=quarters, dropout=0.2),
        "one layer and Cayley, dropout 0.2": gj.poolers.FusionConfig(layers=quarters[2:3], dropout=0.2),
        "glot": "glot",
    }
    return {name: {"pooler": pooler} for name, pooler in poolers.items()}


def main(
    setup: Setup,
    question: str = typer.Argument(help="pairs or fusion."),
    task_name: str = typer.Argument(),
    design: list[str] = typer.Option([], help="Only these designs; by default all."),
) -> None:
    task, backbone = TASKS[task_name], setup.backbone
    train = setup.read(task.name, "train")
    record = setup.record(f"designs/{question}-{task.name}", train)

    def run(settings: dict[str, Any], seed: int) -> dict[str, Any]:
        estimator = task.estimator(backbone, seed, training=NO_FLOOR, **settings).fit(*train)
        best = estimator.report_["best_epoch"]
        return {**estimator.history_[best - 1], "best_epoch": best, **estimator.report_["pooler"]}

    for seed in range(setup.seeds):
        for name, settings in designs(question, backbone.depth).items():
            if design and name not in design:
                continue
            cell = record.cell(f"{name}, seed {seed}", run, settings, seed)
            print(f"{name}, seed {seed}:", *(f"{metric} {cell[metric]:.3f}" for metric in ("loss", *task.metrics)))


app = command(main, BERT)
if __name__ == "__main__":
    app()
