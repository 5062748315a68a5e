"""The sections of the page on our own heads."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from experiments.heads import few_labels as labelling
from experiments.heads.adapting import WAYS
from experiments.heads.floor import POOLERS, REFERENCE
from experiments.heads.monitors import THRESHOLDS
from experiments.heads.tags import METRICS
from experiments.heads.unfamiliar import FIGURES
from experiments.pages.plots import COLOURS, save
from experiments.pages.results import Results, Run, spread, table
from experiments.tasks import TASKS
from glot_jax.outputs.buckets import Place

_MARKERS = "os^DvP"
# Methods that were given the same rows have the same colour.
_LINES = {
    labelling.SUGGESTED: (COLOURS[1], "o-"),
    labelling.RANDOM: (COLOURS[2], "s-"),
    labelling.REFERENCE_SUGGESTED: (COLOURS[1], "x--"),
    labelling.REFERENCE: (COLOURS[2], "x--"),
}
# For each way, the seeds' scores by rows a class.
_Curves = dict[str, dict[int, list[float]]]
# For each task, its number of classes, the score of the names alone, and its curves.
_Panels = dict[str, tuple[int, float, _Curves]]
_COSTS = {"seconds": "Seconds for a whole fit", "peak_gigabytes": "Peak memory, GB"}


def floor(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("floor").items():
        columns = {}
        for name in sorted(runs, key=lambda name: (name.partition("-")[0], runs[name].settings["shots"] or np.inf)):
            task, _, shots = name.partition("-")
            metric = TASKS[task].metrics[0]
            rows = f"{shots} rows a class" if shots.isdigit() else "all rows"
            columns[f"{task} ({metric}), {rows}"] = runs[name].column(metric)
        yield table(f"{model}, each head blended with its baseline", columns, [REFERENCE, *POOLERS])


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
        yield table(f"{model}, on a separate draw of rows", columns)


def few_labels(results: Results) -> Iterator[str]:
    panels: _Panels = {}
    for model, runs in results.by_model("few-labels").items():
        for task, run in runs.items():
            curves, start = _curves(run), run.cells["no labels"]
            counts = sorted({count for curve in curves.values() for count in curve})
            columns = {str(x): {way: spread(own[x]) for way, own in curves.items() if x in own} for x in counts}
            corner = "{}, {}, {classes} classes, {pile_rows:,} unlabelled texts".format(model, task, **run.settings)
            agreement = "" if start["agreement"] is None else f", agreement {start['agreement']:.2f}"
            yield table(f"{corner}{agreement}; rows a class", columns, curves)
            if len(runs) > 1 or not panels:
                panels[task] = run.settings["classes"], 100 * start["names"], curves
    if panels:
        yield _plot_curves(results.folder / "few-labels.png", panels)


def few_labels_setfit(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("few-labels-setfit").items():
        steps = {
            task: "{steps:,} of {steps_of_its_epoch:,}".format(**run.cells["SetFit, seed 0"])
            for task, run in runs.items()
        }
        columns = {
            f"{task}, {run.settings['shots']} rows a class": run.column("accuracy") | {"SetFit's steps": steps[task]}
            for task, run in runs.items()
        }
        yield table(model, columns)


def _curves(run: Run) -> _Curves:
    counts = sorted({int(key) for cell in run.cells.values() for key in cell if key.isdigit()})
    ways = (labelling.SUGGESTED, labelling.RANDOM, labelling.NO_PILE, labelling.REFERENCE)
    curves = {way: {x: own[way] for x in counts if way in (own := run.by_variant(str(x)))} for way in ways}
    by_count = {x: run.by_variant(f"reference {x}") for x in counts}
    curves[labelling.REFERENCE_SUGGESTED] = {x: own[labelling.SUGGESTED] for x, own in by_count.items() if own}
    # With no labels, nothing is drawn.
    return {way: {x: found if x else found[:1] for x, found in curve.items()} for way, curve in curves.items()}


def _plot_curves(file: Place, panels: _Panels) -> str:
    figure = Figure(figsize=(10, 3 * -(-len(panels) // 3) + 0.6), layout="constrained")
    for place, (task, (classes, names, curves)) in enumerate(panels.items(), 1):
        panel = figure.add_subplot(-(-len(panels) // 3), 3, place)
        for way, (colour, style) in _LINES.items():
            curve = curves[way]
            labels, found = classes * np.array(list(curve)), list(curve.values())
            panel.plot(labels, list(map(np.mean, found)), style, color=colour, markersize=4, label=way)
            panel.fill_between(labels, list(map(min, found)), list(map(max, found)), color=colour, alpha=0.12, lw=0)
        panel.axhline(names, color=COLOURS[0], linestyle=":", label="names alone")
        panel.set(title=task, xlabel="Labelled rows", ylabel="Accuracy × 100")
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    save(figure, file)
    return f"![Accuracy against the number of labels]({file.name})"


def adapting(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("adapting").items():
        for task, run in runs.items():
            metric = TASKS[task].metrics[0]
            costs = {
                title: {way: f"{x:,.1f}" for way, x in _means(run, cost).items()} for cost, title in _COSTS.items()
            }
            corner = f"{model}, {task}, epoch chosen by the held-out {run.settings.get('epoch_by', 'loss')}"
            yield table(corner, {metric: run.column(metric), **costs}, WAYS)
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


def spans(results: Results) -> Iterator[str]:
    titles = {"f1": "Span F1", "estimate": "Its estimate", "baseline_estimate": "The baseline's estimate"}
    for model, runs in results.by_model("spans").items():
        for task, run in runs.items():
            corner = f"{model}, {task}, {run.settings['train_rows']:,} training rows"
            yield table(corner, {title: run.column(figure) for figure, title in titles.items()})


def long_texts(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("long-texts").items():
        for task, run in runs.items():
            groups = run.settings["test_rows"]
            columns = {f"{group} ({rows:,} rows)": run.column(group) for group, rows in groups.items()}
            yield table(f"{model}, {task}, accuracy", columns)


def monitor_phrase(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("monitor-phrase").items():
        run = runs["wikitext"]
        columns = {"accuracy on short texts": run.column("short accuracy")}
        for threshold in THRESHOLDS:
            for figure in (f"found at {threshold}", f"false alarms at {threshold}"):
                columns[figure] = run.column(figure)
        yield table("{}, {test_rows} texts of {tokens:,} tokens from {split}".format(model, **run.settings), columns)


def monitor_truth(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("monitor-truth").items():
        run = runs["true_false"]
        corner = "{}, trained on {train_rows:,} statements and scored on {test_rows:,}".format(model, **run.settings)
        yield table(corner, {"accuracy": run.column("accuracy")})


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
        yield table("Fraction of token pairs joined", columns)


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


def _plot(file: Place, run: Run, metric: str, title: str) -> str:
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
