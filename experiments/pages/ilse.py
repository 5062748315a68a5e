"""ILSE's page."""

from collections import defaultdict
from collections.abc import Iterator

from experiments.heads import LAYER_POOLERS
from experiments.ilse.classification import CLASSIFICATION
from experiments.ilse.protocol import LORA
from experiments.pages.plots import plot
from experiments.pages.results import Results, Sections, beside_published, table


def sections(results: Results) -> Sections:
    return {
        "Classification, test, by size of model": results.scores(
            "scores", CLASSIFICATION, ["majority", *LAYER_POOLERS, "glot", "fusion"]
        ),
        "Classification by the paper's protocol": _protocol(results),
        "Similarity, test, Spearman: trained on STS-B, zero-shot on the rest": _similarity(results),
        "Few-shot accuracy, by rows a class": _few_shot(results),
        "Trainable parameters": _parameters(results),
    }


def _protocol(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("protocol", CLASSIFICATION).items():
        columns = {}
        for task, run in runs.items():
            columns[f"{task}, classifier"] = run.column("accuracy")
            columns[f"{task}, MTEB's probe"] = beside_published(run.column("probe"), model, task)
        yield table(model, columns, [*LAYER_POOLERS, LORA])
        if any(LORA in column for column in columns.values()):
            yield "LoRA has our defaults: rank 8, and three epochs or 200 steps, where the others have 50 epochs."


def _similarity(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("similarity").items():
        for name, run in runs.items():
            columns = {task: beside_published(run.column(task), model, task) for task in run.settings["tasks"]}
            yield table(f"{model}, by the paper's protocol" if name == "protocol" else model, columns)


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
