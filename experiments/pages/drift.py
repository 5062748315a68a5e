"""The tables of the experiments `drift` and `groups`."""

from collections.abc import Iterator

from experiments.pages.results import Results, table

_FIGURES = {"changed": "said to have changed", "in_first_group": "and in the first group"}


def trials(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("drift").items():
        columns: dict[str, dict[str, str]] = {task: {} for task in runs}
        for task, run in runs.items():
            for name, cell in run.cells.items():
                for figure in filter(cell.__contains__, _FIGURES):
                    columns[task][f"{name}: {_FIGURES[figure]}"] = f"{cell[figure]} of {cell['trials']}"
        yield table(f"{model}, trials", columns)


def groups(results: Results) -> Iterator[str]:
    for model, runs in results.by_model("groups").items():
        columns = {}
        for task, run in runs.items():
            title = "{} ({rows:,} rows, {classes} classes)".format(task, **run.settings)
            columns[title] = run.column("accuracy")
        yield table(f"{model}, accuracy", columns)
