"""Score against cost, from a probe to full fine-tuning. Each run has a process of its own, and an empty store."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import glot_jax as gj
from experiments import scoring
from experiments.benchmarks import timing
from experiments.estimates import Cost, Design, Model
from experiments.options import Setup
from experiments.records import on_epoch
from experiments.tasks import TASKS

WAYS = ["probe", "glot", "fusion", "top blocks", "lora", "full"]


def run(setup: Setup, task: str, ways: list[str], epoch_by: str = "loss") -> None:
    """`epoch_by` is the held-out figure that chooses the epoch: "loss", as by default, or "score"."""
    rows = setup.read(task, "train"), setup.read(task, TASKS[task].split)
    training = gj.Training(metric=epoch_by)
    variants = {way: _settings(way, setup.backbone.depth) | {"training": training} for way in ways}
    score = partial(isolated, _fit, setup, task, *rows)
    departures = {} if epoch_by == "loss" else {"epoch_by": epoch_by}
    scoring.fill(
        setup.record(f"adapting/{task}", rows, **departures), variants, setup.seeds, score, TASKS[task].metrics
    )


def cost(model: Model, task: str, ways: list[str], **_: Any) -> Cost:
    """Each is taken to be three epochs through the whole backbone, forwards and back."""
    rows, tokens = TASKS[task].rows[0], TASKS[task].tokens
    designs = [Design.named(way, rows=rows, tokens=tokens, epochs=3) for way in ways]
    designs = [own._replace(adapt=_settings(own.name, model.depth)["adapt"]) for own in designs]
    return Cost(len(ways), 0, 0, 9 * model.forward(rows * tokens), designs=tuple(designs))


def isolated(work: Callable[..., Any], *arguments: Any) -> Any:
    """`work` gives a cell's figures and its epochs, which reach the log once its process has ended."""
    with timing.empty_store():
        figures, epochs = timing.in_own_process(work, *arguments)
    for epoch in epochs:
        on_epoch(epoch)
    return figures


def _settings(way: str, depth: int) -> dict[str, Any]:
    """The top blocks are the last third."""
    adaptations = {"top blocks": gj.TopBlocks(max(1, depth // 3)), "lora": gj.Lora(), "full": gj.FullFineTuning()}
    return {"pooler": way if way in ("glot", "fusion") else "mean", "adapt": adaptations.get(way)}


def _fit(
    setup: Setup, task: str, train: scoring.Rows, test: scoring.Rows, settings: dict[str, Any], seed: int
) -> tuple[dict[str, float], list[Any]]:
    """The time is that of `fit`: loading the weights, extraction, compiling and training."""
    kind = gj.TextRegressor if "spearman" in TASKS[task].metrics else gj.TextClassifier
    epochs: list[Any] = []
    started = time.perf_counter()
    model = kind(setup.backbone, random_state=seed, long_texts="cut", **settings).fit(*train, callback=epochs.append)
    costs = {"seconds": time.perf_counter() - started, "peak_gigabytes": timing.jax_peak_gigabytes()}
    return model.evaluate(*test) | costs | {"parameters": model.report_["parameters"]}, epochs
