"""The sections of the page on our own heads."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from experiments.heads.adapting import WAYS
from experiments.heads.floor import POOLERS, REFERENCE
from experiments.heads.tags import METRICS
from experiments.heads.unfamiliar import FIGURES
from experiments.pages.plots import COLOURS, save
from experiments.pages.results import Results, Run, table
from experiments.tasks import TASKS

_MARKERS = "os^DvP"
_COSTS = {"seconds": "Seconds for a whole fit", "peak_gigabytes": "Peak memory, GB"}


def floor(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("floor").items():
        columns = {}
        for name in sorted(runs, key=lambda name: (name.partition("-")[0], runs[name].settings["shots"] or np.inf)):
            task, _, shots = name.partition("-")
            metric = TASKS[task].metrics[0]
            columns[f"{task} ({metric}), {shots}"] = runs[name].column(metric)
        yield table(model, columns, [REFERENCE, *POOLERS])


def setfit(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("setfit").items():
        columns = {}
        for name, run in runs.items():
            title = f"{name.partition('-')[0]}, {run.settings['classes']} classes of {run.settings['shots']} rows"
            seconds = _means(run, "seconds")
            columns[title] = run.column("accuracy") | {f"{way}, seconds": f"{x:.0f}" for way, x in seconds.items()}
            if "SetFit" in seconds:
                columns[title]["SetFit's steps"] = "{steps:,} of {steps_of_its_epoch:,}".format(
                    **run.cells["SetFit, seed 0"]
                )
        yield table(model, columns)


def adapting(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("adapting").items():
        for task, run in runs.items():
            metric = TASKS[task].metrics[0]
            costs = {
                title: {way: f"{x:,.1f}" for way, x in _means(run, cost).items()} for cost, title in _COSTS.items()
            }
            yield table(f"{model}, {task}", {metric: run.column(metric), **costs}, WAYS)
            if len(run.by_variant(metric)) > 1:
                yield _plot(results.folder / f"cost-{task}-{model}.png", run, metric, f"{task}, {model}")


def prompting(results: Results) -> Iterator[str]:
    by_model = results.by_model("prompting")
    if by_model:
        yield table("stsb (spearman)", {model: runs["stsb"].column("spearman") for model, runs in by_model.items()})


def tags(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("tags").items():
        for task, run in runs.items():
            corner = f"{model}, {task}, {run.settings['train_rows']:,} training rows"
            yield table(corner, {metric: run.column(metric) for metric in METRICS})


def long_texts(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("long-texts").items():
        for task, run in runs.items():
            groups = run.settings["test_rows"]
            columns = {f"{group} ({rows:,} rows)": run.column(group) for group, rows in groups.items()}
            yield table(f"{model}, {task}, accuracy", columns)


def unfamiliar(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("unfamiliar").items():
        for name, run in sorted(runs.items(), key=lambda item: item[1].settings["shots"]):
            corner = "{}, {}, {classes} classes of {shots} rows".format(model, name.partition("-")[0], **run.settings)
            yield table(corner, {title: run.column(figure) for figure, title in FIGURES.items()})


def densities(results: Results) -> Iterator[str]:
    cells = {model: runs["cola"].cells["glot"] for model, runs in results.by_model("densities").items()}
    titles = {
        "density_at_0.6": "at the paper's τ = 0.6",
        "calibrated_tau": "calibrated τ",
        "calibrated_density": "at that τ",
    }
    if cells:
        columns = {title: {model: f"{cells[model][key]:.3f}" for model in cells} for key, title in titles.items()}
        yield table("Share of token pairs joined", columns)


def designs(results: Results) -> Iterator[str]:
    by_model = results.by_model("designs")
    for question in ("fusion", "pairs"):
        columns = {
            f"{name.partition('-')[2]}, {model}": {way: f"{loss:.3f}" for way, loss in _means(run, "loss").items()}
            for model, runs in by_model.items()
            for name, run in runs.items()
            if name.startswith(question)
        }
        if columns:
            yield table(f"{question}, held-out loss", columns)


def _means(run: Run, figure: str) -> dict[str, float]:
    return {way: float(np.mean(values)) / 100 for way, values in run.by_variant(figure).items()}


def _plot(file: Path, run: Run, metric: str, title: str) -> str:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, len(_COSTS), sharey=True)
    for panel, (cost, label) in zip(panels, _COSTS.items(), strict=True):
        for way, scores in run.by_variant(metric).items():
            place = _means(run, cost)[way], float(np.mean(scores))
            colour = COLOURS[WAYS.index(way)]
            panel.plot([place[0]] * 2, [min(scores), max(scores)], color=colour, alpha=0.4)
            panel.plot(*place, _MARKERS[WAYS.index(way)], color=colour, label=way)
        panel.margins(0.15)
        panel.set(xlabel=label, xlim=(0, None))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel=f"{metric} × 100", title=title)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    save(figure, file)
    return f"![{metric} against time and memory]({file.name})"
