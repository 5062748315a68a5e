"""What the experiments on heads share: one cell for each variant and seed, scored once on the reported split."""

from collections.abc import Callable, Iterable, Mapping
from statistics import mode
from typing import Any

import jax
import numpy as np
from flax import nnx
from sklearn.metrics import accuracy_score, f1_score

import glot_jax as gj
from experiments.estimates import Cost, Model, heads_cost
from experiments.options import Setup
from experiments.records import Record, on_epoch
from experiments.tasks import TASKS, Task
from glot_jax.poolers.base import BackboneFacts
from glot_jax.tables.benchmarks import BENCHMARKS

NO_EDGES = "glot, no edges"
TOKEN_POOLERS = ["cls", "mean", "max", "adapool", NO_EDGES, "glot", "fusion"]
LAYER_POOLERS = ["mean", "best-layer", "all-layers", "weighted", "mlp", "dwatt", "set", "fc", "cayley"]

# The papers' tables compare poolers by themselves, and on one split whatever a task's size.
NO_FLOOR = gj.Training(floor=False, held_out=0.1)

Rows = tuple[list[Any], Any]
# For each name, an estimator's settings.
Variants = Mapping[str, dict[str, Any]]


def with_poolers(names: Iterable[str], **settings: Any) -> Variants:
    ablations = {NO_EDGES: gj.poolers.GlotConfig(density=0.0)}
    return {name: {"pooler": ablations.get(name, name), **settings} for name in names}


def sample(rows: Rows, most: int | None) -> Rows:
    """Seeded, and in the rows' own order."""
    return take(rows, np.random.default_rng(0).permutation(len(rows[0]))[:most])


def take(rows: Rows, numbers: np.ndarray | list[int]) -> Rows:
    chosen = np.sort(numbers)
    return [rows[0][row] for row in chosen], rows[1] and [rows[1][row] for row in chosen]


def of_classes(rows: Rows, classes: Iterable[Any]) -> Rows:
    kept = set(classes)
    return take(rows, [row for row, label in enumerate(rows[1]) if label in kept])


def read_splits(setup: Setup, task: str, train_rows: int | None = None) -> tuple[Rows, Rows, dict[str, int]]:
    """The rows to train on and to report, and the sizes of any that are a sample.

    Where a data folder lacks the reported split, a seeded quarter of the training rows stands in for it. None can
    stand in for a benchmark's second split, such as MNLI's mismatched one.
    """
    benchmark, split = TASKS[task].name, TASKS[task].split
    whole = setup.read(benchmark, "train")
    samples = partial_copy(task, whole)
    if task != benchmark or has_split(setup, benchmark, split):
        test = setup.read(benchmark, split)
        if len(test[0]) < TASKS[task].rows[1]:
            samples["test_rows"] = len(test[0])
    else:
        order = np.random.default_rng(0).permutation(len(whole[0]))
        test, whole = (take(whole, rows) for rows in np.split(order, [len(order) // 4]))
        samples["held_out_rows"] = len(test[0])
    train = sample(whole, train_rows)
    if len(train[0]) < max(len(whole[0]), TASKS[task].rows[0]):
        samples["train_rows"] = len(train[0])
    return train, test, samples


def partial_copy(task: str, train: Rows) -> dict[str, int]:
    """A record's setting, where a data folder's whole training split lacks some of the benchmark's classes."""
    classes = len(set(train[1]))
    is_partial = len(train[0]) < TASKS[task].rows[0] and classes < TASKS[task].classes
    return {"copied_classes": classes} if is_partial else {}


def has_split(setup: Setup, task: str, split: str) -> bool:
    if setup.data_dir is None:
        return (task, split) != ("banking77", "validation")
    return BENCHMARKS[task].file(split, setup.data_dir).exists()


def count_parameters(config: gj.poolers.PoolerConfig, backbone: gj.Backbone | Model) -> dict[str, int]:
    """A pooler's trainable parameters, without the classifier, and the width of its vector."""
    facts = BackboneFacts(backbone.width, backbone.depth, causal=False)
    pooler = nnx.eval_shape(lambda: config.build_for(facts, nnx.Rngs(0)))
    weights = jax.tree.leaves(nnx.state(pooler, nnx.Param))
    return {"parameters": sum(array.size for array in weights), "width": pooler.output_width}


def evaluate(estimator: Any, test: Rows) -> dict[str, Any]:
    """Keeps the texts' states, since every other cell reads them too."""
    estimator.keep_states(test[0])
    return estimator.evaluate(*test)


def score(setup: Setup, record: Record, task: Task, variants: Variants, train: Rows, test: Rows, **fit: Any) -> None:
    def run(settings: dict[str, Any], seed: int) -> dict[str, Any]:
        estimator = task.estimator(setup.backbone, seed, **{"training": NO_FLOOR} | settings)
        report = estimator.fit(*train, **fit, callback=on_epoch).report_
        return {**evaluate(estimator, test), "best_epoch": report["best_epoch"], **report["pooler"]}

    fill(record, variants, setup.seeds, run, task.metrics)


def with_defaults(setup: Setup, task: str, poolers: list[str], train_rows: int | None = None) -> None:
    """Each pooler as it comes: trained on `train` alone, and scored once on the reported split."""
    train, test, samples = read_splits(setup, task, train_rows)
    record = setup.record(f"scores/{task}", (train, test), **samples)
    if "accuracy" in TASKS[task].metrics:
        record.cell("majority", _majority, train[1], test[1])
    score(setup, record, TASKS[task], with_poolers(poolers), train, test)


def defaults_cost(model: Model, task: str, poolers: list[str], train_rows: int | None = None) -> Cost:
    return heads_cost(model, task, poolers, train_rows)._replace(other_cells="accuracy" in TASKS[task].metrics)


def _majority(seen: list[int], truth: list[int]) -> dict[str, float]:
    guesses = [mode(seen)] * len(truth)
    f1 = f1_score(truth, guesses, average="binary" if set(seen) == {0, 1} else "macro")
    return {"accuracy": accuracy_score(truth, guesses), "f1": f1}


def cell_name(variant: str, seed: int) -> str:
    return f"{variant}, seed {seed}"


def fill(record: Record, variants: Variants, seeds: int, run: Callable[..., Any], shown: Iterable[str]) -> None:
    # `fusion` stores all that the others read, so starting with it saves a pass of the backbone.
    names = sorted(variants, key=lambda name: name != "fusion")
    arguments = {cell_name(name, seed): (variants[name], seed) for name in names for seed in range(seeds)}
    figures_of = record.cells(run, arguments)
    for name in names:
        cells = [figures_of[cell_name(name, seed)] for seed in range(seeds)]
        found = {metric: [cell[metric] for cell in cells] for metric in shown}
        figures = (f"{metric} {np.mean(x):.3f} ({min(x):.3f} to {max(x):.3f})" for metric, x in found.items())
        print(f"{record.name}, {name}:", *figures, flush=True)
