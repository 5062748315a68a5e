"""GLOT's page."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from experiments.glot import search
from experiments.glot.protocol import EPOCHS
from experiments.glot.retrieval import MTEB, UNTRAINED
from experiments.glot.timings import BATCH
from experiments.pages.published import MISTRAL_COSTS
from experiments.pages.results import Results, Run, beside_published, mean_with_interval, spread, table
from experiments.scoring import NO_EDGES, TOKEN_POOLERS
from experiments.tasks import TASKS

GLUE = ["cola", "sst2", "stsb", "mrpc", "qqp", "mnli", "mnli_mismatched", "qnli", "rte", "wnli"]


def protocol(results: Results, tasks: list[str] = GLUE) -> Iterator[str]:
    def column(task: str, run: Run) -> dict[str, str]:
        found = run.by_variant(TASKS[task].metrics[0])
        thresholds = [values for name, values in found.items() if name.startswith("glot, tau")]
        best = {"glot": max(thresholds, key=lambda values: float(np.mean(values)))} if thresholds else {}
        return {name: spread(values) for name, values in (found | best).items()}

    for model, runs in results.by_model("protocol", tasks).items():
        yield table(
            model, {task + run.samples: beside_published(column(task, run), model, task) for task, run in runs.items()}
        )
        yield "`glot` is the best of the thresholds. That, and each epoch, is chosen on the split that is reported."


def noise(results: Results, kind: str = "noise-protocol") -> Iterator[str]:
    for model, runs in results.by_model(kind).items():
        columns = {name: beside_published(run.column("accuracy"), model, name) for name, run in runs.items()}
        yield table(f"{model}, accuracy by form and fraction of noise", columns, TOKEN_POOLERS)


def mteb(results: Results, kind: str = "mteb") -> Iterator[str]:
    for model, runs in results.by_model(kind).items():
        for run in runs.values():
            corner = f"{model}, after {run.settings['train_rows']:,} pairs of {run.settings['train']}"
            columns = {metric: run.column(metric) for metric in next(iter(run.cells.values()))}
            yield table(corner, columns, sorted(next(iter(columns.values())), key=_place_among_vectors))
            if rows := run.settings.get("test_rows"):
                yield (
                    f"These are samples of {rows:,} rows. SciFact's holds every relevant document, so it is far easier "
                    f"than the whole. Not run: {', '.join(name for name in MTEB if name not in columns)}."
                )


def _place_among_vectors(variant: str) -> tuple[bool, str, int]:
    """The untrained first, and then the poolers of each way of training, in their usual order."""
    pooler = max((name for name in TOKEN_POOLERS if variant.startswith(name)), key=len, default="")
    way = variant.removeprefix(pooler)
    return way != UNTRAINED, way, [*TOKEN_POOLERS, ""].index(pooler)


imdb = partial(protocol, tasks=["imdb"])
fair_noise = partial(noise, kind="noise")
scifact = partial(mteb, kind="retrieval")
scores = partial(Results.scores, kind="scores", tasks=[*GLUE, "imdb"], variants=["majority", *TOKEN_POOLERS])


def ablations(results: Results) -> Iterator[str]:
    def varies(run: Run) -> bool:
        return any(name.startswith("glot, ") and name != NO_EDGES for name in run.by_variant("density"))

    for model, runs in results.by_model("scores", GLUE, varies).items():
        for task, run in runs.items():
            metric, names = TASKS[task].metrics[0], [name for name in run.column("density") if name.startswith("glot")]
            yield table(f"{model}, {task}", {metric: run.column(metric), "pairs joined": run.column("density")}, names)


def cost(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("cost").items():
        for task, run in runs.items():
            batches = TASKS[task].rows[0] / BATCH
            columns = {}
            for way, cell in run.cells.items():
                step, first = cell["step_seconds"], cell.get("pass_seconds", 0)
                stored = f"{1e3 * first:,.0f} ms, {cell['pass_gigabytes']:.1f} GB" if first else ""
                columns[f"{way} (memory estimated)" if cell.get("peaks_are_estimates") else way] = {
                    "Trainable parameters": f"{cell['parameters'] / 1e6:,.1f}M",
                    "Peak memory in training, GB": f"{cell['peak_gigabytes']:.1f}",
                    "A step, ms": f"{1e3 * step:,.0f}",
                    "Storing a batch's states": stored,
                    "Three epochs with that, s": f"{batches * (EPOCHS * step + first):,.0f}",
                    "Published, for Mistral-7B on a GPU": MISTRAL_COSTS.get(way, ""),
                }
            yield table(f"{model}, {task}, batches of {BATCH}", columns)


def graph_share(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("graph-share").items():
        columns = {}
        for length, seconds in runs["books"].cells.items():
            whole = seconds["backbone"] + seconds["head"]
            columns[f"{int(length):,} tokens"] = {
                "A prediction, s": f"{whole:.2f}",
                "The head, with its graph": f"{seconds['head'] / whole:.1%}",
                "The graph alone": f"{seconds['graph'] / whole:.2%} [under 1.5%]",
            }
        yield table(model, columns)


def searches(results: Results) -> Iterator[str]:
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
                corner = f"{model}, {task}{run.samples}, a sample of {len(tried)} of {len(search.GRID)} settings"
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
    column["Mean of all settings"] = f"{scores.mean():.1f}"
    if method != "glot" and len(tried) > 1:
        column["`glot` − this, cell by cell"] = "{:+.1f} ({:+.1f} to {:+.1f})".format(
            *mean_with_interval(glots - scores)
        )
        column["Cells where `glot` is ahead"] = f"{np.sum(glots > scores)} of {len(tried)}"
    setting = "rate {rate:g}, decay {decay:g}, depth {depth}, width {width}, {jumping_knowledge}"
    column["Its best setting"] = (("τ {tau:g}, " if method == "glot" else "") + setting).format(**trial["cell"])
    return column | {"Its parameters": f"{trial['parameters']:,}"}
