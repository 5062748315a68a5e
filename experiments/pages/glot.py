"""GLOT's page."""

from collections.abc import Iterator

import numpy as np

from experiments.glot.glue import GLUE
from experiments.glot.retrieval import UNTRAINED, WITH_FLOOR
from experiments.heads import NO_EDGES, TOKEN_POOLERS
from experiments.pages.results import Results, Run, Sections, beside_published, spread, table
from experiments.tasks import TASKS


def sections(results: Results) -> Sections:
    return {
        "GLUE, validation": results.scores("scores", GLUE, ["majority", *TOKEN_POOLERS, "best-layer", "all-layers"]),
        "GLUE by the paper's protocol": _protocol(results),
        "Ablations": _ablations(results),
        "IMDB": results.scores("scores", ["imdb"], TOKEN_POOLERS),
        "Signal in noise, accuracy by form and share of noise": _noise(results),
        "After contrastive training": _retrieval(results),
    }


def _protocol(results: Results) -> Iterator[str]:
    def column(task: str, run: Run) -> dict[str, str]:
        found = run.by_variant(TASKS[task].metrics[0])
        thresholds = [values for name, values in found.items() if name.startswith("glot")]
        best = {"glot": max(thresholds, key=lambda values: float(np.mean(values)))} if thresholds else {}
        return {name: spread(values) for name, values in (found | best).items()}

    for model, runs in results.by_model("protocol", GLUE).items():
        yield table(model, {task: beside_published(column(task, run), model, task) for task, run in runs.items()})
        yield "`glot` is the best of the thresholds. That, and each epoch, is chosen on the split that is reported."


def _ablations(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("scores", GLUE).items():
        for task, run in runs.items():
            names = [name for name in run.by_variant("density") if name.startswith("glot")]
            if set(names) - {"glot", NO_EDGES}:
                metric = TASKS[task].metrics[0]
                yield table(
                    f"{model}, {task}", {metric: run.column(metric), "pairs joined": run.column("density")}, names
                )


def _noise(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("noise").items():
        columns = {name: beside_published(run.column("accuracy"), model, name) for name, run in runs.items()}
        yield table(model, columns, TOKEN_POOLERS)


def _retrieval(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("retrieval").items():
        for name, run in runs.items():
            corner = f"{model}, {name}, after {run.settings['train_rows']:,} pairs of {run.settings['train']}"
            columns = {metric: run.column(metric) for metric in next(iter(run.cells.values()))}
            yield table(corner, columns, [UNTRAINED, *TOKEN_POOLERS, *(name + WITH_FLOOR for name in TOKEN_POOLERS)])
