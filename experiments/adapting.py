"""Score against cost, from a probe to full fine-tuning. Each run has a process of its own, and an empty store."""

import time
from typing import Any

import glot_jax as gj
from experiments import heads
from experiments.benchmarks import timing
from experiments.options import MINILM, Setup, command
from experiments.tasks import TASKS

WAYS = ["probe", "glot", "fusion", "top blocks", "lora", "full"]


def main(setup: Setup, task: list[str] = ["cola"], way: list[str] = WAYS) -> None:
    for name in task:
        rows = setup.read(name, "train"), setup.read(name, TASKS[name].split)

        def run(settings: dict[str, Any], seed: int, name: str = name, rows: Any = rows) -> dict[str, float]:
            with timing.empty_store():
                return timing.in_own_process(_run, setup, name, *rows, settings, seed)

        variants = {choice: _settings(choice, setup.backbone.depth) for choice in way}
        heads.fill(setup.record(f"adapting/{name}", rows), variants, setup.seeds, run, TASKS[name].metrics)


def _settings(way: str, depth: int) -> dict[str, Any]:
    """The top blocks are the last third."""
    adaptations = {"top blocks": gj.TopBlocks(max(1, depth // 3)), "lora": gj.Lora(), "full": gj.FullFineTuning()}
    return {"pooler": way if way in ("glot", "fusion") else "mean", "adapt": adaptations.get(way)}


def _run(
    setup: Setup, task: str, train: heads.Rows, test: heads.Rows, settings: dict[str, Any], seed: int
) -> dict[str, float]:
    """The time is that of `fit`: loading the weights, extraction, compiling and training."""
    kind = gj.TextRegressor if "spearman" in TASKS[task].metrics else gj.TextClassifier
    started = time.perf_counter()
    model = kind(setup.backbone, random_state=seed, long_texts="cut", **settings).fit(*train)
    costs = {"seconds": time.perf_counter() - started, "peak_gigabytes": timing.jax_peak_gigabytes()}
    return model.evaluate(*test) | costs | {"parameters": model.report_["parameters"]}


app = command(main, MINILM)
if __name__ == "__main__":
    app()
