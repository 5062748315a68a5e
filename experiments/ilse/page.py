"""The sections of ILSE's page."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from experiments.ilse.first_token import KEPT, LEFT_OUT, NORMS
from experiments.ilse.methods import LORA, METHODS
from experiments.ilse.protocol import BY_LAYER
from experiments.ilse.search import best_variant, in_words, method_of
from experiments.pages.plots import plot
from experiments.pages.results import Results, Run, beside_published, table
from experiments.scoring import LAYER_POOLERS
from experiments.tasks import TASKS

CLASSIFICATION = ["banking77", "emotion", "mtop_domain", "mtop_intent", "poem_sentiment"]
SIZE_POOLERS = ["mean", "best-layer", "set", "fc", "cayley"]
GRAPHS = ["cayley", "token-cayley"]
_SCORES = {"probe": "MTEB's probe", "accuracy": "trained classifier"}
_SEARCH = "the search"

Panels = dict[str, dict[str, dict[float, list[float]]]]


def protocol(results: Results) -> Iterator[str]:
    others = {*SIZE_POOLERS, *GRAPHS}  # The sections on sizes and on graphs share this one's files.
    by_model = _by_model(results, "protocol", CLASSIFICATION, lambda run: run.column("probe").keys() - others)
    for model, runs in by_model.items():
        probes = {task + run.samples: beside_published(run.column("probe"), model, task) for task, run in runs.items()}
        for column, run in zip(probes.values(), runs.values(), strict=True):
            if by_layer := run.cells.get(BY_LAYER, {}).get("probes"):
                column["the best layer"] = f"{np.argmax(by_layer)} of {len(by_layer) - 1}"
        yield table(f"{model}, MTEB's probe", probes, [*METHODS, LORA, "the best layer"])
        classifiers = {task: run.column("accuracy") for task, run in runs.items()}
        yield table(f"{model}, trained classifier", classifiers, [*METHODS, LORA])
        yield from _searches(model, runs, "accuracy")


def size(results: Results) -> Iterator[str]:
    by_task: dict[tuple[str, str], dict[str, Run]] = defaultdict(dict)
    found = _by_model(results, "protocol", CLASSIFICATION, lambda run: "/pythia-" in f"/{run.settings['model']}")
    for model in sorted(found, key=_millions):
        for task, run in found[model].items():
            by_task[task, run.samples][model] = run
    for (task, samples), runs in by_task.items():
        if not any(run.is_own for run in runs.values()):  # The protocol's own tables have these.
            continue
        yield table(f"{task}{samples}, MTEB's probe", {m: run.column("probe") for m, run in runs.items()}, SIZE_POOLERS)
        if np.isnan(list(map(_millions, runs))).any():  # A backbone's name gives no size.
            continue
        panels = _panels(
            {(title, _millions(m)): run.by_variant(key) for key, title in _SCORES.items() for m, run in runs.items()}
        )
        shared = {
            title: {name: curves[name] for name in curves if len(curves[name]) == len(runs)}
            for title, curves in panels.items()
        }
        yield plot(results.folder / f"size-{task}.png", shared, "millions of parameters", "accuracy", log_x=True)


def token_layers(results: Results) -> Iterator[str]:
    by_model = _by_model(results, "protocol", CLASSIFICATION, lambda run: GRAPHS[1] in run.column("probe"))
    for model, runs in by_model.items():
        for task, run in runs.items():
            yield table(f"{model}, {task}{run.samples}", {_SCORES[key]: run.column(key) for key in _SCORES}, GRAPHS)


def _few_shot(kind: str, scores: dict[str, str], results: Results) -> Iterator[str]:
    for model, by_name in _by_model(results, kind).items():
        runs = dict(sorted(((name.rpartition("-")[0], run.settings["shots"]), run) for name, run in by_name.items()))
        points: dict[tuple[str, float], dict[str, list[float]]] = {}
        for key, title in scores.items():
            columns = {
                f"{task}, {shots} rows a class{run.samples}": run.column(key) for (task, shots), run in runs.items()
            }
            yield table(f"{model}, {title}", columns)
            points |= {(f"{task}, {title}", shots): run.by_variant(key) for (task, shots), run in runs.items()}
        yield from _searches(model, by_name, "accuracy")
        yield plot(results.folder / f"{kind}-{model}.png", _panels(points), "rows a class", "accuracy", log_x=True)


def _similarity(name: str, rows: list[str], results: Results) -> Iterator[str]:
    for model, runs in _by_model(results, "similarity", [name]).items():
        run = runs[name]
        columns = {task: beside_published(run.column(task), model, task) for task in run.settings["tasks"]}
        first_token = "left out of the layers' means" if run.settings.get("leaves_out_first_token") else "kept"
        yield table(f"{model}, Spearman{run.samples}, first token {first_token}", columns, rows)
        yield from _searches(model, {run.settings["tasks"][0]: run}, run.settings["tasks"][0])


few_shot_protocol = partial(_few_shot, "few-shot-protocol", _SCORES)
few_shot = partial(_few_shot, "few-shot", {"accuracy": "trained classifier"})
similarity_protocol = partial(_similarity, "protocol", [*METHODS, LORA])
similarity = partial(_similarity, "stsb", [*LAYER_POOLERS, "best-layer, projected"])


def classification(results: Results) -> Iterator[str]:
    return results.scores("scores", CLASSIFICATION, ["majority", *LAYER_POOLERS, "glot", "fusion"])


def parameters(results: Results) -> Iterator[str]:
    runs = {model: found["poolers"] for model, found in results.by_model("parameters").items()}
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    for model, run in sorted(runs.items(), key=lambda item: item[1].settings["backbone_parameters"]):
        whole = run.settings["backbone_parameters"]
        columns["its blocks and embeddings"][model] = f"{whole:,}"
        for name, cell in run.cells.items():
            columns[name][model] = f"{cell['parameters']:,} ({cell['parameters'] / whole:.2%})"
    if columns:
        yield table("Without the classifier", columns)


def first_token(results: Results) -> Iterator[str]:
    by_task: dict[tuple[str, str], dict[str, dict[str, str]]] = defaultdict(dict)
    for model, runs in results.by_model("first-token").items():
        for task, run in runs.items():
            by_task[task, run.samples][model] = _with_and_without(run, TASKS[task].metrics[0])
    for (task, samples), columns in by_task.items():
        yield table(f"{task} ({TASKS[task].metrics[0]}{samples}): first token kept → left out", columns)


def _with_and_without(run: Run, metric: str) -> dict[str, str]:
    scores, ratios = run.column(metric), run.cells[NORMS]["ratios"]
    poolers = [name.removesuffix(LEFT_OUT) for name in scores if name.endswith(LEFT_OUT)]
    # Another process may still be running the one that keeps it.
    column = {name: f"{scores.get(name + KEPT, '–')} → {scores[name + LEFT_OUT]}" for name in poolers}
    middle = ratios[(len(ratios) - 1) // 2]
    return column | {"Its norm over the others', in the middle layer and the last": f"{middle:.1f}, {ratios[-1]:.1f}"}


def _by_model(
    results: Results, kind: str, names: Iterable[str] | None = None, where: Callable[[Run], Any] = bool
) -> dict[str, dict[str, Run]]:
    found = results.by_model(kind, names, lambda run: where(_with_winners(run)))
    return {model: {name: _with_winners(run) for name, run in runs.items()} for model, runs in found.items()}


def _with_winners(run: Run) -> Run:
    """A searched method's name stands for its best setting. Its search is put in a cell of its own."""
    by_variant: dict[str, dict[str, Any]] = defaultdict(dict)
    trials: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, cell in run.cells.items():
        variant, _, seed = name.partition(", seed ")
        by_variant[variant][name.removeprefix(variant)] = cell
        if cell.get("setting") and seed == "0":
            trials[method_of(variant)][variant] = cell

    chosen = {method_of(variant): variant for variant in by_variant}
    chosen |= {method: best_variant(own) for method, own in trials.items()}
    cells = {method + seed: cell for method, variant in chosen.items() for seed, cell in by_variant[variant].items()}
    unsearched = {name: cell for name, cell in run.cells.items() if not cell.get("setting")}
    return run._replace(cells=cells | {_SEARCH: {"trials": trials, "unsearched": run._replace(cells=unsearched)}})


