"""The sections on whether a default fit can be trusted."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from experiments.heads.trust import BAND, KEPT_FOR_THE_END, OURS, SETTINGS, YARDSTICKS
from experiments.pages.results import Results, Run, spread, table

Cell = dict[str, Any]
_SIZES = (120, 300, 2000)


def classes(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("trust").items():
        last = [task for task in runs if task in KEPT_FOR_THE_END]
        groups = {"all data sets": list(runs)}
        if last:
            groups[" and ".join(last)] = last
        columns = {}
        for title, tasks in groups.items():
            for size in _SIZES:
                cells = [cell for task in tasks for cell in _cells_of_size(runs[task], size) if "estimate" in cell]
                if cells:
                    columns[f"{size:,} rows, {title}"] = _estimates(cells) | _probabilities(cells)
        if columns:
            yield table(f"{model}, accuracy ×100", columns)

        columns = {task: _beside_yardsticks(run) for task, run in runs.items()}
        rows = [*(setting.name for setting in SETTINGS), "mean lead"]
        yield table(f"{model}: our accuracy, and its lead over the best simple baseline", columns, rows)


def tags(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("trust-tags").items():
        columns = {
            f"{task}, {run.settings['rows']} rows": {way: run.column(way)["tags"] for way in (OURS, YARDSTICKS[1])}
            for task, run in runs.items()
        }
        yield table(f"{model}, exact matches ×100", columns)


def _cells_of_size(run: Run, size: int) -> list[Cell]:
    return [cell for name, cell in run.cells.items() if name.startswith(f"{size} labels")]


def _estimates(cells: list[Cell]) -> dict[str, str]:
    scores = 100 * np.array([cell[OURS] for cell in cells])
    errors = 100 * np.array([cell["estimate"] for cell in cells]) - scores
    lows, highs = 100 * np.transpose([cell["interval"] for cell in cells])
    held = np.sum((lows <= scores) & (scores <= highs))
    return {
        "The estimate's mean error": f"{abs(errors).mean():.1f}",
        "Its bias": f"{errors.mean():+.1f}",
        "Intervals that hold the test score": f"{held} of {len(cells)}",
        "Their mean width": f"{np.mean(highs - lows):.1f}",
    }


def _probabilities(cells: list[Cell]) -> dict[str, str]:
    bands = np.array([cell["band"] for cell in cells if "band" in cell and cell["band"][0]])
    if not len(bands):
        return {}
    answers, sureness, right = bands.sum(0)
    gap = abs(bands[:, 1] - bands[:, 2]).sum() / answers
    return {
        f"Predictions at {BAND[0]} to {BAND[1]}: mean probability, and accuracy": (
            f"{100 * sureness / answers:.1f}, {100 * right / answers:.1f}"
        ),
        "The mean gap between those two in one fit": f"{100 * gap:.1f}",
    }


def _beside_yardsticks(run: Run) -> dict[str, str]:
    by_setting: dict[str, dict[str, float]] = defaultdict(dict)
    for yardstick in YARDSTICKS:
        for setting, scores in run.by_variant(yardstick).items():
            by_setting[setting][yardstick] = float(np.mean(scores))
    column, leads = {}, []
    for setting, scores in run.by_variant(OURS).items():
        leads.append(np.mean(scores) - max(by_setting[setting].values()))
        column[setting] = f"{spread(scores)} ({leads[-1]:+.1f})"
    return column | {"mean lead": f"{np.mean(leads):+.1f}"}
