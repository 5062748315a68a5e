"""The comparisons that settle two defaults: how pairs are read, and what `fusion` is. Only `train` is ever read."""

from dataclasses import dataclass
from typing import Any, ClassVar

from flax import nnx

import glot_jax as gj
from experiments import scoring
from experiments.estimates import Cost, Model, heads_cost
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import TASKS
from glot_jax.poolers.base import BackboneFacts
from glot_jax.poolers.fusion import MixedGlot

PAIRS = ["joint", "compare", "concat"]
FUSIONS = [
    "mix and Cayley, dropout 0.2",
    "mix and Cayley, dropout 0.5",
    "mix alone, dropout 0.2",
    "one layer and Cayley, dropout 0.2",
    "glot",
]


@dataclass(frozen=True, kw_only=True)
class MixAloneConfig(gj.poolers.FusionConfig):
    name: ClassVar[str] = "mix-alone"
    reads_layer_means: ClassVar[bool] = False

    def build_for(self, source: BackboneFacts, rngs: nnx.Rngs) -> MixedGlot:
        return MixedGlot(source.width, len(self.reads(source.depth)), self, rngs=rngs)


def designs(depth: int) -> dict[str, dict[str, Any]]:
    """Each design's settings for `TextClassifier`."""
    quarters = tuple(depth * quarter // 4 for quarter in range(1, 5))
    poolers = [
        gj.poolers.FusionConfig(layers=quarters, dropout=0.2),
        gj.poolers.FusionConfig(layers=quarters, dropout=0.5),
        MixAloneConfig(layers=quarters, dropout=0.2),
        gj.poolers.FusionConfig(layers=quarters[2:3], dropout=0.2),
        "glot",
    ]
    fusions = {name: {"pooler": pooler} for name, pooler in zip(FUSIONS, poolers, strict=True)}
    return fusions | {way: {"pooler": "glot", "pairs": way} for way in PAIRS}


def run(setup: Setup, task: str, names: list[str]) -> None:
    train = setup.read(task, "train")

    def score(settings: dict[str, Any], seed: int) -> dict[str, Any]:
        estimator = TASKS[task].estimator(setup.backbone, seed, training=scoring.NO_FLOOR, **settings)
        report = estimator.fit(*train, callback=on_epoch).report_
        return {**estimator.history_[report["best_epoch"] - 1], "best_epoch": report["best_epoch"], **report["pooler"]}

    record = setup.record(f"designs/{'pairs' if names[0] in PAIRS else 'fusion'}-{task}", train)
    scoring.fill(record, {name: designs(setup.backbone.depth)[name] for name in names}, setup.seeds, score, ["loss"])


def cost(model: Model, task: str, names: list[str]) -> Cost:
    return heads_cost(model, task, ["glot" if name in PAIRS else "fusion" for name in names])
