"""The sections of ILSE's page."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from experiments.ilse.protocol import BY_LAYER, LORA, POOLERS
from experiments.pages.plots import plot
from experiments.pages.results import Results, Run, beside_published, table
from experiments.scoring import LAYER_POOLERS

CLASSIFICATION = ["banking77", "emotion", "mtop_domain", "mtop_intent", "poem_sentiment"]
SIZE_POOLERS = ["mean", "best-layer", "set", "fc", "cayley"]
GRAPHS = ["cayley", "token-cayley"]
_SCORES = {"probe": "MTEB's probe", "accuracy": "trained classifier"}

Panels = dict[str, dict[str, dict[float, list[float]]]]


def protocol(results: Results) -> Iterator[str]:
    others = {*SIZE_POOLERS, *GRAPHS}  # The sections on sizes and on graphs share this one's files.
    by_model = results.by_model("protocol", CLASSIFICATION, lambda run: run.column("probe").keys() - others)
    for model, runs in by_model.items():
        probes = {task + run.samples: beside_published(run.column("probe"), model, task) for task, run in runs.items()}
        for column, run in zip(probes.values(), runs.values(), strict=True):
            if by_layer := run.cells.get(BY_LAYER, {}).get("probes"):
                column["the best layer"] = f"{np.argmax(by_layer)} of {len(by_layer) - 1}"
        yield table(f"{model}, MTEB's probe", probes, [*POOLERS, LORA, "the best layer"])
        classifiers = {task: run.column("accuracy") for task, run in runs.items()}
        yield table(f"{model}, trained classifier", classifiers, [*POOLERS, LORA])


def size(results: Results) -> Iterator[str]:
    by_task: dict[tuple[str, str], dict[str, Run]] = defaultdict(dict)
    found = results.by_model("protocol", CLASSIFICATION, lambda run: "/pythia-" in f"/{run.settings['model']}")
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
    by_model = results.by_model("protocol", CLASSIFICATION, lambda run: GRAPHS[1] in run.column("probe"))
    for model, runs in by_model.items():
        for task, run in runs.items():
            yield table(f"{model}, {task}{run.samples}", {_SCORES[key]: run.column(key) for key in _SCORES}, GRAPHS)


def _few_shot(kind: str, scores: dict[str, str], results: Results) -> Iterator[str]:
    for model, by_name in results.by_model(kind).items():
        runs = dict(sorted(((name.rpartition("-")[0], run.settings["shots"]), run) for name, run in by_name.items()))
        points: dict[tuple[str, float], dict[str, list[float]]] = {}
        for key, title in scores.items():
            columns = {f"{task}, {shots}": run.column(key) for (task, shots), run in runs.items()}
            yield table(f"{model}, {title}", columns)
            points |= {(f"{task}, {title}", shots): run.by_variant(key) for (task, shots), run in runs.items()}
        yield plot(results.folder / f"{kind}-{model}.png", _panels(points), "rows a class", "accuracy", log_x=True)


def _similarity(name: str, results: Results) -> Iterator[str]:
    for model, runs in results.by_model("similarity", [name]).items():
        run = runs[name]
        columns = {task: beside_published(run.column(task), model, task) for task in run.settings["tasks"]}
        yield table(f"{model}, Spearman{run.samples}", columns, [*LAYER_POOLERS, "best-layer, projected"])


few_shot_protocol = partial(_few_shot, "few-shot-protocol", _SCORES)
few_shot = partial(_few_shot, "few-shot", {"accuracy": "trained classifier"})
similarity_protocol, similarity = partial(_similarity, "protocol"), partial(_similarity, "stsb")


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
