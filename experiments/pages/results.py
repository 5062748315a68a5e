"""Reads the experiments' JSON, and writes figures as Markdown."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from experiments.files import json_files
from experiments.pages.published import PUBLISHED
from experiments.records import parts_of
from experiments.tasks import TASKS
from glot_jax.outputs.buckets import Place

Columns = Mapping[str, Mapping[str, str]]


class Run(NamedTuple):
    """One JSON file."""

    settings: dict[str, Any]
    cells: dict[str, Any]
    # Whether the experiment whose section is being written has run any of its cells.
    is_own: bool = False

    def by_variant(self, metric: str) -> dict[str, list[float]]:
        """Each variant's figure for each seed, ×100."""
        found = defaultdict(list)
        for name, cell in self.cells.items():
            if metric in cell:
                found[name.partition(", seed")[0]].append(100 * cell[metric])
        return dict(found)

    @property
    def samples(self) -> str:
        """What a title has to say of the rows."""
        words = {
            "train_rows": ", a sample of {:,} rows",
            "test_rows": ", scored on a sample of {:,}",
            "held_out_rows": ", scored on {:,} other training rows",
            "copied_classes": ", from a partial copy with {} of the classes",
        }
        return "".join(phrase.format(self.settings[size]) for size, phrase in words.items() if size in self.settings)

    def column(self, metric: str) -> dict[str, str]:
        return {name: spread(values) for name, values in self.by_variant(metric).items()}


class Results:
    """The JSON files in `source`, for a page in `folder`."""

    def __init__(self, folder: Place, source: Place, experiment: str) -> None:
        self.folder, self._source, self._experiment = folder, source, experiment

    def by_model(
        self, kind: str, names: Iterable[str] | None = None, where: Callable[[Run], Any] = bool
    ) -> dict[str, dict[str, Run]]:
        """The files KIND/NAME-MODEL.json, in the order of `names`. `where` chooses among other experiments' files."""
        found: dict[str, dict[str, Run]] = defaultdict(dict)
        for stem, contents in json_files(self._source / kind):
            saved = json.loads(contents)
            askers = {part.partition(" ")[0] for origin in saved["provenance"].values() for part in parts_of(origin)}
            run = Run(saved["settings"], saved["cells"], self._experiment in askers)
            model = Path(run.settings["model"]).name
            name = stem.removesuffix(f"-{model}")
            if (names is None or name in names) and (run.is_own or where(run)):
                found[model][name] = run
        return {model: {n: runs[n] for n in names or runs if n in runs} for model, runs in sorted(found.items())}

    def scores(self, kind: str, tasks: Iterable[str], variants: Iterable[str] | None = None) -> Iterator[str]:
        """For each backbone, a table of variants by tasks, with the published figures in brackets."""
        for model, runs in self.by_model(kind, tasks).items():
            columns = {}
            for task, run in runs.items():
                metric = TASKS[task].metrics[0]
                columns[f"{task} ({metric}{run.samples})"] = beside_published(run.column(metric), model, task)
            yield table(model, columns, variants)


def spread(values: list[float]) -> str:
    return f"{np.mean(values):.1f}" + (f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else "")


def mean_with_interval(changes: np.ndarray) -> np.ndarray:
    """The mean, and the two ends of its 95% t interval."""
    return changes.mean() + np.array([0, -1, 1]) * stats.t.isf(0.025, len(changes) - 1) * stats.sem(changes)


def beside_published(column: Mapping[str, str], model: str, task: str) -> dict[str, str]:
    published = PUBLISHED.get(model, {}).get(task, {})
    return {name: f"{ours} [{published.get(name, '–')}]" for name, ours in column.items()}


def table(corner: str, columns: Columns, rows: Iterable[str] | None = None) -> str:
    """A row that no column has is left out."""
    present = dict.fromkeys(row for column in columns.values() for row in column)
    body = [[row, *(column.get(row, "") for column in columns.values())] for row in rows or present if row in present]
    return "\n".join(f"| {' | '.join(line)} |" for line in [[corner, *columns], ["---"] * (1 + len(columns)), *body])