def _searches(model: str, runs: dict[str, Run], metric: str) -> Iterator[str]:
    for name, run in runs.items():
        columns: dict[str, dict[str, str]] = defaultdict(dict)
        for method, trials in run.cells[_SEARCH]["trials"].items():
            columns["Settings tried"][method] = str(len(trials))
            by_rate = defaultdict(list)
            for trial in trials.values():
                if "validation" in trial:
                    by_rate[trial["setting"].get("learning_rate", "the default rate")].append(trial["validation"])
            for rate, scores in by_rate.items():
                columns[f"Best validation score at {rate}"][method] = f"{100 * max(scores):.1f}"
            chosen = "The setting chosen" if by_rate else "The setting of least training loss, with no rows held out"
            columns[chosen][method] = in_words(trials[best_variant(trials)]["setting"])
            columns["Its reported score"][method] = run.column(metric)[method]
            if unsearched := run.cells[_SEARCH]["unsearched"].column(metric).get(method):
                columns["That of the defaults"][method] = unsearched
        if columns:
            yield table(f"{model}, {name}: the rows above that were searched", columns)


def _panels(points: dict[tuple[str, float], dict[str, list[float]]]) -> Panels:
    """From each panel's and x's values by variant."""
    panels: Panels = defaultdict(lambda: defaultdict(dict))
    for (title, x), by_variant in points.items():
        for name, values in by_variant.items():
            panels[title][name][x] = values
    return panels


def _millions(pythia: str) -> float:
    """Of parameters, by a name such as pythia-1.4b-deduped."""
    found = re.search(r"([\d.]+)([mb])", pythia)
    return float(found[1]) * {"m": 1, "b": 1000}[found[2]] if found else np.nan
