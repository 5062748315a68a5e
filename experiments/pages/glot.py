"""GLOT's page."""

from collections.abc import Iterator

import numpy as np

from experiments.glot import search
from experiments.glot.glue import GLUE
from experiments.glot.retrieval import UNTRAINED, WITH_FLOOR
from experiments.heads import NO_EDGES, TOKEN_POOLERS
from experiments.pages.results import Results, Run, Sections, beside_published, mean_with_interval, spread, table
from experiments.tasks import TASKS


def sections(results: Results) -> Sections:
    return {
        "GLUE, validation": results.scores("scores", GLUE, ["majority", *TOKEN_POOLERS, "best-layer", "all-layers"]),
        "GLUE by the paper's protocol": _protocol(results),
        "The authors' search": _search(results),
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

    for model, runs in results.by_model("protocol", [*GLUE, "imdb"]).items():
        titles = {task: task + run.samples for task, run in runs.items()}
        yield table(model, {titles[task]: beside_published(column(task, runs[task]), model, task) for task in runs})
        yield "`glot` is the best of the thresholds. That, and each epoch, is chosen on the split that is reported."


def _search(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("search").items():
        for task, run in runs.items():
            tried = [
                cell
                for cell in range(len(search.GRID))
                if all(search.trial_name(method, cell) in run.cells for method in search.METHODS)
            ]
            if tried:
                columns = {method: _searched(run, method, tried) for method in search.METHODS}
                best = beside_published({"glot": columns["glot"]["Best cell"]}, model, task)
                columns["glot"]["Best cell"] = best["glot"]
                corner = f"{model}, {task}{run.samples}, a sample of {len(tried)} of {len(search.GRID)} cells"
                yield table(corner, columns)


def _searched(run: Run, method: str, tried: list[int]) -> dict[str, str]:
    best_epochs, last_epochs = run.by_variant("best_epoch"), run.by_variant("last_epoch")
    scores, glots = (np.ravel([best_epochs[search.trial_name(one, n)] for n in tried]) for one in (method, "glot"))
    best = tried[int(scores.argmax())]
    fresh, trial = search.fresh_name(method, best), run.cells[search.trial_name(method, best)]
    column = {"Best cell": f"{scores.max():.1f}"}
    if fresh in best_epochs:
        column["That setting on fresh seeds"] = spread(best_epochs[fresh])
        column["The same, at the last epoch"] = spread(last_epochs[fresh])
    column["Mean of all cells"] = f"{scores.mean():.1f}"
    if method != "glot" and len(tried) > 1:
        column["`glot` − this, cell by cell"] = "{:+.1f} ({:+.1f} to {:+.1f})".format(
            *mean_with_interval(glots - scores)
        )
        column["Cells where `glot` is ahead"] = f"{np.sum(glots > scores)} of {len(tried)}"
    setting = "rate {rate:g}, decay {decay:g}, depth {depth}, width {width}, {jumping_knowledge}"
    column["Its best setting"] = (("τ {tau:g}, " if method == "glot" else "") + setting).format(**trial["cell"])
    return column | {"Its parameters": f"{trial['parameters']:,}"}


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
