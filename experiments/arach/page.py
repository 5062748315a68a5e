"""ARACH's page."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from experiments.arach.tasks import GAUSSIAN, MIDDLES, TASKS, at_offset
from experiments.pages.plots import plot
from experiments.pages.results import Results, Run, beside_published, mean_with_interval, table
from experiments.scoring import cell_name

OFFSETS = [-0.8, -0.7, -0.6, -0.5, -0.4, -0.3, -0.2]
_DRAWS = [cell_name(GAUSSIAN, seed) for seed in range(10)]
_TARGETS = {"first_token": "the first token", "hub": "the hub or sink", "rest": "the other tokens"}

vectors = partial(Results.scores, kind="hub-vectors", tasks=["cola", "emotion"])


def tasks(results: Results) -> Iterator[str]:
    shown = ["plain", at_offset(0), at_offset(-0.3), "arach", "sink"]
    for model, runs in _runs_with(results, "sink"):
        yield _table(model, runs, shown, [("arach", "plain"), ("sink", "plain"), ("arach", "sink")])
        yield "The offset is −0.5 unless another is named."


def hub(results: Results) -> Iterator[str]:
    pairs = [(at_offset(0), "plain"), ("arach", "plain"), *((draw, "arach") for draw in _DRAWS)]
    for model, runs in _runs_with(results, _DRAWS[0]):
        yield _table(model, runs, ["plain", at_offset(0), "arach", *_DRAWS], pairs)


def offsets(results: Results) -> Iterator[str]:
    for model, runs in _runs_with(results, at_offset(OFFSETS[0])):
        found = {float(name.rpartition(" ")[2]) for run in runs.values() for name in run.cells if "offset" in name}
        names = {offset: at_offset(offset) for offset in sorted({-0.5, *found})}
        panels = {}
        for task, run in runs.items():
            scores = _scores(run)
            curve = {offset: [scores[name]] for offset, name in names.items() if name in scores}
            panels[f"{task}, {_metric(run)}"] = {
                "plain": {offset: [scores["plain"]] for offset in curve},
                "arach": curve,
            }
        yield plot(results.folder / f"offsets-{model}.png", panels, "offset", "score")
        yield _table(model, runs, [], [(name, "plain") for name in names.values()])


def _runs_with(results: Results, cell: str) -> Iterator[tuple[str, dict[str, Run]]]:
    for folder in ("language", "brief"):
        yield from results.by_model(folder, [MIDDLES, *TASKS], lambda run: cell in run.cells).items()


def _metric(run: Run) -> str:
    return next(metric for metric in ("perplexity", "f1", "accuracy") if metric in run.cells["plain"]["metrics"])


def _scores(run: Run) -> dict[str, float]:
    scale = 1 if _metric(run) == "perplexity" else 100
    return {name: scale * cell["metrics"][_metric(run)] for name, cell in run.cells.items()}


def _table(model: str, runs: dict[str, Run], shown: list[str], pairs: list[tuple[str, str]]) -> str:
    """The scores of some variants, and the changes between some pairs of them."""
    columns = {}
    for task, run in runs.items():
        metric, scores = _metric(run), _scores(run)
        is_sample = run.settings.get("max_tokens") or run.settings.get("rows")
        size = f"{'a sample of' if is_sample else 'all'} {run.cells['plain']['count']:,}"
        shots = f"{run.settings['shots']}-shot " if "shots" in run.settings else ""
        title = f"{task} ({shots}{metric}, {size} {'tokens' if metric == 'perplexity' else 'rows'})"
        columns[title] = beside_published(
            {name: f"{scores[name]:.2f}" for name in shown if name in scores}, model, task
        )
        columns[title] |= {
            " − ".join(pair): paired_change(run, metric, *pair) for pair in pairs if {*pair} <= {*scores}
        }
    return table(model, columns)


def paired_change(run: Run, metric: str, variant: str, other: str) -> str:
    """With a 95% t interval: in points, or for a perplexity in per cent."""
    key = "loss" if metric == "perplexity" else metric
    changes = np.subtract(*(np.array(run.cells[name]["values"][key].split(), float) for name in (variant, other)))
    found = mean_with_interval(changes)
    mean, low, high = 100 * (np.expm1(found) if key == "loss" else found)
    return f"{mean:+.1f}{'%' * (key == 'loss')} ({low:+.1f} to {high:+.1f})"


def decoders(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("offsets").items():
        columns = {}
        for name, sweep in runs["books"].cells.items():
            columns[name] = {"plain": f"{sweep['plain_perplexity']:.2f}"} | {
                f"{trial['offset']:g}": _change(trial) for trial in sweep["trials"]
            }
        yield table(f"{model}, perplexity on a sample of {sweep['tokens']:,} tokens of the books", columns)


def rotary(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("rotary").items():
        sweep = runs["books"].cells["reported"]
        offsets, changes = {}, {"plain": f"{sweep['plain_perplexity']:.2f}"}
        for (name, thirds), trial in zip(sweep["rules"].items(), sweep["trials"], strict=True):
            offsets[name] = ", ".join(f"{offset:g}" for offset in thirds)
            changes[name] = _change(trial)
        columns = {f"perplexity on {sweep['tokens']:,} tokens": changes, "offsets, by third of the layers": offsets}
        yield table(model, columns)


def _change(trial: dict[str, Any]) -> str:
    return "{:+.1%} ({:+.1%} to {:+.1%})".format(trial["change"], *trial["interval"])


def attention(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("sink").items():
        streams = {
            f"{name}, {stream}": shares for name, cell in runs["books"].cells.items() for stream, shares in cell.items()
        }
        panels = {
            f"on {title}": {
                name: {float(n): [x] for n, x in enumerate(shares[key])} for name, shares in streams.items()
            }
            for key, title in _TARGETS.items()
        }
        yield plot(results.folder / f"sink-{model}.png", panels, "layer", "fraction of attention")
        means = {
            f"on {title}": {name: f"{np.mean(shares[key]):.3f}" for name, shares in streams.items()}
            for key, title in _TARGETS.items()
        }
        yield table(
            f"{model}, mean of the layers, on {runs['books'].settings['book_tokens']:,} tokens of each book", means
        )
