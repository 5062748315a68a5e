"""ARACH's page."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from experiments.arach.tasks import LANGUAGE_TASKS
from experiments.pages.plots import plot
from experiments.pages.results import Results, Run, Sections, beside_published, mean_with_interval, table

_METRICS = {"books": "perplexity", "wikitext": "perplexity", "squad": "f1"}
_PAIRS = [("arach", "plain"), ("sink", "plain"), ("arach", "sink")]


def sections(results: Results) -> Sections:
    return {
        "Tasks, with an offset of −0.5 unless another is named": _tasks(results),
        "The offset": _offsets(results),
        "Attention on the first token": _sink(results),
        "The hub as a vector": results.scores("hub-vectors", ["cola", "emotion"]),
        "Other rules for a rotary model's hub": _rotary(results),
    }


def paired_change(run: Run, metric: str, variant: str, other: str) -> str:
    """With a 95% t interval: in points, or for a perplexity in per cent."""
    key = "loss" if metric == "perplexity" else metric
    changes = np.subtract(*(np.array(run.cells[name]["values"][key].split(), float) for name in (variant, other)))
    found = mean_with_interval(changes)
    mean, low, high = 100 * (np.expm1(found) if key == "loss" else found)
    return f"{mean:+.1f}{'%' * (key == 'loss')} ({low:+.1f} to {high:+.1f})"


def _tasks(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("language", LANGUAGE_TASKS).items():
        columns = {}
        for task, run in runs.items():
            scale, unit = (1, "tokens") if (metric := _METRICS.get(task, "accuracy")) == "perplexity" else (100, "rows")
            is_sample = run.settings.get("max_tokens") or run.settings.get("rows")
            figures = {name: f"{scale * cell['metrics'][metric]:.2f}" for name, cell in run.cells.items()}
            size = f"{'a sample of' if is_sample else 'all'} {run.cells['plain']['count']:,} {unit}"
            shots = f"{run.settings['shots']}-shot " if "shots" in run.settings else ""
            title = f"{task} ({shots}{metric}, {size})"
            changes = {
                " − ".join(pair): paired_change(run, metric, *pair) for pair in _PAIRS if {*pair} <= figures.keys()
            }
            columns[title] = beside_published(figures, model, task) | changes
        yield table(model, columns)


def _offsets(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("offsets").items():
        columns = {}
        for name, sweep in runs["books"].cells.items():
            columns[name] = {"plain": f"{sweep['plain_perplexity']:.2f}"} | {
                f"{trial['offset']:g}": _change(trial) for trial in sweep["trials"]
            }
        yield table(f"{model}, perplexity on a sample of {sweep['tokens']:,} tokens of the books", columns)


def _rotary(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("rotary").items():
        sweep = runs["books"].cells.get("reported")
        if sweep is None:
            continue
        offsets, changes = {}, {"plain": f"{sweep['plain_perplexity']:.2f}"}
        for (name, thirds), trial in zip(sweep["rules"].items(), sweep["trials"], strict=True):
            offsets[name] = ", ".join(f"{offset:g}" for offset in thirds)
            changes[name] = _change(trial)
        columns = {f"perplexity on {sweep['tokens']:,} tokens": changes, "offsets, by third of the layers": offsets}
        yield table(model, columns)


def _change(trial: dict[str, Any]) -> str:
    return "{:+.1%} ({:+.1%} to {:+.1%})".format(trial["change"], *trial["interval"])


def _sink(results: Results) -> Iterator[str]:
    titles = {"first_token": "on the text's first token", "hub": "on the hub or sink"}
    for model, runs in results.by_model("sink").items():
        cells = runs["books"].cells
        panels = {
            f"{model}: {title}": {name: {float(n): [x] for n, x in enumerate(cells[name][key])} for name in cells}
            for key, title in titles.items()
        }
        yield plot(results.folder / f"sink-{model}.png", panels, "layer", "share of attention")
        yield f"On a sample: the first {runs['books'].settings['book_tokens']:,} tokens of each book."
