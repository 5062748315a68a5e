"""ILSE's page."""

from collections import defaultdict
from collections.abc import Iterator

from experiments.heads import LAYER_POOLERS
from experiments.ilse.classification import CLASSIFICATION
from experiments.pages.plots import plot
from experiments.pages.results import Results, Sections, beside_published, table


def sections(results: Results) -> Sections:
    return {
        "Classification, test, by size of model": results.scores(
            "scores", CLASSIFICATION, ["majority", *LAYER_POOLERS, "glot", "fusion"]
        ),
        "Classification by the paper's protocol": results.scores("protocol", CLASSIFICATION),
        "Similarity, test, Spearman: trained on STS-B, zero-shot on the rest": _similarity(results),
        "Few-shot accuracy, by rows a class": _few_shot(results),
        "Trainable parameters": _parameters(results),
    }


def _similarity(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("similarity").items():
        run = runs["stsb"]
        yield table(model, {task: beside_published(run.column(task), model, task) for task in run.settings["tasks"]})


def _few_shot(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("few-shot").items():
        ordered = sorted((name.rpartition("-")[0], run.settings["shots"], run) for name, run in runs.items())
        yield table(model, {f"{task}, {shots}": run.column("accuracy") for task, shots, run in ordered})
        panels: dict[str, dict[str, dict[float, list[float]]]] = defaultdict(lambda: defaultdict(dict))
        for task, shots, run in ordered:
            for pooler, values in run.by_variant("accuracy").items():
                panels[task][pooler][shots] = values
        yield plot(results.folder / f"few-shot-{model}.png", panels, "rows a class", "accuracy", log_x=True)


def _parameters(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("parameters").items():
        cells, titles = runs["poolers"].cells, {"parameters": "without the classifier", "width": "the vector's width"}
        yield table(model, {title: {name: f"{cells[name][key]:,}" for name in cells} for key, title in titles.items()})
